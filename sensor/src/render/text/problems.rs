//! Lays out the list of problems that leads the report.

use std::time::Duration;

use sensor_core::report::Problem;
use sensor_core::time::{Span, WallTime};
use sensor_core::words::{count, counted};

use super::layout::wrap;
use crate::render::times::times;

const LABEL_COLUMNS: usize = 10;
const REMEDY_COLUMNS: usize = 4;
/// Problems of one kind share the first one's times if they are this close to them.
const SAME_TIME: Duration = Duration::from_secs(60);

/// The summary, the detail if it is wanted, and then the times. `start` is that of the capture: a
/// time on a later day has its date.
fn text_lines(problem: &Problem, with_detail: bool, start: WallTime) -> Vec<String> {
    let more =
        (problem.alike > 0).then(|| format!(" (And {} more like it.)", count(problem.alike)));
    let summary = problem.summary.clone() + &more.unwrap_or_default();
    let (label, margin) = (problem.severity.name().to_uppercase(), " ".repeat(LABEL_COLUMNS));
    let (label, when) = (format!("{label:LABEL_COLUMNS$}"), when(problem, start));
    match problem.detail.as_ref().filter(|_| with_detail) {
        Some(detail) => {
            [wrap(&label, &summary), wrap(&margin, &format!("{detail} {when}"))].concat()
        }
        None => wrap(&label, &format!("{summary} {when}")),
    }
}

/// A sentence, or nothing for a problem without times.
fn when(problem: &Problem, start: WallTime) -> String {
    let Some(own) = problem.seen else { return String::new() };
    let is_apart =
        |it: &Span<WallTime>| own.first.since(it.first).max(it.last.since(own.last)) > SAME_TIME;
    let others = problem
        .alike_seen
        .filter(is_apart)
        .map(|it| format!(", and the others {}", times(it, start)));
    let is_active = if problem.active { " (active)" } else { "" };
    format!("Seen {}{is_active}{}.", times(own, start), others.unwrap_or_default())
}

/// Each line of a long comment keeps its `#`, so that it can still be pasted.
fn remedy_lines(remedy: &str) -> Vec<String> {
    let margin = " ".repeat(REMEDY_COLUMNS);
    let lines = remedy.lines().flat_map(|line| match line.strip_prefix("# ") {
        Some(comment) => {
            let label = format!("{margin}# ");
            let lines = wrap(&label, comment).into_iter();
            lines.map(|line| label.clone() + &line[label.len()..]).collect()
        }
        None => wrap(&margin, line),
    });
    lines.collect()
}

/// At most `room` lines: first as many headlines as fit, then the details of the gravest, then
/// the remedies, then the other details.
pub fn lines(problems: &[Problem], start: WallTime, room: usize) -> Vec<String> {
    let mut spare = room - 1;
    let mut fits = |lines: usize| spare.checked_sub(lines).inspect(|&left| spare = left).is_some();
    let short = problems.iter().map(|problem| text_lines(problem, false, start));
    let mut shown: Vec<_> = short.take_while(|lines| fits(lines.len())).collect();
    let listed = &problems[..shown.len()];
    let add_detail = |lines: &mut Vec<String>, problem, fits: &mut dyn FnMut(usize) -> bool| {
        let longer = text_lines(problem, true, start);
        if fits(longer.len().saturating_sub(lines.len())) {
            *lines = longer;
        }
    };
    shown.iter_mut().zip(listed).take(1).for_each(|(lines, it)| add_detail(lines, it, &mut fits));
    let remedies =
        listed.iter().map(|it| Some(remedy_lines(&it.remedy)).filter(|it| fits(it.len())));
    let remedies = Vec::from_iter(remedies);
    for ((lines, problem), remedy) in shown.iter_mut().zip(listed).zip(remedies) {
        add_detail(lines, problem, &mut fits);
        lines.extend(remedy.into_iter().flatten());
    }
    let omitted = (problems.len() - shown.len()) as u64;
    let mut lines = shown.concat();
    if omitted > 0 {
        lines.push(format!("... and {}; --json has everything.", counted(omitted, "more problem")));
    }
    lines
}
