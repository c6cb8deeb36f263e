//! The judgement of a whole report: one sentence, and the list of problems behind it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::alike;
use crate::report::{Certainty, LossCounts, Problem, Report, Severity, SourceState};
use crate::time::Span;
use crate::words::{count, counted, duration};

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
    let stale = report.sessions.iter().filter(|it| it.stale_periods().next().is_some()).count();
    if stale > 0 {
        let sources = counted(stale as u64, "source");
        let sentence = format!("Stale data: {sources} sent no message for longer than max_idle.");
        return Headline { level: needs_a_look, sentence };
    }
    let lost = counted(losses.lost, "lost packet");
    let outcome = match (losses.lost, losses.pending(), losses.unrecovered()) {
        (0, ..) => "no NAK was seen (loss shows only if unicast is captured too)".to_owned(),
        (_, 0, 0) if losses.unproven() > 0 => {
            format!("all {lost} seem recovered, {} of them without proof", count(losses.unproven()))
        }
        (1, 0, 0) => "the one lost packet was recovered".to_owned(),
        (_, 0, 0) => format!("all {lost} were recovered"),
        (_, 0, _) => "every lost packet that held a message was recovered".to_owned(),
        _ => format!("receivers recovered {} of {lost}", count(losses.recovered)),
    };
    let warnings = problems.iter().filter(|it| it.severity > Severity::Info).count() as u64;
    let (level, sentence) = if warnings > 0 {
        let is_critical = needs_a_look == Some(Severity::Critical);
        let warnings = counted(warnings, if is_critical { "problem" } else { "warning" });
        let ended = all_ended(report, &problems);
        let level = if ended.is_some() { Some(Severity::Info) } else { needs_a_look };
        let ended = ended.unwrap_or_default();
        (level, format!("Needs a look: {outcome}, but the report has {warnings}.{ended}"))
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

/// A sentence on how long ago the last problem ended. None if one is active, or has no time.
fn all_ended(report: &Report, problems: &[Problem]) -> Option<String> {
    let findings = report.findings.iter().filter(|it| it.severity > Severity::Info);
    let ends = findings.map(|it| it.last_seen.filter(|_| !it.active));
    let problems = problems.iter().filter(|it| it.severity > Severity::Info);
    let ends = ends.chain(problems.map(|it| it.seen.filter(|_| !it.active).map(|seen| seen.last)));
    let last = ends.collect::<Option<Vec<_>>>()?.into_iter().max()?;
    Some(format!(
        " None was active in the last {}.",
        duration(report.clock.wall(report.now).since(last))
    ))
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
    let mut by_code = BTreeMap::<_, Problem>::new();
    for it in &capture.warnings {
        let first = by_code.entry(it.code).and_modify(|first| first.alike += 1);
        first.or_insert_with(|| warning(it.message.clone()));
    }
    problems.extend(by_code.into_values());
    if capture.malformed > 0 {
        let packets = counted(capture.malformed, "malformed packet");
        problems.push(warning(format!("Left out of every figure: {packets}.")));
    }
    for entry in alike::entries(&report.findings) {
        let (it, others) = (entry[0], &entry[1..]);
        let as_severe = others.iter().filter(|other| other.severity == it.severity);
        problems.push(Problem {
            remedy: it.remedy.clone(),
            seen: it.seen(),
            active: it.active,
            alike: others.len() as u64,
            alike_seen: Span::covering(as_severe.filter_map(|other| other.seen())),
            ..Problem::new(it.severity, it.summary.clone(), Some(it.evidence.clone()))
        });
    }
    problems.extend_from_slice(&report.symptoms);
    problems.sort_by_key(|problem| Reverse(problem.severity));
    problems
}
