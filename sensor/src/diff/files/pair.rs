//! One session at both sides: joins their originals by sequence number.

use std::ops::Range;
use std::time::Duration;

use sensor_core::report::SourceName;
use sensor_core::sqn::{ORIGIN, widen};
use sensor_core::time::Time;
use sensor_ebpf::Kind;

use super::docket::Docket;
use super::lane::Lane;
use super::reader::Event;
use super::transit::Transits;
use crate::diff::Side;
use crate::diff::outcome::{Presence, SessionDiff, Span, Tally};

/// A gap is final once later originals have waited this many batches. Until then it may be
/// reordering.
const REORDER_BATCHES: u16 = 8;
/// A side is cut off if it went on capturing this long after the session's next packet was due.
const CUT_OFF_AFTER: Duration = Duration::from_secs(2);

/// How far each file has been read.
#[derive(Default)]
pub struct Pace {
    pub batches: [u16; 2],
    /// How many batches have been read from both files together.
    pub step: u64,
    pub ended: [bool; 2],
    /// B's clock minus A's, by the last original that both had.
    pub skew: Option<i64>,
}

#[derive(Default)]
pub struct Pair {
    pub lanes: [Lane; 2],
    /// A recent 64-bit sequence number of each side, used to extend the next 32-bit one.
    near: [u64; 2],
    /// The sequence numbers compared so far.
    compared: Option<Range<u64>>,
    /// When each side saw the first original that lies beyond the other's lead.
    ahead_since: [Option<Time>; 2],
    pub docket: Docket,
    tally: Tally,
    transits: Transits,
    /// Originals that one side had so much earlier that their length and digest were already
    /// dropped.
    pub out_of_step: u64,
    /// The clock offset, estimated from those originals.
    pub rough_skew: Option<i64>,
    pub late_naks: u64,
}

impl Pair {
    #[inline]
    pub fn take(&mut self, side: Side, event: &Event, pace: &Pace) {
        if self.near[side] == 0 {
            self.near = [widen(event.sqn, ORIGIN); 2];
        }
        let sqn = widen(event.sqn, self.near[side]);
        match event.kind {
            Kind::Original | Kind::SessionMessage => {
                let len = if event.kind == Kind::Original { event.len } else { 0 };
                self.lanes[side].take(sqn, event, len, pace.batches[side]);
                self.near[side] = self.lanes[side].lead;
            }
            kind => {
                let is_nak = kind == Kind::Nak;
                let is_taken = self.docket.mark(side, sqn, is_nak, pace.step);
                self.late_naks += u64::from(is_nak && !is_taken);
            }
        }
    }

    /// The side whose lead is lower, if both have the session.
    pub fn behind(&self) -> Option<Side> {
        let [a, b] = &self.lanes;
        a.start.and(b.start).map(|_| if a.lead <= b.lead { Side::A } else { Side::B })
    }

    /// Compares all that both sides have reached, and ages what has to wait.
    pub fn sweep(&mut self, pace: &mut Pace) {
        self.join(pace);
        for side in Side::BOTH {
            let (lane, others_lead) = (&self.lanes[side], self.lanes[side.other()].lead);
            if lane.lead <= others_lead || self.ahead_since[side].is_none() {
                let next = lane.prints.partition_point(|print| print.sqn <= others_lead);
                self.ahead_since[side] = lane.prints.get(next).map(|print| print.at);
            }
            self.lanes[side].age(pace.batches[side]);
        }
    }

    fn join(&mut self, pace: &mut Pace) {
        let [Some((first_a, _)), Some((first_b, _))] = self.lanes.each_ref().map(|it| it.start)
        else {
            return;
        };
        let (first, lead) = (first_a.max(first_b), self.lanes[0].lead.min(self.lanes[1].lead));
        let Range { start, end: mut next } = self.compared.clone().unwrap_or(first..first);
        let resumed = next;
        loop {
            next = self.match_prints(next, pace);
            let [(at_a, until_a), (at_b, until_b)] = self.lanes.each_mut().map(|it| it.seek(next));
            let (mut presence, mut last) = ([at_a, at_b], until_a.min(until_b).min(lead));
            if next > lead {
                break;
            }
            let has_print = |lane: &Lane| lane.prints.front().is_some_and(|it| it.sqn == next);
            if self.lanes.iter().all(has_print) {
                continue;
            }
            let has_waited =
                |side: Side| self.lanes[side].wait(pace.batches[side]) >= REORDER_BATCHES;
            let may_fill = |side: Side| presence[side] == Presence::Unseen && !pace.ended[side];
            if Side::BOTH.into_iter().any(may_fill) && !Side::BOTH.into_iter().any(has_waited) {
                break;
            }
            if !presence.contains(&Presence::Unseen) {
                self.out_of_step += last - next + 1;
                self.rough_skew = self.rough_skew.or_else(|| self.estimate_skew(next));
            }
            for (lane, presence) in self.lanes.iter_mut().zip(&mut presence) {
                let (was_blind, until) = lane.was_blind(next);
                last = last.min(until);
                if was_blind && *presence == Presence::Unseen {
                    *presence = Presence::Unknown;
                }
            }
            if presence != [Presence::Seen; 2] {
                self.tally.compare(next, last, presence);
                self.docket.gap(next, last, presence, pace.step);
            }
            next = last + 1;
        }
        if next > resumed {
            (self.compared, self.ahead_since) = (Some(start..next), [None; 2]);
        }
    }

    /// Compares the unbroken run of originals that both sides have from `next` on. Gives its end.
    fn match_prints(&mut self, mut next: u64, pace: &mut Pace) -> u64 {
        let [at_a, at_b] = &mut self.lanes;
        let first = next;
        for (a, b) in at_a.prints.iter().zip(&at_b.prints) {
            if a.sqn != next || b.sqn != next {
                break;
            }
            let are_whole = a.digest != 0 && b.digest != 0;
            self.tally.payloads_compared |= are_whole;
            if a.len != b.len || are_whole && a.digest != b.digest {
                self.tally.mismatch(next);
            }
            let transit = b.at.0.wrapping_sub(a.at.0) as i64;
            self.transits.add(next, transit);
            pace.skew = Some(transit);
            next += 1;
        }
        for lane in &mut self.lanes {
            lane.prints.drain(..(next - first) as usize);
        }
        next
    }

    /// Estimates the clock offset from when each side saw `sqn`. If that time is no longer kept, it
    /// is interpolated between the session's first and last packet.
    fn estimate_skew(&self, sqn: u64) -> Option<i64> {
        let [a, b] = self.lanes.each_ref().map(|lane| {
            if let Some(print) = lane.prints.front().filter(|print| print.sqn == sqn) {
                return Some(print.at);
            }
            let (first, began) = lane.start?;
            let share = (sqn - first) as f64 / (lane.lead + 1 - first) as f64;
            Some(began + lane.heard.since(began).mul_f64(share))
        });
        Some(b?.0.wrapping_sub(a?.0) as i64)
    }

    /// Locates and counts the losses that have not changed since `step`.
    pub fn close(&mut self, step: u64) {
        self.docket.close(step, self.compared.clone().unwrap_or_default(), &mut self.tally);
    }

    /// None if neither side heard the source. `watches` are the times that the files span.
    pub fn finish(
        mut self,
        source: SourceName,
        watches: [Span; 2],
        skew: Option<i64>,
    ) -> Option<SessionDiff> {
        let heard: Vec<_> =
            Side::BOTH.into_iter().filter_map(|it| Some((it, self.lanes[it].start?.1))).collect();
        // Converts a time span from the clock of `side` to the other side's clock.
        let across = |side: Side, span: Span| {
            skew.map(|skew| span.shifted([skew, skew.wrapping_neg()][side]))
        };
        match heard[..] {
            [] => return None,
            [(side, began)] => {
                let life = across(side, Span(began.0, self.lanes[side].heard.0));
                let outside_watch = life.is_some_and(|life| life.misses(watches[side.other()]));
                return Some(SessionDiff::one_sided(source, side, outside_watch));
            }
            _ => {}
        }
        let cut_off_at = Side::BOTH.into_iter().find_map(|side| {
            let since = self.ahead_since[side]?.0;
            let due = Time(across(side, Span(since, since))?.0);
            (due + CUT_OFF_AFTER < Time(watches[side.other()].1)).then_some(side.other())
        });
        self.close(u64::MAX);
        if let Some(compared) = &self.compared {
            self.tally.cover(compared.start, compared.end - 1);
        }
        let transit = self.transits.summary();
        Some(SessionDiff { cut_off_at, transit, ..SessionDiff::shared(source, self.tally) })
    }
}
