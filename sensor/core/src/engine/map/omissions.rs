//! Warns while packets or entries are left out of the map.

use crate::report::{Warning, WarningCode};
use crate::time::Time;
use crate::words::counted;

#[derive(Default)]
pub struct Omissions {
    /// The unread packets and the refused entries: each one's count, and when that last rose.
    counts: [(u64, Time); 2],
}

impl Omissions {
    pub fn note(&mut self, unread: u64, refused: u64, now: Time) {
        for (known, count) in self.counts.iter_mut().zip([unread, refused]) {
            *known = if count > known.0 { (count, now) } else { *known };
        }
    }

    /// What ended before `since` is left out.
    pub fn warnings(&self, since: Time) -> impl Iterator<Item = Warning> {
        let [unread, refused] =
            self.counts.map(|(count, at)| (count > 0 && at >= since).then_some(count));
        let unread = unread.map(|count| {
            format!(
                "the map lacks {} of topic resolution or IGMP that the sensor could not read whole, so it may miss a subscriber that gets nothing: capture whole frames (live, with --capture af-packet)",
                counted(count, "packet")
            )
        });
        let refused = refused.map(|count| {
            format!(
                "the map was full, and refused {}: raise limits.topics, limits.contexts, limits.patterns or limits.subscriptions",
                counted(count, "addition")
            )
        });
        unread
            .into_iter()
            .chain(refused)
            .map(|message| Warning { code: WarningCode::MapIncomplete, message })
    }
}
