//! Decides when each loss is judged, gathers the facts for that, and forgets settled losses.

use super::loss::Stage;
use super::outcomes::loss_record;
use super::receiver_model::ReceiverModel;
use super::receivers::ReceiverId;
use super::store::LossId;
use super::traces::TracedLoss;
use super::trail_samples::TrailSamples;
use super::verdicts::{self, Decision, LossFacts, MANY_UNANSWERED_NAKS, Verdict};
use super::{Periods, Recovery, SessionContext};
use crate::report::LossOutcome;
use crate::time::Time;

impl Recovery {
    #[inline(always)]
    pub(super) fn model(&self, receiver: ReceiverId) -> ReceiverModel {
        let receiver = &self.receivers[receiver];
        receiver.estimates.model(&receiver.configured, self.timers.observed_suppress)
    }

    #[inline(always)]
    fn facts<'a>(
        &self,
        ctx: &'a SessionContext<'_>,
        id: LossId,
        model: &ReceiverModel,
    ) -> LossFacts<'a> {
        let loss = &ctx.shared.losses.losses[id];
        let repair = ctx.shared.losses.repair_of(loss);
        let (last_nak, source_heard) = (loss.last_nak.at, ctx.liveness.last_heard());
        // If the source was never heard, it may have answered unseen. So only a NAK after the exit
        // counts.
        let counts = |exit: Time| source_heard.is_some() || exit < last_nak;
        let answer = repair.and_then(|repair| loss.answer(repair, model));
        // A later NCF is for other receivers, and came when this one's NAK was already overdue.
        let due = answer.map_or(Time::NEVER, |at| at.max(last_nak) + model.longest_backoff);
        let with_ncfs = repair.filter(|repair| repair.refused.get().is_some());
        LossFacts {
            now: ctx.now,
            at_end: self.at_end,
            loss,
            first_nak: loss.first_nak.at,
            last_nak,
            answer,
            refused: with_ncfs.and_then(|repair| repair.refusals().rfind(|&at| at <= due)),
            last_ncf: self.last_ncf,
            left_window: self.trails.passed(loss.sqn, ctx.now, ctx.sequence.trail()),
            source_heard,
            source_exited: ctx.liveness.exited_by().is_some_and(counts),
        }
    }

    /// Judges the unanswered losses below `sqn`. Call when the trail passes them or the source
    /// exits. Each then settles, or turns out to be answered.
    pub fn decide_below(&mut self, ctx: &mut SessionContext<'_>, sqn: u64) {
        while let Some(oldest) = self.unanswered.lowest().filter(|&oldest| oldest < sqn) {
            self.unanswered.remove(oldest);
            let (repair, store) = (self.repairs.find(oldest), &ctx.shared.losses);
            let waiting = repair.into_iter().flat_map(|repair| store.unanswered(repair));
            self.decide_in_order(ctx, waiting.collect());
        }
    }

    pub(super) fn decide_in_order(&mut self, ctx: &mut SessionContext<'_>, mut ids: Vec<LossId>) {
        let losses = &ctx.shared.losses.losses;
        ids.sort_by_key(|&id| (losses[id].sqn, self.receivers[losses[id].receiver].address));
        for id in ids {
            self.decide(ctx, id, &self.model(ctx.shared.losses.losses[id].receiver));
        }
    }

    /// Settles a pending loss, or says when to look at it again.
    pub(super) fn decide(
        &mut self,
        ctx: &mut SessionContext<'_>,
        id: LossId,
        model: &ReceiverModel,
    ) -> Option<Time> {
        let facts = self.facts(ctx, id, model);
        let (answer, is_unanswered) = (facts.answer, facts.loss.stage == Stage::Unanswered);
        match verdicts::judge(&facts, model) {
            Decision::Wait(until) => {
                if let Some(at) = answer.filter(|_| is_unanswered) {
                    self.answer(ctx, id, at);
                }
                Some(until)
            }
            Decision::Settle(mut verdict) => {
                if let Verdict::Unrecovered { in_doubt, .. } = &mut verdict {
                    *in_doubt = *in_doubt || could_not_see(ctx, &facts, model);
                }
                self.settle(ctx, id, verdict, (answer, model));
                None
            }
        }
    }

    /// Call after the losses that are due have been checked. Returns whether the session's report
    /// has changed.
    pub fn sweep(&mut self, ctx: &mut SessionContext<'_>, periods: &mut Periods) -> bool {
        let now = ctx.now;
        self.count_recoveries(now, periods);
        let changed = self.window.slide(now, ctx.shared.config.engine.window);
        if self.losses > 0 && ctx.sequence.full_window().is_some() {
            self.trails.add(now, ctx.sequence.trail());
        }
        self.timers.sweep();
        self.events.publish(ctx);
        let oldest = self.oldest_unanswered();
        changed | self.receivers.watch_lag(ctx, oldest) | self.receivers.drop_idle(now, ctx.shared)
    }

    /// Settles or forgets a loss whose timer is due, or sets the timer again.
    pub fn check(&mut self, ctx: &mut SessionContext<'_>, id: LossId) {
        let (now, loss) = (ctx.now, &ctx.shared.losses.losses[id]);
        let (first_nak, last_nak, was_pending) =
            (loss.first_nak.at, loss.last_nak.at, loss.is_pending());
        let (waits_until, model) = self.judge(ctx, id);
        let quiet_from = last_nak + model.settle_time;
        let forget_at = match ctx.shared.quotas.remembered.is_full() {
            true => now,
            false => (first_nak + model.longest_generation).max(quiet_from),
        };
        if !was_pending && forget_at <= now {
            return self.forget(ctx, id);
        }
        let settled_until = if quiet_from <= now { forget_at } else { forget_at.min(quiet_from) };
        ctx.shared.losses.checks.add(waits_until.unwrap_or(settled_until), (ctx.slot, id));
    }

    /// Learns from a receiver that has stopped asking, and decides a pending loss. Returns until
    /// when the loss stays pending, and the model from before the lesson.
    #[inline(always)]
    fn judge(&mut self, ctx: &mut SessionContext<'_>, id: LossId) -> (Option<Time>, ReceiverModel) {
        let (now, store) = (ctx.now, &ctx.shared.losses);
        let loss = &store.losses[id];
        let (receiver, last_nak, is_pending) = (loss.receiver, loss.last_nak.at, loss.is_pending());
        let model = self.model(receiver);
        let is_answered = |repair| loss.answer(&store.repairs[repair], &model).is_some();
        if loss.unanswered_naks >= MANY_UNANSWERED_NAKS
            && last_nak + model.settle_time <= now
            && loss.sqn >= ctx.sequence.trail()
            && !loss.repair.is_some_and(is_answered)
            && !ctx.shared.health.could_not_see(last_heard(ctx), &(last_nak..=now))
        {
            self.timers.stopped_asking(loss);
            self.receivers[receiver].estimates.gave_up_after(last_nak.after(loss.first_nak.at));
            let learned = self.model(receiver);
            return (is_pending.then(|| self.decide(ctx, id, &learned)).flatten(), model);
        }
        (is_pending.then(|| self.decide(ctx, id, &model)).flatten(), model)
    }

    fn forget(&mut self, ctx: &mut SessionContext<'_>, id: LossId) {
        let store = &mut ctx.shared.losses;
        let loss = &store.losses[id];
        let (sqn, receiver) = (loss.sqn, &mut self.receivers[loss.receiver]);
        loss.repair.into_iter().for_each(|repair| store.repairs[repair].forget_loss(loss.receiver));
        store.losses.remove(id);
        receiver.losses -= 1;
        ctx.shared.quotas.remembered.release(1);
        // Ignore a number above the lead, or every later NAK would be taken for a late one.
        if ctx.sequence.lead().is_some_and(|lead| sqn <= lead) {
            receiver.forgotten_through = receiver.forgotten_through.max(sqn);
        }
        self.losses -= 1;
        if self.losses == 0 {
            self.trails = TrailSamples::default();
        }
    }

    /// Judges a pending loss at the end of the capture, when no NAK will take an answer back.
    pub fn check_at_end(&mut self, ctx: &mut SessionContext<'_>, id: LossId) {
        self.at_end = true;
        let (Some(_), model) = self.judge(ctx, id) else { return };
        self.record_stalls(ctx, id, Some(ctx.now), LossOutcome::Pending);
        let loss = &ctx.shared.losses.losses[id];
        if let Some(repair) = ctx.shared.losses.repair_of(loss) {
            let key = (loss.sqn, self.receivers[loss.receiver].address);
            let traced =
                TracedLoss::new(key, loss, (repair, &self.repairs), model.shortest_round_trip);
            self.exit_records.extend(loss_record(ctx, &traced, LossOutcome::Pending));
        }
    }

    /// Call after [`Self::check_at_end`] for each pending loss.
    pub fn finish(&mut self, ctx: &mut SessionContext<'_>, periods: &mut Periods) {
        self.count_recoveries(ctx.now, periods);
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
