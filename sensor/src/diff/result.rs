//! What a comparison found, as `--json` prints it.

use std::time::Duration;

use anyhow::{Result, ensure};
use sensor_core::report::SourceName;
use sensor_core::time::WallTime;
use serde::{Serialize, Serializer};

use super::Side;

/// The most ranges in one list. The counts stay exact when a list is full.
const MAX_RANGES: usize = 100_000;

#[derive(Serialize)]
pub struct Diff {
    pub a: String,
    pub b: String,
    pub differ: bool,
    pub conclusion: String,
    pub sessions: Vec<SessionDiff>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct SessionDiff {
    pub source: SourceName,
    pub only_at: Option<Side>,
    /// The session is at one side only, because the other side was not watching while it ran.
    pub outside_watch: bool,
    /// The side that stopped seeing the session, though both the session and its capture went on.
    pub cut_off_at: Option<Side>,
    #[serde(flatten)]
    pub totals: Totals,
    pub transit: Option<Transit>,
}

impl SessionDiff {
    pub fn shared(source: SourceName, totals: Totals) -> Self {
        Self {
            source,
            only_at: None,
            outside_watch: false,
            cut_off_at: None,
            totals,
            transit: None,
        }
    }

    pub fn one_sided(source: SourceName, side: Side, outside_watch: bool) -> Self {
        Self { only_at: Some(side), outside_watch, ..Self::shared(source, Totals::default()) }
    }

    /// The side that does not get the session, or gets it no more.
    pub fn absent_from(&self) -> Option<Side> {
        self.only_at.filter(|_| !self.outside_watch).map(Side::other).or(self.cut_off_at)
    }

    pub fn differs(&self) -> bool {
        let DifferenceCounts { missing_from_a, missing_from_b, mismatched, .. } =
            self.totals.counts;
        self.absent_from().is_some() || missing_from_a + missing_from_b + mismatched > 0
    }
}

/// How the time from A to B varied.
#[derive(Serialize)]
pub struct Transit {
    pub samples: u64,
    /// The fastest transit, plus however far B's clock is ahead of A's.
    pub offset_seconds: f64,
    pub mean_excess_seconds: f64,
    pub max_excess_seconds: f64,
    pub deviation_seconds: f64,
    pub slowest_sqn: u32,
}

/// Whether one side saw an original. Unknown if that side dropped frames or has forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Seen,
    Unseen,
    Unknown,
}

/// Whether each side saw a NAK for a sequence number, and a retransmission of it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RepairSeen {
    pub naked: [bool; 2],
    pub resent: [bool; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Location {
    BeforeA,
    Between,
    AfterB,
    /// Both sides saw the original, but only A saw the NAK. So the receiver is not behind B.
    Elsewhere,
    /// The capture at one side dropped frames, so the location cannot be told.
    Unknown,
}

impl Location {
    pub const ALL: [Location; 5] = [
        Location::BeforeA,
        Location::Between,
        Location::AfterB,
        Location::Elsewhere,
        Location::Unknown,
    ];

    /// None if nothing shows that the packet was lost.
    fn of(presence: [Presence; 2], naked: [bool; 2]) -> Option<Location> {
        use Presence::{Seen, Unseen};
        match (presence, naked) {
            ([Unseen, Unseen], _) => Some(Location::BeforeA),
            ([Seen, Unseen], _) => Some(Location::Between),
            (_, [false, false]) => None,
            ([_, Seen], [_, true]) => Some(Location::AfterB),
            ([_, Seen], _) => Some(Location::Elsewhere),
            _ => Some(Location::Unknown),
        }
    }
}

#[derive(Default, Serialize)]
pub struct LocatedLosses {
    pub count: u64,
    pub naked: u64,
    pub resent: u64,
    /// Losses whose retransmission was seen at B.
    pub resent_to_b: u64,
    pub sqns: Ranges,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct DifferenceCounts {
    pub missing_from_a: u64,
    pub missing_from_b: u64,
    pub mismatched: u64,
    pub unknown: u64,
}

/// One session's results so far. Each method must get its sequence numbers in rising order.
#[derive(Default, Serialize)]
pub struct Totals {
    pub compared: u64,
    pub range: Option<[u32; 2]>,
    /// Whether any payload was whole at both sides.
    pub payloads_compared: bool,
    pub missing_from_a: Ranges,
    pub missing_from_b: Ranges,
    pub mismatched: Ranges,
    pub unknown: Ranges,
    pub counts: DifferenceCounts,
    /// In the order of [`Location::ALL`].
    #[serde(serialize_with = "by_location")]
    pub losses: [LocatedLosses; 5],
}

fn by_location<S: Serializer>(losses: &[LocatedLosses], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(Location::ALL.iter().zip(losses))
}

impl Totals {
    pub fn set_range(&mut self, first: u64, last: u64) {
        if first <= last {
            (self.compared, self.range) = (last - first + 1, Some([first as u32, last as u32]));
        }
    }

    pub fn compare(&mut self, first: u64, last: u64, presence: [Presence; 2]) {
        use Presence::{Seen, Unknown, Unseen};
        let (ranges, count) = match presence {
            [Unknown, _] | [_, Unknown] => (&mut self.unknown, &mut self.counts.unknown),
            [Unseen, Seen] => (&mut self.missing_from_a, &mut self.counts.missing_from_a),
            [Seen, Unseen] => (&mut self.missing_from_b, &mut self.counts.missing_from_b),
            [Seen, Seen] | [Unseen, Unseen] => return,
        };
        *count += last - first + 1;
        ranges.add(first, last);
    }

    pub fn mismatch(&mut self, sqn: u64) {
        self.counts.mismatched += 1;
        self.mismatched.add(sqn, sqn);
    }

    pub fn locate(&mut self, first: u64, last: u64, presence: [Presence; 2], repair: RepairSeen) {
        let Some(location) = Location::of(presence, repair.naked) else { return };
        let (losses, count) = (&mut self.losses[location as usize], last - first + 1);
        losses.count += count;
        losses.naked += count * u64::from(repair.naked.contains(&true));
        losses.resent += count * u64::from(repair.resent.contains(&true));
        losses.resent_to_b += count * u64::from(repair.resent[Side::B]);
        losses.sqns.add(first, last);
    }

    pub fn has_full_list(&self) -> bool {
        let lists = [&self.missing_from_a, &self.missing_from_b, &self.mismatched, &self.unknown];
        let locations = self.losses.iter().map(|losses| &losses.sqns);
        lists.into_iter().chain(locations).any(|list| list.0.len() == MAX_RANGES)
    }
}

/// Inclusive ranges of 32-bit sequence numbers. A range that wraps around to 0 is split in two.
#[derive(Default, Serialize)]
pub struct Ranges(pub Vec<[u32; 2]>);

impl Ranges {
    pub fn add(&mut self, mut first: u64, last: u64) {
        while first <= last {
            let end = last.min(first | u64::from(u32::MAX));
            let has_room = self.0.len() < MAX_RANGES;
            match self.0.last_mut() {
                Some([_, to]) if to.checked_add(1) == Some(first as u32) => *to = end as u32,
                _ if has_room => self.0.push([first as u32, end as u32]),
                _ => {}
            }
            first = end + 1;
        }
    }
}

/// When a side was watching, or a session was running: nanoseconds of that side's clock.
#[derive(Clone, Copy)]
pub struct TimeSpan(pub u64, pub u64);

impl TimeSpan {
    /// A side may miss a session that overlaps its capture by less than this, because a session is
    /// confirmed only after several packets.
    const MARGIN: Duration = Duration::from_millis(100);

    pub fn shifted(self, nanos: i64) -> TimeSpan {
        TimeSpan(self.0.saturating_add_signed(nanos), self.1.saturating_add_signed(nanos))
    }

    pub fn is_outside(self, watch: TimeSpan) -> bool {
        let margin = (Self::MARGIN.as_nanos() as u64).min(watch.1.saturating_sub(watch.0) / 10);
        self.1 < watch.0 + margin || self.0 > watch.1 - margin
    }
}

/// Fails if the sides did not watch at the same time. Used when they have no session in common.
pub fn ensure_concurrent([a, b]: [TimeSpan; 2]) -> Result<()> {
    // A capture with no frame has no times, and may well have been running.
    let is_empty = |watch: TimeSpan| watch.0 == 0;
    let times = |watch: TimeSpan| format!("from {} to {}", WallTime(watch.0), WallTime(watch.1));
    ensure!(
        is_empty(a) || is_empty(b) || a.0 <= b.1 && b.0 <= a.1,
        "the sides share no session and do not overlap in time (A {}, B {}): capture at both at \
         the same time",
        times(a),
        times(b)
    );
    Ok(())
}
