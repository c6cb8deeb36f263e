//! Lists the recent originals one by one, so that `diff` can compare two sensors.

use std::ops::RangeInclusive;

use sensor_ebpf::SessionKey;

use super::originals::Lookup;
use super::{Shard, Shared};
use crate::observation::Observation;
use crate::report::SourceName;
use crate::sqn::widen;
use crate::time::Time;

/// The sequence numbers still remembered of a session, widened to 64 bits. Only the low 32 bits can
/// be compared between sensors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watched {
    pub source: SourceName,
    pub sqns: RangeInclusive<u64>,
}

/// A widened sequence number, and the status of each number from there on.
pub type Recalled = (u64, Vec<SqnStatus>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqnStatus {
    pub original: OriginalStatus,
    pub naked: bool,
    pub resent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OriginalStatus {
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

/// None unless digests are kept, and all of the original's messages were captured.
#[inline(always)]
pub(super) fn digest_of(original: &Observation<'_>, shared: &Shared) -> Option<u32> {
    (shared.keeps_digests && original.body.len() == original.body_len)
        .then(|| digest(original.body))
}

/// Both questions see each session as of its last sweep or report, or later.
impl Shard {
    /// In no order.
    pub fn watched(&self) -> Vec<Watched> {
        let watched = self.table.all().filter_map(|session| {
            Some(Watched {
                source: session.name,
                sqns: session.sequence.remembered(&self.shared.originals)?,
            })
        });
        watched.collect()
    }

    /// The status of `count` numbers. None if the shard remembers
    /// nothing of that source. The work grows with `count`, so the caller bounds it.
    pub fn recall(&self, source: SourceName, first: u32, count: u32) -> Option<Recalled> {
        let session = self.table.get(SessionKey::from(source)).filter(|it| it.name == source)?;
        let (sequence, store) = (&session.sequence, &self.shared.originals);
        let first = widen(first, *sequence.remembered(store)?.end());
        // Whether the sensor was dropping frames during the current run of unseen numbers.
        let mut run_is_unknown = None;
        let status = |sqn| {
            let original = match sequence.look_up(store, sqn) {
                Lookup::Seen(original) => {
                    run_is_unknown = None;
                    OriginalStatus::Seen { len: original.len, digest: original.digest }
                }
                Lookup::Unseen => {
                    let is_unknown = *run_is_unknown.get_or_insert_with(|| {
                        let (after, before) = sequence.index.seen_around(store, sqn);
                        self.shared
                            .health
                            .was_dropping(after.unwrap_or_default()..=before.unwrap_or(Time::NEVER))
                    });
                    if is_unknown { OriginalStatus::Unknown } else { OriginalStatus::Unseen }
                }
                Lookup::Forgotten => OriginalStatus::Unknown,
            };
            let [naked, resent] = sequence.index.repairs(store, sqn);
            SqnStatus { original, naked, resent }
        };
        Some((first, (first..first + u64::from(count)).map(status).collect()))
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
        wire.originals([203]).report();
        let Watched { source, sqns } = wire.engine.shard().watched().remove(0);
        assert_eq!((*sqns.start() as u32, *sqns.end() as u32), (0, 203));
        let (_, statuses) = wire.engine.shard().recall(source, 0, 204).unwrap();
        assert!(matches!(
            statuses[1],
            SqnStatus { original: OriginalStatus::Seen { .. }, naked: false, .. }
        ));
        assert_eq!(
            statuses[100],
            SqnStatus { original: OriginalStatus::Unseen, naked: true, resent: true }
        );
        assert_eq!(
            [statuses[199].original, statuses[202].original],
            [OriginalStatus::Unseen, OriginalStatus::Unknown]
        );
    }
}
