//! Lists the recent originals one by one, so that `diff` can compare two sensors.

use std::ops::RangeInclusive;

use sensor_ebpf::SessionKey;

use super::Engine;
use super::history::Recall;
use crate::report::SourceName;
use crate::time::Time;

/// The sequence numbers still remembered of a session, widened to 64 bits. Only the low 32 bits can
/// be compared between sensors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watched {
    pub source: SourceName,
    pub sqns: RangeInclusive<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recalled {
    pub original: Sighting,
    pub naked: bool,
    pub resent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// With its UDP payload's length, and its messages' [`digest`] if all of them were captured.
    Seen {
        len: u16,
        digest: Option<u32>,
    },
    Unseen,
    /// The sensor was dropping frames then, or has forgotten.
    Unknown,
}

/// A hash of a datagram's messages. Never 0, which the store uses for "no digest".
pub fn digest(messages: &[u8]) -> u32 {
    (xxhash_rust::xxh3::xxh3_64(messages) as u32).max(1)
}

impl Engine {
    pub fn watched(&self) -> Vec<Watched> {
        let watched = self.table.in_order().filter_map(|session| {
            Some(Watched {
                source: session.name,
                sqns: session.stream().remembered(&self.shared.history)?,
            })
        });
        watched.collect()
    }

    /// Visits each number in order. The work grows with the range, so the caller bounds it.
    pub fn recall(
        &self,
        source: SourceName,
        sqns: RangeInclusive<u64>,
        mut visit: impl FnMut(u64, Recalled),
    ) {
        let Some(session) = self.table.get(SessionKey::from(source)) else { return };
        let (stream, history) = (session.stream(), &self.shared.history);
        // Whether the sensor was dropping frames during the current run of unseen numbers.
        let mut run_is_unknown = None;
        for sqn in sqns {
            let original = match stream.recall(history, sqn) {
                Recall::Seen(original) => {
                    run_is_unknown = None;
                    Sighting::Seen { len: original.len, digest: original.digest }
                }
                Recall::Unseen => {
                    let is_unknown = *run_is_unknown.get_or_insert_with(|| {
                        let (after, before) = stream.track().seen_around(history, sqn);
                        self.shared
                            .sight
                            .was_blind(after.unwrap_or_default()..=before.unwrap_or(Time::NEVER))
                    });
                    if is_unknown { Sighting::Unknown } else { Sighting::Unseen }
                }
                Recall::Forgotten => Sighting::Unknown,
            };
            let [naked, resent] = stream.track().repairs(history, sqn);
            visit(sqn, Recalled { original, naked, resent });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::CoreConfig;
    use crate::engine::testing::{Wire, at};
    use crate::observation::{Note, Sink};
    use crate::report::DropStage;

    #[test]
    fn a_gap_is_unknown_only_where_the_sensor_was_dropping() {
        let mut wire = Wire::new(&CoreConfig::default());
        wire.originals([0, 1, 200]).nak([100]).resend(100).until(2_000.0).originals([201]);
        wire.engine.note(at(2_001.0), Note::Dropped { stage: DropStage::Ring, frames: 1 });
        wire.originals([203]);
        let Watched { source, sqns } = wire.engine.watched().remove(0);
        assert_eq!((*sqns.start() as u32, *sqns.end() as u32), (0, 203));
        let mut recalled = Vec::new();
        wire.engine.recall(source, sqns, |_, it| recalled.push(it));
        assert!(matches!(
            recalled[1],
            Recalled { original: Sighting::Seen { .. }, naked: false, .. }
        ));
        assert_eq!(
            recalled[100],
            Recalled { original: Sighting::Unseen, naked: true, resent: true }
        );
        assert_eq!(
            [recalled[199].original, recalled[202].original],
            [Sighting::Unseen, Sighting::Unknown]
        );
    }
}
