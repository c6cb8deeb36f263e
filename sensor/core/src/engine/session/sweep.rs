//! The work on a session that time causes rather than a packet: timeouts, exits and ageing.

use std::net::Ipv4Addr;

use foldhash::HashSet;

use super::SessionState;
use crate::engine::idle::{IdleWatch, SessionView};
use crate::engine::liveness::ExitSign;
use crate::engine::pauses::PausingSession;
use crate::engine::quotas::Quotas;
use crate::engine::recovery::{LossId, RepairId};
use crate::engine::topics::IdleCheck;
use crate::engine::{Shared, names, profiles};
use crate::inventory::Subject;
use crate::report::ExitEvidence;
use crate::time::{Nanos, Time};

/// At the end of a capture, a gap is judged if receivers had this many initial backoffs to NAK it.
const BACKOFFS_AT_THE_END: u64 = 4;

impl SessionState {
    /// A new session has begun on this one's address and port.
    pub fn restart(&mut self, at: Time, frame: u64, shared: &Shared) {
        let sign = ExitSign { evidence: ExitEvidence::Restart, at, frame };
        self.liveness.suspect_exit(sign, shared.config.engine.answer_grace);
    }

    /// The source has advertised a topic. That shows it alive, though its group may not reach the mirror.
    pub fn advertised(&mut self, at: Time) {
        self.liveness.advertised(at, &self.profile.timers);
    }

    fn found_absent(&mut self, now: Time, shared: &mut Shared) {
        self.changed = true;
        self.found_absent = now;
        self.rates.timeline.outdate();
        if let Some((at, kind, what)) = self.liveness.absence_event() {
            shared.record(at, kind, &self.name, || format!("Source {} {what}", self.name.endpoint));
        }
        // If the source was never heard, it may have answered unseen, so its losses stay pending.
        if self.liveness.has_exited() && self.liveness.last_heard().is_some() {
            self.decide_below(now, u64::MAX, shared);
        }
    }

    pub fn look_up_profiles(&mut self, now: Time, shared: &mut Shared) {
        if self.config_number.replace(shared.config_number) != Some(shared.config_number) {
            self.profile = profiles::look_up(&self.name, &self.topics, None, shared);
            self.names = names::of_source(&self.name, &self.topics, shared);
            self.with_recovery(now, 0, shared, |recovery, ctx, _| {
                recovery.receivers.set_profiles(ctx)
            });
            self.look_up_expectations(now, shared);
            self.changed = true;
        }
    }

    fn look_up_expectations(&mut self, now: Time, shared: &Shared) {
        let (inventory, old) = (&shared.config.inventory, self.idle.take());
        (self.expectations, self.capacity) = Default::default();
        if inventory.has_expectations() {
            let names = self.topics.names().collect();
            let source = Subject::session(self.name.endpoint, self.name.group, names);
            self.expectations = inventory.expectations(&source);
            self.capacity = inventory.source_capacity(&source);
            self.idle = IdleWatch::look_up(old, now, (&source, &self.topics), inventory);
        }
    }

    /// The loss's timer is due.
    #[inline]
    pub fn check_loss(&mut self, now: Time, loss: LossId, shared: &mut Shared) {
        self.changed = true;
        self.with_recovery(now, 0, shared, |recovery, ctx, _| recovery.check(ctx, loss));
    }

    /// The repair's timer is due.
    #[inline]
    pub fn expire_repair(&mut self, now: Time, repair: RepairId, shared: &mut Shared) {
        self.with_recovery(now, 0, shared, |recovery, ctx, _| recovery.expire(ctx, repair));
    }

    /// The capture has ended with this loss pending.
    #[inline]
    pub fn check_loss_at_end(&mut self, now: Time, loss: LossId, shared: &mut Shared) {
        self.with_recovery(now, 0, shared, |recovery, ctx, _| recovery.check_at_end(ctx, loss));
    }

    /// Call after [`Self::check_loss_at_end`] for each pending loss.
    pub fn finish(&mut self, now: Time, shared: &mut Shared) {
        self.with_recovery(now, 0, shared, |recovery, ctx, periods| recovery.finish(ctx, periods));
        self.forget_report();
    }

    /// Prefetches what a sweep reads through a pointer.
    #[inline]
    pub fn prefetch_sweep(&self, shared: &Shared) {
        self.sequence.index.prefetch(&shared.originals);
        self.periods.prefetch();
        self.recovery.window.prefetch();
        self.rates.timeline.prefetch();
    }

    /// Call after the timers of its losses.
    pub fn sweep(&mut self, now: Time, at_end: bool, shared: &mut Shared) {
        self.look_up_profiles(now, shared);
        let extent = (self.sequence.lead().unwrap_or(0), self.unseen());
        let Self { gaps, recovery, profile, icmp, .. } = self;
        let nak_timeout = match at_end {
            true => Nanos::from(profile.timers.nak_initial_backoff_interval) * BACKOFFS_AT_THE_END,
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
        if let Self { idle: Some(idle), profile, .. } = self {
            let (liveness, topics, sequence) = (&self.liveness, &self.topics, &self.sequence);
            let session =
                SessionView { liveness, topics, timers: &profile.timers, unseen: sequence.unseen };
            self.changed |= idle.sweep(now, &session, shared);
        }
        self.changed |= self.microbursts.sweep(&self.sequence, &shared.originals);
        self.sequence.index.trim(&shared.originals);
        self.changed |= self
            .with_recovery(now, 0, shared, |recovery, ctx, periods| recovery.sweep(ctx, periods));
        let (originals, bytes) = self.rates.sweep(now, &self.traffic, &self.recovery, shared);
        self.record_past(now, originals, bytes, shared);
        let (config, usual_rate) = (&shared.config, self.rates.storm_detector.usual_rate);
        self.changed |= self.periods.drop_older(now - config.engine.receiver_retention);
        self.periods.sweep(now, self.gaps.unseen(), usual_rate, &config.alerts);
    }

    /// The originals and their bytes are those since the last sweep.
    #[inline]
    fn record_past(&mut self, now: Time, originals: u64, bytes: u64, shared: &mut Shared) {
        let Self { name, ref liveness, ref sequence, ref profile, gaps: ref missing, .. } = *self;
        // A sweep comes at the start of each minute, so these packets are all of one.
        let at = shared.clock().wall(shared.previous_sweep.max(liveness.began()));
        let Some(log) = &mut shared.past else { return };
        if originals > 0 {
            log.add_traffic(at, (name, &self.names), originals, bytes);
        }
        let session = PausingSession { name, liveness, sequence, timers: &profile.timers, missing };
        self.pauses.sweep(now, &session, &mut self.topics, shared);
    }

    /// Call after a sweep. Until that time a sweep has nothing to do, unless a packet comes. None if
    /// the session is busy.
    pub fn next_sweep(&self, shared: &Shared) -> Option<Time> {
        let is_quiet = self.liveness.last_heard() < Some(shared.previous_sweep)
            && self.idle.is_none()
            && self.recovery.is_idle()
            && self.gaps.is_idle();
        let change = || self.liveness.next_change(&self.profile.timers, &shared.config.engine);
        is_quiet.then(|| change().min(self.rates.next_second()))
    }

    pub fn has_recent_naks(&self) -> bool {
        self.recovery.has_recent_naks()
    }

    pub fn hosts(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.recovery.receivers.hosts()
    }

    pub fn keep_hosts(&mut self, present: &HashSet<Ipv4Addr>) {
        if self.recovery.receivers.keep_hosts(present) {
            self.forget_report();
            self.report = None;
        }
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    /// Returns whether any topic was dropped.
    pub fn age_topics(&mut self, check: IdleCheck, idle: &mut usize, quotas: &mut Quotas) -> bool {
        // Keep the topics while the report needs them to count stranded messages.
        let may_strand = self.liveness.has_exited() && self.losses().unrecovered() > 0;
        let has_dropped = !may_strand && self.topics.age(check, idle, quotas);
        self.changed |= has_dropped;
        has_dropped
    }

    /// Whether the source is gone and no timer is left to run. A source that was never heard counts
    /// as gone when its receivers stop NAKing.
    pub fn has_ended(&self, now: Time) -> bool {
        let naks_stopped = self.liveness.last_heard().is_none()
            && self.last_nak + self.profile.timers.activity_timeout < now;
        (self.liveness.has_exited() || naks_stopped)
            && self.recovery.is_idle()
            && self.gaps.is_idle()
    }
}
