//! A session's sequence numbers: the lead (newest sent), the trail (oldest that can be resent), and
//! how many the sensor did not see. All are [widened](crate::sqn) to 64 bits.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::originals::{Lookup, Original, OriginalIndex, OriginalStore, RepairFlag};
use crate::sqn::{ORIGIN, widen};
use crate::time::Time;

/// A longer jump moves the lead only when the next packet confirms it.
const MAX_TRUSTED_JUMP: u64 = 1 << 10;
/// An original further behind than this is a jump back, not a duplicate or a late packet.
const MAX_DELAY: u64 = 1 << 16;
/// On a mirror that reorders, a gap is timed by the earliest of this many following originals.
const ORIGINALS_COMPARED: u64 = 16;
const MAX_SM_LEADS: usize = 32;

/// A sequence number far from the lead. It is trusted once a second packet is near it.
#[derive(Clone, Copy)]
struct UnconfirmedJump {
    sqn: u64,
    /// None for the lead of an SM.
    original: Option<Original>,
    /// The lead at that time. If the lead moves on, the jump is ignored.
    lead: u64,
}

#[derive(Default)]
pub struct Sequence {
    /// Until `started`, the first sequence number heard of.
    lead: u64,
    trail: u64,
    /// The trail has moved since it was first seen.
    turns_over: bool,
    started: bool,
    pub index: OriginalIndex,
    /// The first sequence number that the sensor was there for.
    first: u64,
    pub unseen: u64,
    /// An original has come after a later one.
    is_reordered: bool,
    far_packet: Option<UnconfirmedJump>,
    /// Each lead that an SM announced, with the time of the first such SM.
    sm_leads: VecDeque<(u64, Time)>,
}

impl Sequence {
    pub fn new() -> Self {
        Self { lead: ORIGIN, first: u64::MAX, ..Self::default() }
    }

    /// The 64-bit number nearest to the lead that ends in these 32 bits.
    #[inline]
    pub fn widen(&self, sqn: u32) -> u64 {
        widen(sqn, self.lead)
    }

    /// Until the source is heard, NAKs give the reference for widening, so that a wrap is handled.
    pub fn follow_nak(&mut self, sqn: u32) {
        if !self.started {
            self.lead = self.widen(sqn);
        }
    }

    pub fn began_at_zero(&self) -> bool {
        self.first == ORIGIN
    }

    pub fn lead(&self) -> Option<u64> {
        self.started.then_some(self.lead)
    }

    #[inline]
    pub fn trail(&self) -> u64 {
        self.trail
    }

    /// The datagrams that the source can resend.
    pub fn window(&self) -> u64 {
        if self.trail == 0 { 0 } else { (self.lead + 1).saturating_sub(self.trail) }
    }

    /// The same, once the window has been seen to be full.
    pub fn full_window(&self) -> Option<u64> {
        self.turns_over.then(|| self.window())
    }

    #[inline(always)]
    pub fn is_next(&self, sqn: u32) -> bool {
        self.started && sqn == (self.lead + 1) as u32
    }

    /// Takes the original for which [`Self::is_next`] holds.
    #[inline(always)]
    pub fn next_original(&mut self, store: &mut OriginalStore, original: Original) {
        self.lead += 1;
        self.index.record(store, self.lead, original);
    }

    /// Takes the next `count` originals, which the caller has written to the current block.
    #[inline]
    pub fn next_originals(&mut self, count: u32) {
        self.index.mark_seen(self.lead + 1, count);
        self.lead += u64::from(count);
    }

    /// Whether an original with this number has passed before.
    pub fn is_duplicate(&self, store: &OriginalStore, sqn: u64) -> bool {
        if self.is_far(sqn) {
            return self
                .far_packet
                .is_some_and(|far_packet| far_packet.sqn == sqn && far_packet.original.is_some());
        }
        (self.first..=self.lead).contains(&sqn) && self.index.look_up(store, sqn) != Lookup::Unseen
    }

    /// Takes an original that is not a duplicate. Returns false if it is an unconfirmed jump.
    #[inline(always)]
    pub fn original(&mut self, store: &mut OriginalStore, sqn: u64, original: Original) -> bool {
        if !self.started {
            self.start(sqn);
        } else if self.is_far(sqn) {
            return self
                .jump(store, UnconfirmedJump { sqn, original: Some(original), lead: self.lead });
        }
        self.place(store, sqn, original);
        true
    }

    fn is_far(&self, sqn: u64) -> bool {
        sqn > self.lead + MAX_TRUSTED_JUMP || sqn + MAX_DELAY < self.lead
    }

    #[inline(always)]
    fn place(&mut self, store: &mut OriginalStore, sqn: u64, original: Original) {
        self.is_reordered |= sqn < self.lead;
        self.move_lead(sqn);
        if sqn < self.first {
            self.unseen += self.first - sqn;
            self.first = sqn;
        }
        self.unseen = self.unseen.saturating_sub(1);
        self.index.record(store, sqn, original);
    }

    /// Counts every number up to the new lead as unseen. `place` subtracts those that arrive.
    fn move_lead(&mut self, lead: u64) {
        self.unseen += lead.saturating_sub(self.lead);
        self.lead = self.lead.max(lead);
    }

    fn start(&mut self, first: u64) {
        *self = Self { lead: first - 1, first, started: true, unseen: self.unseen, ..Self::new() };
    }

    /// Returns whether this far number confirms the previous one. If so, the lead moves to them.
    #[inline(always)]
    fn jump(&mut self, store: &mut OriginalStore, latest: UnconfirmedJump) -> bool {
        let earlier = self.far_packet.replace(latest).filter(|earlier| earlier.lead == self.lead);
        let Some(earlier) = earlier.filter(|earlier| earlier.sqn.abs_diff(latest.sqn) <= MAX_DELAY)
        else {
            self.index.prefetch(store);
            return false;
        };
        self.far_packet = None;
        // After a jump back, add 2^32, so that the widened numbers only ever rise.
        let shift = if latest.sqn < self.lead { 1 << 32 } else { 0 };
        if shift > 0 {
            self.start(earlier.sqn + shift + u64::from(earlier.original.is_none()));
        }
        for UnconfirmedJump { sqn, original, .. } in [earlier, latest] {
            match original {
                Some(original) => self.place(store, sqn + shift, original),
                None => self.move_lead(sqn + shift),
            }
        }
        true
    }

    /// Returns false if the SM's lead is an unconfirmed jump.
    pub fn session_message(&mut self, store: &mut OriginalStore, lead: u32, at: Time) -> bool {
        let sqn = self.widen(lead);
        if !self.started {
            self.start(sqn + 1);
        } else if self.is_far(sqn)
            && !self.jump(store, UnconfirmedJump { sqn, original: None, lead: self.lead })
        {
            return false;
        }
        let lead = self.widen(lead);
        self.move_lead(lead);
        if self.sm_leads.back().is_none_or(|&(known, _)| known < lead) {
            if self.sm_leads.len() == MAX_SM_LEADS {
                self.sm_leads.pop_front();
            }
            self.sm_leads.push_back((lead, at));
        }
        true
    }

    /// The trail may also move back, so that one packet with a wrong trail does no lasting harm.
    #[inline]
    pub fn move_trail(&mut self, trail: u32) {
        let trail = self.widen(trail);
        if self.started && trail <= self.lead + 1 {
            self.turns_over |= self.trail != 0 && trail > self.trail;
            self.trail = trail;
        }
    }

    pub fn remembered(&self, store: &OriginalStore) -> Option<RangeInclusive<u64>> {
        Some(self.first.max(self.index.remembered_from(store))..=self.lead)
            .filter(|sqns| !sqns.is_empty())
    }

    pub fn note_repair(&mut self, store: &mut OriginalStore, sqn: u32, repair: RepairFlag) {
        let sqn = self.widen(sqn);
        if self.look_up(store, sqn) != Lookup::Forgotten {
            self.index.note_repair(store, sqn, repair);
        }
    }

    /// Numbers from before the sensor started, and numbers above the lead, count as forgotten.
    #[inline(always)]
    pub fn look_up(&self, store: &OriginalStore, sqn: u64) -> Lookup {
        if (self.first..=self.lead).contains(&sqn) {
            self.index.look_up(store, sqn)
        } else {
            Lookup::Forgotten
        }
    }

    /// When a receiver could first notice that `sqn` was missing, if the sensor saw that moment.
    #[inline]
    pub fn noticeable(&self, store: &OriginalStore, sqn: u64) -> Option<Time> {
        if self.look_up(store, sqn) == Lookup::Forgotten {
            return None;
        }
        let compared = sqn..sqn + if self.is_reordered { ORIGINALS_COMPARED } else { 1 };
        let by_original = compared.filter_map(|sqn| self.index.next_after(store, sqn)).min();
        let later_sms = self.sm_leads.iter().rev().take_while(|&&(lead, _)| lead >= sqn);
        let by_sm = later_sms.last().map(|&(_, at)| at);
        by_original.into_iter().chain(by_sm).min()
    }
}
