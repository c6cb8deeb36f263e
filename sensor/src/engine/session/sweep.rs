//! What happens to a session without a packet of its own: time passes, and its source goes.

use std::time::Duration;

use super::{Rest, Session};
use crate::config::Config;
use crate::engine::Shared;
use crate::engine::recovery::Recovery;
use crate::engine::room::Room;
use crate::engine::topics::IdleCheck;
use crate::report::LossReason;
use crate::time::Time;

/// At the end of a capture, a gap that has had this many initial backoffs is judged.
const BACKOFFS_AT_THE_END: u32 = 4;

impl Session {
    /// A new session has begun on this one's address and port.
    pub fn restart(&mut self, at: Time, frame: u64, shared: &mut Shared) {
        if self.liveness.restart(at, frame) {
            self.found_absent(at, shared);
        }
    }

    fn found_absent(&mut self, now: Time, shared: &mut Shared) {
        self.changed = true;
        self.rest.found_absent = now;
        self.rest.pulse.timeline.outdate();
        if let Some((at, kind, what)) = self.liveness.absence_in_words() {
            shared.record(at, kind, &self.name, || format!("Source {} {what}", self.name.endpoint));
        }
        self.rest.left_earlier = self.losses().certain(LossReason::SourceExit);
        // Where the source cannot be heard, neither can its answers.
        if self.liveness.has_exited() && self.liveness.last_heard().is_some() {
            self.abandon_below(now, u64::MAX, LossReason::SourceExit, shared);
        }
    }

    pub fn sweep(&mut self, now: Time, shared: &mut Shared) {
        let patience = self.rest.recovery.settle_time(&shared.config);
        self.sweep_with(now, shared.config.engine.answer_grace, patience, shared);
    }

    pub fn finish(&mut self, now: Time, shared: &mut Shared) {
        let patience =
            shared.config.timers.nak_initial_backoff_interval.saturating_mul(BACKOFFS_AT_THE_END);
        self.sweep_with(now, Duration::ZERO, patience, shared);
        self.recover(now, 0, shared, Recovery::finish);
        self.forget_report();
    }

    /// An ICMP error must have stood for `grace`, and a gap for `patience`.
    fn sweep_with(&mut self, now: Time, grace: Duration, patience: Duration, shared: &mut Shared) {
        let unseen = self.unseen();
        self.rest.gaps.sweep(now, unseen, patience, &mut shared.sight);
        if self.liveness.sweep(now, grace, shared) {
            self.found_absent(now, shared);
        }
        self.stream.trim(&shared.history);
        self.changed |= self.recover(now, 0, shared, Recovery::sweep);
        let traffic = self.traffic();
        let Rest { pulse, recovery, .. } = &mut *self.rest;
        pulse.sweep(now, &traffic, recovery, shared);
    }

    pub fn age_topics(&mut self, check: IdleCheck, room: &mut Room) {
        // The counts of stranded messages are read from the topics.
        let may_strand = self.liveness.has_exited() && self.losses().unrecovered() > 0;
        if !may_strand {
            self.changed |= self.topics.age(check, room);
        }
    }

    /// Whether it has ended, and time alone will change nothing more. A source that was never
    /// heard ends when its receivers stop NAKing.
    pub fn is_at_rest(&self, now: Time, config: &Config) -> bool {
        let is_forsaken = self.liveness.last_heard().is_none()
            && self.rest.last_nak + config.timers.activity_timeout < now;
        (self.liveness.has_exited() || is_forsaken)
            && self.rest.recovery.is_at_rest()
            && self.rest.gaps.is_at_rest()
    }
}
