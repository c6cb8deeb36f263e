//! A shard's records of the past, until a reply takes them.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::config::Limits;
use crate::past::{Counts, Coverage, LossSums, Minutes, Records, Stall, StallCause, View, row_of};
use crate::report::{Names, SourceName};
use crate::time::WallTime;

/// In one minute. Further stalls are merged, into as many again.
const MAX_STALLS: usize = 10_000;
/// How often the span of watching is stored. After a kill, this much of it is missing at most.
const WATCHING_INTERVAL: Duration = Duration::from_secs(10);

type Neighbours = (SourceName, Option<u32>, Option<SocketAddrV4>, StallCause);

pub struct PastLog {
    pub records: Records,
    /// What has been counted in this second.
    minutes: Minutes,
    max_rows: usize,
    /// The stalls that have been kept separately in this minute.
    stalls: usize,
    merged: HashMap<Neighbours, Stall>,
    not_kept: Option<Coverage>,
    watching: Option<Coverage>,
}

/// A session and a host that lost some of its datagrams.
#[derive(Clone, Copy)]
pub struct Parties<'a> {
    pub source: (SourceName, &'a Arc<Names>),
    pub host: (Ipv4Addr, &'a Arc<Names>),
}

/// A shard's part of a reply.
#[derive(Default)]
pub struct PastPart {
    pub records: Records,
    /// About once a second.
    pub counted: Option<Minutes>,
    pub ends_minute: bool,
}

/// A session may end and another take its place, or a loss may be of the minute before.
pub fn max_rows(limits: &Limits) -> usize {
    limits.sessions.max(limits.receivers).saturating_mul(2)
}

impl PastLog {
    pub fn new(limits: &Limits) -> Self {
        let (records, minutes, stalls, merged, not_kept, watching) = Default::default();
        let max_rows = max_rows(limits);
        Self { records, minutes, max_rows, stalls, merged, not_kept, watching }
    }

    pub fn add_traffic(
        &mut self,
        at: WallTime,
        (source, names): (SourceName, &Arc<Names>),
        originals: u64,
        bytes: u64,
    ) {
        self.minutes.seconds.entry(at.second()).or_default().originals += originals;
        let key = (at.minute(), Some(source));
        let (row, is_own) = row_of(&mut self.minutes.sources, key, self.max_rows);
        (row.originals, row.bytes) = (row.originals + originals, row.bytes + bytes);
        if is_own {
            row.names.clone_from(names);
        }
    }

    /// Changes the sums of the minute that has `first_nak`.
    #[inline(never)]
    pub fn count_loss(
        &mut self,
        first_nak: WallTime,
        Parties { source, host }: Parties<'_>,
        change: impl FnOnce(&mut LossSums),
    ) {
        let key = (first_nak.minute(), Some((source.0, host.0)));
        let (row, is_own) = row_of(&mut self.minutes.hosts, key, self.max_rows);
        if is_own
            && !(Arc::ptr_eq(&row.source_names, source.1) && Arc::ptr_eq(&row.host_names, host.1))
        {
            (row.source_names, row.host_names) = (Arc::clone(source.1), Arc::clone(host.1));
        }
        let before = (row.losses.lost, row.losses.unrecovered);
        change(&mut row.losses);
        let (lost, unrecovered) = (row.losses.lost - before.0, row.losses.unrecovered - before.1);
        if (lost, unrecovered) != (0, 0) {
            *self.minutes.seconds.entry(first_nak.second()).or_default() +=
                Counts { originals: 0, lost, unrecovered };
        }
    }

    /// Takes room for a stall that is kept by itself. False under a flood.
    pub fn take_room(&mut self) -> bool {
        self.stalls += 1;
        self.stalls <= MAX_STALLS
    }

    /// Adds a stall that has ended. Under a flood it is merged with its neighbours.
    pub fn add_stall(&mut self, stall: Stall) {
        if self.take_room() {
            return self.records.stalls.push(stall);
        }
        let key = (stall.source, stall.topic_index, stall.receiver, stall.cause);
        if let Some(merged) = self.merged.get_mut(&key) {
            let end = merged.end().max(stall.end());
            merged.start = merged.start.min(stall.start);
            (merged.seconds, merged.stalls) = (end.since(merged.start), merged.stalls + 1);
        } else if self.merged.len() < MAX_STALLS {
            self.merged.insert(key, stall);
        } else {
            self.not_kept(stall.start, stall.end());
        }
    }

    pub fn add_mirror_loss(&mut self, start: WallTime, end: WallTime) {
        match self.take_room() {
            true => self.records.coverage.push(Coverage { view: View::MirrorLoss, start, end }),
            false => self.not_kept(start, end),
        }
    }

    /// Notes that a stall of this time has no record.
    pub fn not_kept(&mut self, start: WallTime, end: WallTime) {
        let span = self.not_kept.get_or_insert(Coverage { view: View::TooManyStalls, start, end });
        (span.start, span.end) = (span.start.min(start), span.end.max(end));
    }

    /// Call after each sweep. `is_last` ends the minute that is under way.
    pub fn take(&mut self, watching_since: WallTime, now: WallTime, is_last: bool) -> PastPart {
        if self.watching.is_none() {
            self.minutes.start = watching_since;
        }
        let ends_minute = is_last || now.minute() != self.minutes.start.minute();
        let counted = (ends_minute || now.second() != self.minutes.start.second()).then(|| {
            let mut next = Minutes { start: now, ..Minutes::default() };
            // A table that grows moves all its rows at once, which would hold up the packets.
            next.sources.reserve(self.minutes.sources.len());
            next.hosts.reserve(self.minutes.hosts.len());
            Minutes { end: now, ..std::mem::replace(&mut self.minutes, next) }
        });
        if ends_minute {
            self.records.stalls.extend(std::mem::take(&mut self.merged).into_values());
            self.records.coverage.extend(self.not_kept.take());
            self.stalls = 0;
        }
        let is_due = self.watching.is_none_or(|it| now.since(it.end) >= WATCHING_INTERVAL);
        if ends_minute || is_due {
            let watching = Coverage { view: View::Watching, start: watching_since, end: now };
            self.records.coverage.push(*self.watching.insert(watching));
        }
        PastPart { records: std::mem::take(&mut self.records), counted, ends_minute }
    }
}
