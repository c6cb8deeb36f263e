//! The work on a session that time causes rather than a packet: timeouts, exits and ageing.

use std::net::Ipv4Addr;

use foldhash::HashSet;

use super::{ColdSession, SessionState};
use crate::engine::idle::{IdleWatch, SessionView};
use crate::engine::liveness::ExitSign;
use crate::engine::quotas::Quotas;
use crate::engine::recovery::Recovery;
use crate::engine::topics::IdleCheck;
use crate::engine::{Shared, names, profiles};
use crate::inventory::Subject;
use crate::report::ExitEvidence;
use crate::time::Time;

/// At the end of a capture, a gap is judged if receivers had this many initial backoffs to NAK it.
const BACKOFFS_AT_THE_END: u32 = 4;

impl SessionState {
    /// A new session has begun on this one's address and port.
    pub fn restart(&mut self, at: Time, frame: u64, shared: &Shared) {
        let sign = ExitSign { evidence: ExitEvidence::Restart, at, frame };
        self.liveness.suspect_exit(sign, shared.config.engine.answer_grace);
    }

    fn found_absent(&mut self, now: Time, shared: &mut Shared) {
        self.changed = true;
        self.cold.found_absent = now;
        self.cold.rates.timeline.outdate();
        if let Some((at, kind, what)) = self.liveness.absence_event() {
            shared.record(at, kind, &self.name, || format!("Source {} {what}", self.name.endpoint));
        }
        // If the source was never heard, it may have answered unseen, so its losses stay pending.
        if self.liveness.has_exited() && self.liveness.last_heard().is_some() {
            self.decide_below(now, u64::MAX, shared);
        }
    }

    pub fn look_up_profiles(&mut self, now: Time, shared: &mut Shared) {
        if std::mem::take(&mut self.cold.profiles_are_old) {
            self.cold.profile = profiles::look_up(&self.name, &self.topics, None, shared);
            self.cold.names = names::of_source(&self.name, &self.topics, shared);
            self.with_recovery(now, 0, shared, |recovery, ctx| {
                recovery.receivers.set_profiles(ctx)
            });
            self.look_up_expectations(now, shared);
            self.changed = true;
        }
    }

    fn look_up_expectations(&mut self, now: Time, shared: &Shared) {
        let (inventory, old) = (&shared.config.inventory, self.cold.idle.take());
        self.cold.expectations = Default::default();
        if inventory.has_expectations() {
            let names = self.topics.names().collect();
            let source = Subject::session(self.name.endpoint, self.name.group, names);
            self.cold.expectations = inventory.expectations(&source);
            self.cold.idle = IdleWatch::look_up(old, now, (&source, &self.topics), inventory);
        }
    }

    pub fn finish(&mut self, now: Time, shared: &mut Shared) {
        self.sweep(now, true, shared);
        self.with_recovery(now, 0, shared, Recovery::finish);
        self.forget_report();
    }

    pub fn sweep(&mut self, now: Time, at_end: bool, shared: &mut Shared) {
        self.look_up_profiles(now, shared);
        let (extent, traffic) =
            ((self.sequence.lead().unwrap_or(0), self.unseen()), self.traffic());
        let ColdSession { gaps, recovery, profile, icmp, .. } = &mut *self.cold;
        let nak_timeout = match at_end {
            true => profile.timers.nak_initial_backoff_interval.saturating_mul(BACKOFFS_AT_THE_END),
            false => recovery.settle_time(profile, &shared.config),
        };
        gaps.sweep(
            now,
            extent,
            self.sequence.full_window(),
            nak_timeout,
            |found, originals, outgrew_window| {
                shared.health.unexplained_gap(
                    now,
                    found,
                    originals,
                    profile.may_not_nak(),
                    outgrew_window,
                )
            },
        );
        self.changed |= icmp.review(self.liveness.last_heard(), &shared.config.engine);
        if self.liveness.sweep(now, at_end, &profile.timers, shared) {
            self.found_absent(now, shared);
        }
        if let ColdSession { idle: Some(idle), profile, .. } = &mut *self.cold {
            let (liveness, topics, sequence) = (&self.liveness, &self.topics, &self.sequence);
            let session =
                SessionView { liveness, topics, timers: &profile.timers, unseen: sequence.unseen };
            self.changed |= idle.sweep(now, &session, shared);
        }
        self.sequence.index.trim(&shared.originals);
        self.changed |= self.with_recovery(now, 0, shared, Recovery::sweep);
        let ColdSession { rates, recovery, gaps, .. } = &mut *self.cold;
        rates.sweep(now, &traffic, recovery, shared);
        recovery.periods.sweep(
            now,
            gaps.unseen(),
            rates.storm_detector.usual_rate,
            &shared.config.alerts,
        );
    }

    pub fn hosts(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.cold.recovery.receivers.hosts()
    }

    pub fn keep_hosts(&mut self, present: &HashSet<Ipv4Addr>) {
        if self.cold.recovery.receivers.keep_hosts(present) {
            self.cold.report = None;
        }
    }

    pub fn age_topics(&mut self, check: IdleCheck, quotas: &mut Quotas) {
        // Keep the topics while the report needs them to count stranded messages.
        let may_strand = self.liveness.has_exited() && self.losses().unrecovered() > 0;
        if !may_strand {
            self.changed |= self.topics.age(check, quotas);
        }
    }

    /// Whether the source is gone and no timer is left to run. A source that was never heard counts
    /// as gone when its receivers stop NAKing.
    pub fn has_ended(&self, now: Time) -> bool {
        let naks_stopped = self.liveness.last_heard().is_none()
            && self.cold.last_nak + self.cold.profile.timers.activity_timeout < now;
        (self.liveness.has_exited() || naks_stopped)
            && self.cold.recovery.is_idle()
            && self.cold.gaps.is_idle()
    }
}
