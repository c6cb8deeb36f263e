//! The work on a session that time causes rather than a packet: timeouts, exits and ageing.

use std::net::Ipv4Addr;

use foldhash::HashSet;

use super::{Rest, Session};
use crate::engine::liveness::Proof;
use crate::engine::recovery::Recovery;
use crate::engine::room::Room;
use crate::engine::topics::IdleCheck;
use crate::engine::{Shared, profiles};
use crate::report::ExitEvidence;
use crate::time::Time;

/// At the end of a capture, a gap is judged if receivers had this many initial backoffs to NAK it.
const BACKOFFS_AT_THE_END: u32 = 4;

impl Session {
    /// A new session has begun on this one's address and port.
    pub fn restart(&mut self, at: Time, frame: u64, shared: &Shared) {
        let sign = Proof { evidence: ExitEvidence::Restart, at, frame };
        self.liveness.suspect_exit(sign, shared.config.engine.answer_grace);
    }

    fn found_absent(&mut self, now: Time, shared: &mut Shared) {
        self.changed = true;
        self.rest.found_absent = now;
        self.rest.pulse.timeline.outdate();
        if let Some((at, kind, what)) = self.liveness.absence_in_words() {
            shared.record(at, kind, &self.name, || format!("Source {} {what}", self.name.endpoint));
        }
        // If the source was never heard, it may have answered unseen, so its losses stay pending.
        if self.liveness.has_exited() && self.liveness.last_heard().is_some() {
            self.decide_below(now, u64::MAX, shared);
        }
    }

    pub fn look_up_profiles(&mut self, now: Time, shared: &mut Shared) {
        if std::mem::take(&mut self.rest.profiles_are_old) {
            self.rest.profile = profiles::look_up(&self.name, &self.topics, None, shared);
            self.recover(now, 0, shared, |recovery, scene| recovery.roster.set_profiles(scene));
            self.changed = true;
        }
    }

    pub fn finish(&mut self, now: Time, shared: &mut Shared) {
        self.sweep(now, true, shared);
        self.recover(now, 0, shared, Recovery::finish);
        self.forget_report();
    }

    pub fn sweep(&mut self, now: Time, at_end: bool, shared: &mut Shared) {
        self.look_up_profiles(now, shared);
        let (extent, traffic) = ((self.stream.lead().unwrap_or(0), self.unseen()), self.traffic());
        let Rest { gaps, recovery, profile, icmp, .. } = &mut *self.rest;
        let patience = match at_end {
            true => profile.timers.nak_initial_backoff_interval.saturating_mul(BACKOFFS_AT_THE_END),
            false => recovery.settle_time(profile, &shared.config),
        };
        gaps.sweep(now, extent, patience, |found, originals| {
            shared.sight.unexplained_gap(now, found, originals, profile.may_not_nak())
        });
        self.changed |= icmp.review(self.liveness.last_heard(), &shared.config.engine);
        if self.liveness.sweep(now, at_end, &profile.timers, shared) {
            self.found_absent(now, shared);
        }
        self.stream.trim(&shared.history);
        self.changed |= self.recover(now, 0, shared, Recovery::sweep);
        let Rest { pulse, recovery, gaps, .. } = &mut *self.rest;
        pulse.sweep(now, &traffic, recovery, shared);
        recovery.periods.sweep(now, gaps.unseen(), pulse.usual_rate());
    }

    pub fn hosts(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.rest.recovery.roster.hosts()
    }

    pub fn keep_hosts(&mut self, present: &HashSet<Ipv4Addr>) {
        if self.rest.recovery.roster.keep_hosts(present) {
            self.rest.report = None;
        }
    }

    pub fn age_topics(&mut self, check: IdleCheck, room: &mut Room) {
        // Keep the topics while the report needs them to count stranded messages.
        let may_strand = self.liveness.has_exited() && self.losses().unrecovered() > 0;
        if !may_strand {
            self.changed |= self.topics.age(check, room);
        }
    }

    /// Whether the source is gone and no timer is left to run. A source that was never heard counts
    /// as gone when its receivers stop NAKing.
    pub fn is_at_rest(&self, now: Time) -> bool {
        let is_forsaken = self.liveness.last_heard().is_none()
            && self.rest.last_nak + self.rest.profile.timers.activity_timeout < now;
        (self.liveness.has_exited() || is_forsaken)
            && self.rest.recovery.is_at_rest()
            && self.rest.gaps.is_at_rest()
    }
}
