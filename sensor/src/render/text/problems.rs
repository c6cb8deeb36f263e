//! The part that leads the report: findings, symptoms, and reasons to doubt the capture.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use sensor_core::config::AlertConfig;
use sensor_core::report::{Capture, Finding, Report, Severity, Warning};

use super::layout::wrap;
use super::symptoms;
use super::words::{count, counted};

const LABEL_COLUMNS: usize = 10;
const REMEDY_COLUMNS: usize = 4;

pub struct Problem {
    pub severity: Severity,
    pub headline: String,
    /// Left out when the screen is short of room.
    pub details: Vec<String>,
    /// Config lines. They go before the details do.
    remedy: Vec<String>,
}

impl Problem {
    pub fn new(severity: Severity, headline: String) -> Problem {
        Problem { severity, headline, details: Vec::new(), remedy: Vec::new() }
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Problem {
        self.details.push(detail.into());
        self
    }

    fn headline_lines(&self) -> Vec<String> {
        wrap(&format!("{:LABEL_COLUMNS$}", self.severity.name().to_uppercase()), &self.headline)
    }
}

fn indented(paragraphs: &[String], columns: usize) -> Vec<String> {
    paragraphs.iter().flat_map(|text| wrap(&" ".repeat(columns), text)).collect()
}

/// Each line of a long comment keeps its `#`, so that it can still be pasted.
fn remedy_lines(remedy: &[String]) -> Vec<String> {
    let margin = " ".repeat(REMEDY_COLUMNS);
    let lines = remedy.iter().flat_map(|line| match line.strip_prefix("# ") {
        Some(comment) => {
            let label = format!("{margin}# ");
            wrap(&label, comment)
                .into_iter()
                .map(|line| label.clone() + &line[label.len()..])
                .collect()
        }
        None => wrap(&margin, line),
    });
    lines.collect()
}

/// One problem for each kind of finding: its gravest case, and how many more there are.
fn findings(report: &Report) -> impl Iterator<Item = Problem> {
    let mut by_code: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for finding in &report.findings {
        by_code.entry(finding.code).or_default().push(finding);
    }
    by_code.into_values().map(|alike| {
        let Finding { severity, summary, evidence, remedy, .. } = alike[0];
        let remedy = remedy.lines().map(str::to_owned).collect();
        Problem {
            remedy,
            ..Problem::new(*severity, and_more(summary, alike.len())).detail(evidence)
        }
    })
}

fn and_more(first: &str, all: usize) -> String {
    match all as u64 - 1 {
        0 => first.to_owned(),
        more => format!("{first} (And {} more like it.)", count(more)),
    }
}

/// The gravest first. Among equals, doubts about the capture lead, since they qualify the rest.
pub fn gather(report: &Report, thresholds: &AlertConfig) -> Vec<Problem> {
    let mut problems = doubts(&report.capture);
    problems.extend(findings(report));
    problems.extend(symptoms::all(report, thresholds));
    problems.sort_by_key(|problem| Reverse(problem.severity));
    problems
}

fn doubts(capture: &Capture) -> Vec<Problem> {
    let mut by_code: BTreeMap<_, Vec<&Warning>> = BTreeMap::new();
    for warning in &capture.warnings {
        by_code.entry(warning.code).or_default().push(warning);
    }
    let warnings = by_code.values().map(|alike| and_more(&alike[0].message, alike.len()));
    let malformed = (capture.malformed > 0).then(|| {
        format!("Left out of every figure: {}.", counted(capture.malformed, "malformed packet"))
    });
    warnings.chain(malformed).map(|text| Problem::new(Severity::Warning, text)).collect()
}

/// At most `room` lines: first as many headlines as fit, then the details of the gravest, then
/// the remedies, then the other details.
pub fn lines(problems: &[Problem], room: usize) -> Vec<String> {
    let mut spare = room - 1;
    let mut fits = |lines: &Vec<String>| {
        spare.checked_sub(lines.len()).inspect(|&left| spare = left).is_some()
    };
    let mut shown: Vec<_> =
        problems.iter().map(Problem::headline_lines).take_while(&mut fits).collect();
    let mut if_it_fits = |lines: Vec<String>| if fits(&lines) { lines } else { Vec::new() };
    let told = &problems[..shown.len()];
    let details = |problem: &Problem| indented(&problem.details, LABEL_COLUMNS);
    let mut first_details = told.first().map(|problem| if_it_fits(details(problem)));
    let remedies: Vec<_> = told.iter().map(|it| if_it_fits(remedy_lines(&it.remedy))).collect();
    for ((lines, problem), remedy) in shown.iter_mut().zip(told).zip(remedies) {
        lines.extend(first_details.take().unwrap_or_else(|| if_it_fits(details(problem))));
        lines.extend(remedy);
    }
    let omitted = (problems.len() - shown.len()) as u64;
    let mut lines = shown.concat();
    if omitted > 0 {
        lines.push(format!("... and {}; --json has everything.", counted(omitted, "more problem")));
    }
    lines
}
