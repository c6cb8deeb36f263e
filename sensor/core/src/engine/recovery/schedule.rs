//! Decides when each loss is judged, gathers the facts for that, and forgets settled losses.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::SocketAddrV4;
use std::time::Duration;

use foldhash::HashMap;

use super::loss::{Loss, Stage};
use super::outcomes::loss_record;
use super::receiver_model::ReceiverModel;
use super::traces::TracedLoss;
use super::trail_samples::TrailSamples;
use super::verdicts::{self, Decision, LossFacts, MANY_UNANSWERED_NAKS, Verdict};
use super::{LossKey, Recovery, SessionContext};
use crate::report::LossOutcome;
use crate::time::Time;

impl Recovery {
    pub(super) fn model(
        &self,
        address: SocketAddrV4,
        ctx: &SessionContext<'_>,
    ) -> Option<ReceiverModel> {
        let receiver = self.receivers.get(address)?;
        let suppress = self.suppress(&receiver.profile);
        Some(receiver.estimates.model(&receiver.profile, suppress, &ctx.shared.config.engine))
    }

    fn loss(&self, (sqn, address): LossKey) -> Option<&Loss> {
        self.receivers.get(address)?.losses.get(&sqn).map(AsRef::as_ref)
    }

    fn facts(
        &self,
        ctx: &SessionContext<'_>,
        key @ (sqn, _): LossKey,
        model: &ReceiverModel,
    ) -> Option<LossFacts<'_>> {
        let (loss, repair) = (self.loss(key)?, self.repairs.get(sqn));
        let (last_nak, source_heard) = (loss.last_nak.at, ctx.liveness.last_heard());
        // If the source was never heard, it may have answered unseen. So only a NAK after the exit
        // counts.
        let counts = |exit: Time| source_heard.is_some() || exit < last_nak;
        let answer = repair.and_then(|repair| loss.answer(repair, model));
        // A later NCF is for other receivers, and came when this one's NAK was already overdue.
        let due = answer.map_or(Time::NEVER, |at| at.max(last_nak) + model.longest_backoff);
        Some(LossFacts {
            now: ctx.now,
            at_end: self.at_end,
            loss,
            first_nak: loss.first_nak.at,
            last_nak,
            answer,
            refused: repair.and_then(|repair| repair.refusals().rfind(|&at| at <= due)),
            last_ncf: self.last_ncf,
            left_window: self.trails.passed(sqn, ctx.now, ctx.sequence.trail()),
            source_heard,
            source_exited: ctx.liveness.exited_by().is_some_and(counts),
        })
    }

    /// Judges the unanswered losses below `sqn`. Call when the trail passes them or the source
    /// exits.
    pub fn decide_below(&mut self, ctx: &mut SessionContext<'_>, sqn: u64) {
        while let Some(&key) = self.unanswered.first().filter(|(oldest, _)| *oldest < sqn) {
            self.unanswered.remove(&key);
            self.decide(ctx, key);
        }
    }

    /// Settles a pending loss, or says when to look at it again.
    pub(super) fn decide(&mut self, ctx: &mut SessionContext<'_>, key: LossKey) -> Option<Time> {
        let model = self.model(key.1, ctx)?;
        let facts = self.facts(ctx, key, &model)?;
        let (answer, is_unanswered) = (facts.answer, facts.loss.stage == Stage::Unanswered);
        match verdicts::judge(&facts, &model) {
            Decision::Wait(until) => {
                if let Some(at) = answer.filter(|_| is_unanswered) {
                    self.answer(ctx, key, at);
                }
                Some(until)
            }
            Decision::Settle(mut verdict) => {
                if let Verdict::Unrecovered { in_doubt, .. } = &mut verdict {
                    *in_doubt = *in_doubt || could_not_see(ctx, &facts, &model);
                }
                self.settle(ctx, key, verdict, (answer, &model));
                None
            }
        }
    }

    /// Returns whether the session's report has changed.
    pub fn sweep(&mut self, ctx: &mut SessionContext<'_>) -> bool {
        let now = ctx.now;
        let mut changed = self.window.slide(now, ctx.shared.config.engine.window);
        changed |= self.periods.drop_older(now - ctx.shared.config.engine.receiver_retention);
        if !self.checks.is_empty() && ctx.sequence.full_window().is_some() {
            self.trails.add(now, ctx.sequence.trail());
        }
        while let Some(&Reverse((_, key))) =
            self.checks.peek().filter(|Reverse((due, _))| *due <= now)
        {
            self.checks.pop();
            changed = true;
            if let Some(again) = self.check(ctx, key) {
                self.checks.push(Reverse((again.max(now + Duration::from_nanos(1)), key)));
            } else if self.checks.is_empty() {
                (self.checks, self.trails) = (BinaryHeap::new(), TrailSamples::default());
            }
        }
        let is_over = self.checks.is_empty() && ctx.liveness.has_exited();
        let keep =
            if is_over { Duration::ZERO } else { ctx.profile.timers.nak_generation_interval };
        self.repairs.expire(now, keep, &mut ctx.shared.quotas.remembered);
        self.events.publish(ctx);
        let oldest = self.oldest_unanswered();
        changed | self.receivers.watch_lag(ctx, oldest) | self.receivers.drop_idle(now, ctx.shared)
    }

    /// Settles or forgets the loss if its time has come, and says when to look at it again.
    fn check(
        &mut self,
        ctx: &mut SessionContext<'_>,
        key @ (sqn, address): LossKey,
    ) -> Option<Time> {
        let (now, model) = (ctx.now, self.model(address, ctx)?);
        let receiver = self.receivers.get_mut(address)?;
        let loss = receiver.losses.get(&sqn)?;
        let (first_nak, last_nak, was_pending) =
            (loss.first_nak.at, loss.last_nak.at, loss.is_pending());
        let quiet_from = last_nak + model.settle_time;
        if loss.unanswered_naks >= MANY_UNANSWERED_NAKS
            && quiet_from <= now
            && sqn >= ctx.sequence.trail()
            && self.repairs.get(sqn).is_none_or(|repair| loss.answer(repair, &model).is_none())
            && !ctx.shared.health.could_not_see(last_heard(ctx), &(last_nak..=now))
        {
            self.timers.stopped_asking(loss);
            receiver.estimates.gave_up_after(last_nak.since(first_nak));
        }
        if was_pending && let Some(until) = self.decide(ctx, key) {
            return Some(until);
        }
        let forget_at = match ctx.shared.quotas.remembered.is_full() {
            true => now,
            false => (first_nak + model.longest_generation).max(quiet_from),
        };
        if was_pending || now < forget_at {
            return Some(if quiet_from <= now { forget_at } else { forget_at.min(quiet_from) });
        }
        self.forget(ctx, key);
        None
    }

    fn forget(&mut self, ctx: &mut SessionContext<'_>, (sqn, address): LossKey) {
        let Some(receiver) = self.receivers.get_mut(address) else { return };
        ctx.shared.quotas.remembered.release(1);
        if receiver.losses.remove(&sqn).is_some_and(|it| matches!(it.stage, Stage::LeftByExit(_))) {
            self.repairs.close_loss(sqn);
        }
        if receiver.losses.is_empty() {
            receiver.losses = HashMap::default();
        }
        // Ignore a number above the lead, or every later NAK would be taken for a late one.
        if ctx.sequence.lead().is_some_and(|lead| sqn <= lead) {
            receiver.forgotten_through = receiver.forgotten_through.max(sqn);
        }
    }

    /// The capture has ended, so no NAK will take an answer back.
    pub fn finish(&mut self, ctx: &mut SessionContext<'_>) {
        self.at_end = true;
        let mut keys: Vec<_> = self.checks.iter().map(|&Reverse((_, key))| key).collect();
        keys.retain(|&key| self.loss(key).is_some_and(Loss::is_pending));
        keys.sort_unstable();
        for key in keys {
            self.check(ctx, key);
            if let Some(loss) = self.loss(key).filter(|loss| loss.is_pending())
                && let Some((repair, model)) = self.repairs.get(key.0).zip(self.model(key.1, ctx))
            {
                let traced = TracedLoss::new(key, loss, repair, model.shortest_round_trip);
                self.exit_records.extend(loss_record(ctx, &traced, LossOutcome::Pending));
            }
        }
        self.write_exit_records(ctx.shared);
        self.events.publish(ctx);
    }
}

fn last_heard(ctx: &SessionContext<'_>) -> Time {
    ctx.liveness.last_heard().unwrap_or_default()
}

/// Whether the sensor or the mirror was dropping packets, and so may have dropped the repair.
fn could_not_see(ctx: &SessionContext<'_>, facts: &LossFacts<'_>, model: &ReceiverModel) -> bool {
    let (from, to) = verdicts::span_to_watch(facts, model);
    let (health, around) = (&ctx.shared.health, from - model.settle_time..=to);
    let first_naks_due = ctx.now - (model.longest_round_trip + model.longest_initial_backoff * 2);
    health.could_not_see(last_heard(ctx), &(from..=to))
        || ctx.gaps.mirror_lost_in(&around, first_naks_due)
        // Mirror loss on other sessions casts doubt too, unless the receiver's NAKs prove the loss.
        || !facts.loss.proves_loss && health.mirror_lost_in(&around)
}
