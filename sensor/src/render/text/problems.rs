//! The part that leads the report: findings, symptoms, and reasons to doubt the capture.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::layout::wrap;
use super::symptoms;
use super::words::{count, counted};
use crate::config::AlertConfig;
use crate::report::{Capture, Finding, Report, Severity, Warning};

const LABEL_COLUMNS: usize = 10;

pub struct Problem {
    pub severity: Severity,
    pub headline: String,
    /// Left out when the screen is short of room.
    pub details: Vec<String>,
}

impl Problem {
    pub fn new(severity: Severity, headline: String) -> Problem {
        Problem { severity, headline, details: Vec::new() }
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Problem {
        self.details.push(detail.into());
        self
    }

    fn headline_lines(&self) -> Vec<String> {
        wrap(&format!("{:LABEL_COLUMNS$}", self.severity.name().to_uppercase()), &self.headline)
    }

    fn detail_lines(&self) -> Vec<String> {
        self.details.iter().flat_map(|text| wrap(&" ".repeat(LABEL_COLUMNS), text)).collect()
    }
}

impl From<&Finding> for Problem {
    fn from(finding: &Finding) -> Problem {
        Problem::new(finding.severity, finding.summary.clone())
            .detail(&finding.evidence)
            .detail(&finding.remedy)
    }
}

/// The gravest first. Among equals, doubts about the capture lead, since they qualify the rest.
pub fn gather(report: &Report, thresholds: &AlertConfig) -> Vec<Problem> {
    let mut problems = doubts(&report.capture);
    problems.extend(report.findings.iter().map(Problem::from));
    problems.extend(symptoms::all(report, thresholds));
    problems.sort_by_key(|problem| Reverse(problem.severity));
    problems
}

fn doubts(capture: &Capture) -> Vec<Problem> {
    let mut by_code: BTreeMap<_, Vec<&Warning>> = BTreeMap::new();
    for warning in &capture.warnings {
        by_code.entry(warning.code).or_default().push(warning);
    }
    let warnings = by_code.values().map(|alike| match alike.len() as u64 - 1 {
        0 => alike[0].message.clone(),
        more => format!("{} (And {} more like it.)", alike[0].message, count(more)),
    });
    let malformed = (capture.malformed > 0).then(|| {
        format!("Left out of every figure: {}.", counted(capture.malformed, "malformed packet"))
    });
    warnings.chain(malformed).map(|text| Problem::new(Severity::Warning, text)).collect()
}

/// At most `room` lines: first as many headlines as fit, then the details of the gravest.
pub fn lines(problems: &[Problem], room: usize) -> Vec<String> {
    let mut spare = room - 1;
    let mut fits = |lines: &Vec<String>| {
        spare.checked_sub(lines.len()).inspect(|&left| spare = left).is_some()
    };
    let mut shown: Vec<_> =
        problems.iter().map(Problem::headline_lines).take_while(&mut fits).collect();
    let details = problems.iter().map(Problem::detail_lines).take_while(fits);
    shown.iter_mut().zip(details).for_each(|(lines, details)| lines.extend(details));
    let omitted = (problems.len() - shown.len()) as u64;
    let mut lines = shown.concat();
    if omitted > 0 {
        lines.push(format!("... and {}; --json has everything.", counted(omitted, "more problem")));
    }
    lines
}
