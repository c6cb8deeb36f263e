//! The report's outcome in one sentence, which the text and the pages share.

use crate::report::{Certainty, LossCounts, Report};
use crate::words::{count, counted};

/// What receivers did not recover. None if they got every message.
pub fn unrecovered(report: &Report, losses: &LossCounts) -> Option<String> {
    let (certain, uncertain) = (losses.with(Certainty::Certain), losses.uncertain());
    let verb = match (certain, uncertain) {
        (0, 0) => return None,
        (0, _) => "were not seen to recover",
        _ => "never recovered",
    };
    let harmed = report.sessions.iter().filter(|session| session.losses.unrecovered() > 0);
    let note = { harmed }.find_map(|session| session.evidence.profile.other_recovery_note());
    Some(format!(
        "Receivers {verb} {} of {}{}",
        count(certain + uncertain),
        counted(losses.lost, "lost packet"),
        note.map(|note| format!(". {note}")).unwrap_or_default()
    ))
}
