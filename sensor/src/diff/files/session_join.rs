//! Matches one session's originals in the two files, and estimates the offset between their clocks.

use std::ops::Range;
use std::time::Duration;

use sensor_core::report::SourceName;
use sensor_core::sqn::{ORIGIN, widen};
use sensor_core::time::Time;
use sensor_ebpf::Kind;

use super::pending_gaps::PendingGaps;
use super::reader::PacketEvent;
use super::side_buffer::SideBuffer;
use super::transit::TransitStats;
use crate::diff::Side;
use crate::diff::result::{Presence, SessionDiff, TimeSpan, Totals};

/// A gap may be mere reordering until the originals after it have waited this many batches.
const REORDER_BATCHES: u16 = 8;
/// A side is cut off if it went on capturing this long after the session's next packet was due.
const CUT_OFF_AFTER: Duration = Duration::from_secs(2);

/// How far each file has been read.
#[derive(Default)]
pub struct ReadState {
    pub batches: [u16; 2],
    /// How many batches have been read from both files together.
    pub step: u64,
    pub ended: [bool; 2],
    /// B's clock minus A's, by the last original that both had.
    pub skew: Option<i64>,
}

#[derive(Default)]
pub struct SessionJoin {
    pub buffers: [SideBuffer; 2],
    /// A recent 64-bit sequence number of each side, used to extend the next 32-bit one.
    recent: [u64; 2],
    /// The sequence numbers compared so far.
    compared: Option<Range<u64>>,
    /// When each side saw the first original that lies beyond the other's lead.
    ahead_since: [Option<Time>; 2],
    pub pending_gaps: PendingGaps,
    totals: Totals,
    transits: TransitStats,
    /// Originals that one side had so early that their length and digest were no longer kept.
    pub aged_out: u64,
    /// The clock offset, estimated from those originals.
    pub rough_skew: Option<i64>,
    pub late_naks: u64,
}

impl SessionJoin {
    #[inline]
    pub fn take(&mut self, side: Side, event: &PacketEvent, state: &ReadState) {
        if self.recent[side] == 0 {
            self.recent = [widen(event.sqn, ORIGIN); 2];
        }
        let sqn = widen(event.sqn, self.recent[side]);
        match event.kind {
            Kind::Original | Kind::SessionMessage => {
                let len = if event.kind == Kind::Original { event.len } else { 0 };
                self.buffers[side].take(sqn, event, len, state.batches[side]);
                self.recent[side] = self.buffers[side].lead;
            }
            kind => {
                let is_nak = kind == Kind::Nak;
                let is_taken = self.pending_gaps.mark(side, sqn, is_nak, state.step);
                self.late_naks += u64::from(is_nak && !is_taken);
            }
        }
    }

    /// The side whose lead is lower, if both have the session.
    pub fn behind(&self) -> Option<Side> {
        let [a, b] = &self.buffers;
        a.start.and(b.start).map(|_| if a.lead <= b.lead { Side::A } else { Side::B })
    }

    /// Compares all that both sides have reached, and ages what has to wait.
    pub fn sweep(&mut self, state: &mut ReadState) {
        self.join(state);
        for side in Side::BOTH {
            let (buffer, others_lead) = (&self.buffers[side], self.buffers[side.other()].lead);
            if buffer.lead <= others_lead || self.ahead_since[side].is_none() {
                let next = buffer.originals.partition_point(|original| original.sqn <= others_lead);
                self.ahead_since[side] = buffer.originals.get(next).map(|original| original.at);
            }
            self.buffers[side].age(state.batches[side]);
        }
    }

    fn join(&mut self, state: &mut ReadState) {
        let [Some((first_a, _)), Some((first_b, _))] = self.buffers.each_ref().map(|it| it.start)
        else {
            return;
        };
        let (first, lead) = (first_a.max(first_b), self.buffers[0].lead.min(self.buffers[1].lead));
        let Range { start, end: mut next } = self.compared.clone().unwrap_or(first..first);
        let resumed = next;
        loop {
            next = self.match_originals(next, state);
            let [(at_a, until_a), (at_b, until_b)] =
                self.buffers.each_mut().map(|it| it.seek(next));
            let (mut presence, mut last) = ([at_a, at_b], until_a.min(until_b).min(lead));
            if next > lead {
                break;
            }
            let has_original =
                |buffer: &SideBuffer| buffer.originals.front().is_some_and(|it| it.sqn == next);
            if self.buffers.iter().all(has_original) {
                continue;
            }
            let has_waited =
                |side: Side| self.buffers[side].wait(state.batches[side]) >= REORDER_BATCHES;
            let may_fill = |side: Side| presence[side] == Presence::Unseen && !state.ended[side];
            if Side::BOTH.into_iter().any(may_fill) && !Side::BOTH.into_iter().any(has_waited) {
                break;
            }
            if !presence.contains(&Presence::Unseen) {
                self.aged_out += last - next + 1;
                self.rough_skew = self.rough_skew.or_else(|| self.estimate_skew(next));
            }
            for (buffer, presence) in self.buffers.iter_mut().zip(&mut presence) {
                let (maybe_dropped, until) = buffer.maybe_dropped(next);
                last = last.min(until);
                if maybe_dropped && *presence == Presence::Unseen {
                    *presence = Presence::Unknown;
                }
            }
            if presence != [Presence::Seen; 2] {
                self.totals.compare(next, last, presence);
                self.pending_gaps.add_gap(next, last, presence, state.step);
            }
            next = last + 1;
        }
        if next > resumed {
            (self.compared, self.ahead_since) = (Some(start..next), [None; 2]);
        }
    }

    /// Compares the unbroken run of originals that both sides have from `next` on. Gives its end.
    fn match_originals(&mut self, mut next: u64, state: &mut ReadState) -> u64 {
        let [at_a, at_b] = &mut self.buffers;
        let first = next;
        for (a, b) in at_a.originals.iter().zip(&at_b.originals) {
            if a.sqn != next || b.sqn != next {
                break;
            }
            let are_whole = a.digest != 0 && b.digest != 0;
            self.totals.payloads_compared |= are_whole;
            if a.len != b.len || are_whole && a.digest != b.digest {
                self.totals.mismatch(next);
            }
            let transit = b.at.0.wrapping_sub(a.at.0) as i64;
            self.transits.add(next, transit);
            state.skew = Some(transit);
            next += 1;
        }
        for buffer in &mut self.buffers {
            buffer.originals.drain(..(next - first) as usize);
        }
        next
    }

    /// Estimates the clock offset from when each side saw `sqn`. If that time is no longer kept, it
    /// is interpolated between the session's first and last packet.
    fn estimate_skew(&self, sqn: u64) -> Option<i64> {
        let [a, b] = self.buffers.each_ref().map(|buffer| {
            if let Some(original) = buffer.originals.front().filter(|it| it.sqn == sqn) {
                return Some(original.at);
            }
            let (first, began) = buffer.start?;
            let share = (sqn - first) as f64 / (buffer.lead + 1 - first) as f64;
            Some(began + buffer.last_seen.since(began).mul_f64(share))
        });
        Some(b?.0.wrapping_sub(a?.0) as i64)
    }

    /// Locates and counts the losses that have not changed since `step`.
    pub fn close(&mut self, step: u64) {
        self.pending_gaps.close(step, self.compared.clone().unwrap_or_default(), &mut self.totals);
    }

    /// None if neither side heard the source. `spans` are the times that the files span.
    pub fn finish(
        mut self,
        source: SourceName,
        spans: [TimeSpan; 2],
        skew: Option<i64>,
    ) -> Option<SessionDiff> {
        let mut starts =
            Side::BOTH.into_iter().filter_map(|it| Some((it, self.buffers[it].start?)));
        let (side, (_, began)) = starts.next()?;
        // Converts a time span from the clock of `side` to the other side's clock.
        let across = |side: Side, span: TimeSpan| {
            skew.map(|skew| span.shifted([skew, skew.wrapping_neg()][side]))
        };
        if starts.next().is_none() {
            let active = across(side, TimeSpan(began.0, self.buffers[side].last_seen.0));
            let outside_watch = active.is_some_and(|it| it.is_outside(spans[side.other()]));
            return Some(SessionDiff::one_sided(source, side, outside_watch));
        }
        let cut_off_at = Side::BOTH.into_iter().find_map(|side| {
            let since = self.ahead_since[side]?.0;
            let due = Time(across(side, TimeSpan(since, since))?.0);
            (due + CUT_OFF_AFTER < Time(spans[side.other()].1)).then_some(side.other())
        });
        self.close(u64::MAX);
        if let Some(compared) = &self.compared {
            self.totals.set_range(compared.start, compared.end - 1);
        }
        let transit = self.transits.summary();
        Some(SessionDiff { cut_off_at, transit, ..SessionDiff::shared(source, self.totals) })
    }
}
