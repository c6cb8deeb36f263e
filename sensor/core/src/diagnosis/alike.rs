//! Which findings are shown as one entry, in the text report and on the pages.

use std::time::Duration;

use crate::report::{Finding, Severity};

/// Findings of one code that are this far apart in time are separate entries.
const MIN_GAP: Duration = Duration::from_secs(600);
const MAX_ENTRIES_OF_A_CODE: usize = 3;

/// Each entry has findings of one code, in their given order. A problem at another time gets its own
/// entry, so that the morning's burst does not hide the afternoon's bad host.
pub fn entries<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Vec<&'a Finding>> {
    let mut entries: Vec<Vec<&Finding>> = Vec::new();
    for finding in findings {
        let mut of_code =
            Vec::from_iter(entries.iter_mut().filter(|it| it[0].code == finding.code));
        let may_be_new = finding.severity > Severity::Info && of_code.len() < MAX_ENTRIES_OF_A_CODE;
        let near = of_code.iter().position(|entry| !are_apart(entry[0], finding));
        match near.or((!may_be_new).then_some(0)).and_then(|place| of_code.get_mut(place)) {
            Some(entry) => entry.push(finding),
            None => entries.push(vec![finding]),
        }
    }
    entries
}

fn are_apart(a: &Finding, b: &Finding) -> bool {
    let Some((a, b)) = a.seen().zip(b.seen()) else { return false };
    a.first.since(b.last).max(b.first.since(a.last)) > MIN_GAP
}
