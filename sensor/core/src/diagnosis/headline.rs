//! The judgement of a whole report: one sentence, and the list of problems behind it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::report::{Certainty, LossCounts, Problem, Report, Severity, SourceState};
use crate::words::{count, counted};

pub struct Headline {
    /// None if all is well.
    pub level: Option<Severity>,
    pub sentence: String,
}

/// The report must have been through [`super::diagnose`].
pub fn of(report: &Report) -> Headline {
    if report.sessions.is_empty() {
        let sentence = "No LBT-RM session was found, so there is nothing to judge.".to_owned();
        return Headline { level: Some(Severity::Warning), sentence };
    }
    let (losses, problems) = (report.losses(), problems(report));
    let needs_a_look = problems.first().map(|worst| worst.severity).max(Some(Severity::Warning));
    if let Some(sentence) = unrecovered(report, &losses) {
        return Headline { level: needs_a_look, sentence };
    }
    let lost = counted(losses.lost, "lost packet");
    let outcome = match (losses.lost, losses.pending(), losses.unrecovered()) {
        (0, ..) => "no NAK was seen (loss shows only if unicast is captured too)".to_owned(),
        (1, 0, 0) => "the one lost packet was recovered".to_owned(),
        (_, 0, 0) => format!("all {lost} were recovered"),
        (_, 0, _) => "every lost packet that held a message was recovered".to_owned(),
        _ => format!("receivers recovered {} of {lost}", count(losses.recovered)),
    };
    let warnings = problems.iter().filter(|it| it.severity > Severity::Info).count() as u64;
    let (level, sentence) = if warnings > 0 {
        let warnings = counted(warnings, "warning");
        (needs_a_look, format!("Needs a look: {outcome}, but the report has {warnings}."))
    } else if report.sessions.iter().any(|session| session.state == SourceState::Silent) {
        // Unlike an exit, silence is unexplained: the source may be cut off from its receivers.
        (needs_a_look, format!("Needs a look: {outcome}, but a source is silent."))
    } else if losses.pending() > 0 {
        (Some(Severity::Info), format!("Not settled yet: {outcome}."))
    } else if losses.lost > 0 && !problems.is_empty() {
        (None, format!("No lasting harm seen: {outcome}."))
    } else {
        (None, format!("No problem found: {outcome}."))
    };
    Headline { level, sentence }
}

/// What receivers did not recover. None if they got every message.
fn unrecovered(report: &Report, losses: &LossCounts) -> Option<String> {
    let (certain, uncertain) = (losses.with(Certainty::Certain), losses.uncertain());
    let verb = match (certain, uncertain) {
        (0, 0) => return None,
        (0, _) => "were not seen to recover",
        _ => "never recovered",
    };
    let harmed = report.sessions.iter().filter(|session| session.losses.unrecovered() > 0);
    let note = { harmed }.find_map(|session| session.evidence.profile.other_recovery_note());
    Some(format!(
        "Receivers {verb} {} of {}.{}",
        count(certain + uncertain),
        counted(losses.lost, "lost packet"),
        note.map(|note| format!(" {note}.")).unwrap_or_default()
    ))
}

/// Capture warnings, findings and symptoms, the most severe first. Within one severity the capture
/// warnings lead, because they put the rest in doubt.
pub fn problems(report: &Report) -> Vec<Problem> {
    let warning = |summary| Problem::new(Severity::Warning, summary, None);
    let (capture, mut problems) = (&report.capture, Vec::new());
    for (first, more) in first_of_each_kind(&capture.warnings, |it| it.code) {
        problems.push(warning(first.message.clone() + &more));
    }
    if capture.malformed > 0 {
        let packets = counted(capture.malformed, "malformed packet");
        problems.push(warning(format!("Left out of every figure: {packets}.")));
    }
    for (it, more) in first_of_each_kind(&report.findings, |it| it.code) {
        let problem =
            Problem::new(it.severity, it.summary.clone() + &more, Some(it.evidence.clone()));
        problems.push(Problem { remedy: it.remedy.clone(), ..problem });
    }
    problems.extend_from_slice(&report.symptoms);
    problems.sort_by_key(|problem| Reverse(problem.severity));
    problems
}

/// Each comes with a remark that says how many more of its kind there are.
fn first_of_each_kind<T, K: Ord>(all: &[T], kind: fn(&T) -> K) -> Vec<(&T, String)> {
    let mut kinds = BTreeMap::new();
    for item in all {
        kinds.entry(kind(item)).and_modify(|(_, more)| *more += 1).or_insert((item, 0));
    }
    let remark = |more| (more > 0).then(|| format!(" (And {} more like it.)", count(more)));
    kinds.into_values().map(|(first, more)| (first, remark(more).unwrap_or_default())).collect()
}
