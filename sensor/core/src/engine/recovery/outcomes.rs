//! Counts each loss's outcome, and takes outcomes back when an exit proves false.

use std::net::SocketAddrV4;
use std::sync::Arc;

use foldhash::HashSet;

use super::loss::Stage;
use super::past::add_outcome;
use super::receiver::{ListedLoss, ReceiverState};
use super::receiver_model::ReceiverModel;
use super::store::LossId;
use super::traces::TracedLoss;
use super::verdicts::Verdict;
use super::{Periods, Recovery, SessionContext};
use crate::engine::Shared;
use crate::report::{Certainty, LossCause, LossOutcome, LossReason, LossRecord};
use crate::time::{Nanos, Time};

impl Recovery {
    /// Gives a pending loss its outcome. `answer` is the time of its retransmission.
    #[inline]
    pub(super) fn settle(
        &mut self,
        ctx: &mut SessionContext<'_>,
        id: LossId,
        verdict: Verdict,
        (answer, model): (Option<Time>, &ReceiverModel),
    ) -> Option<()> {
        let loss = &ctx.shared.losses.losses[id];
        let (receiver_id, repair) = (loss.receiver, ctx.shared.losses.repair_of(loss)?);
        let receiver = &mut self.receivers[receiver_id];
        let key = (loss.sqn, receiver.address);
        let mut traced = TracedLoss {
            answer,
            ..TracedLoss::new(key, loss, (repair, &self.repairs), model.shortest_round_trip)
        };
        let (stage, outcome) = match verdict {
            Verdict::Recovered { at, unproven } => {
                receiver.recovered(ctx.now, at, unproven);
                // An original's time is kept to the microsecond, so both ends are cut alike.
                let at = Time(at.0 / 1_000 * 1_000);
                traced.latency = loss.noticeable.get().map(|noticeable| at.after(noticeable));
                self.traces.recovered(ctx, &traced);
                (Stage::Settled { proven: !unproven }, LossOutcome::Recovered)
            }
            Verdict::Unrecovered { reason, cause, in_doubt } => {
                let stage =
                    count_unrecovered(receiver, ctx, &traced, (reason, cause, in_doubt), model);
                let uncertain = in_doubt && !repair.has_no_message;
                self.traces.unrecovered(ctx, &traced, (reason, uncertain));
                if !repair.has_no_message {
                    let topic = repair.topic_refs.first().map(|topic_ref| topic_ref.index);
                    self.events.unrecovered(ctx.now, key, (reason, uncertain), topic);
                }
                (stage, LossOutcome::Unrecovered { reason, uncertain })
            }
            Verdict::Unknown => {
                receiver.undecided += 1;
                (Stage::Settled { proven: false }, LossOutcome::Pending)
            }
        };
        let is_final = !matches!(stage, Stage::LeftByExit(_));
        if let Some(record) = loss_record(ctx, &traced, outcome) {
            let records = ctx.shared.loss_records.as_mut().filter(|_| is_final);
            records.unwrap_or(&mut self.exit_records).push(record);
        }
        let latency = traced.latency;
        if let Some(latency) = latency {
            self.receivers.record_latency(receiver_id, latency);
            self.count_latency(ctx, latency, ctx.shared.losses.losses[id].was_refused);
        }
        if ctx.shared.past.is_some() {
            let end = self.end_of_wait(ctx, id, verdict, model);
            self.count_in_minute(ctx, id, |sums| add_outcome(sums, outcome, latency));
            self.record_stalls(ctx, id, Some(end), outcome);
        }
        ctx.shared.quotas.pending_losses.release(1);
        ctx.shared.quotas.remembered.force_take();
        self.stop_waiting(ctx, id, stage);
        if is_final {
            ctx.shared.losses.losses[id].middle_naks = None;
        }
        Some(())
    }

    #[inline]
    fn count_latency(&mut self, ctx: &SessionContext<'_>, latency: Nanos, after_ncf: bool) {
        self.histogram.record(latency);
        if after_ncf {
            Arc::make_mut(&mut self.histogram_after_ncf).record(latency);
        }
        self.new_recoveries.recoveries += 1;
        self.new_recoveries.slow_recoveries +=
            u64::from(latency > ctx.shared.config.alerts.slow_recovery.into());
    }

    pub(super) fn count_recoveries(&mut self, now: Time, periods: &mut Periods) {
        if self.new_recoveries.recoveries > 0 {
            let counts = std::mem::take(&mut self.new_recoveries);
            self.window.add(now, counts);
            if let Some(period) = periods.latest() {
                period.counts.combine(counts, u64::saturating_add);
            }
        }
    }

    /// The source has sent again, so its exit was false. The losses that the exit left are judged
    /// again. Those that are already forgotten count as expired.
    pub fn take_back_exit(&mut self, ctx: &mut SessionContext<'_>) {
        let store = &ctx.shared.losses;
        let is_left = |id: &LossId| matches!(store.losses[*id].stage, Stage::LeftByExit(_));
        let reopened = Vec::from_iter(self.repairs.losses(store).filter(is_left));
        self.receivers
            .take_back_exit(&Vec::from_iter(reopened.iter().map(|&id| &store.losses[id])));
        let key = |&id| (store.losses[id].sqn, self.receivers[store.losses[id].receiver].address);
        let keys = HashSet::from_iter(reopened.iter().map(key));
        let is_reopened =
            |receiver: SocketAddrV4, sqn: u32| keys.contains(&(ctx.sequence.widen(sqn), receiver));
        self.traces.take_back_exit(is_reopened);
        self.exit_records.retain(|record| !is_reopened(record.receiver, record.sqn));
        for record in &mut self.exit_records {
            if let LossOutcome::Unrecovered { reason, .. } = &mut record.outcome {
                *reason = LossReason::NakExpired;
            }
        }
        self.write_exit_records(ctx.shared);
        self.events.take_back_exit();
        for &id in &reopened {
            let is_uncertain =
                ctx.shared.losses.losses[id].stage == Stage::LeftByExit(Certainty::Uncertain);
            self.count_in_minute(ctx, id, |sums| {
                (sums.unrecovered, sums.uncertain) =
                    (sums.unrecovered - 1, sums.uncertain - i64::from(is_uncertain));
            });
            self.record_stalls(ctx, id, None, LossOutcome::Pending);
            ctx.shared.quotas.remembered.release(1);
            ctx.shared.quotas.pending_losses.force_take();
            self.await_answer(&mut ctx.shared.losses, id);
        }
        self.decide_in_order(ctx, reopened);
    }

    pub(super) fn write_exit_records(&mut self, shared: &mut Shared) {
        let records = std::mem::take(&mut self.exit_records);
        if let Some(all) = &mut shared.loss_records {
            all.extend(records);
        }
    }
}

/// Counts and lists the loss at its receiver. Returns the loss's next stage.
fn count_unrecovered(
    receiver: &mut ReceiverState,
    ctx: &SessionContext<'_>,
    &TracedLoss { key: (sqn, _), loss, repair, .. }: &TracedLoss<'_>,
    (reason, cause, in_doubt): (LossReason, LossCause, bool),
    model: &ReceiverModel,
) -> Stage {
    let certainty = match (repair.has_no_message, in_doubt) {
        (true, _) => Certainty::NoMessage,
        (false, true) => Certainty::Uncertain,
        (false, false) => Certainty::Certain,
    };
    // UM reports a loss only when a later packet of the source arrives, or by its loss check timer.
    // With neither, the messages behind the loss are never delivered.
    let gives_up = loss.noticeable.get().unwrap_or(loss.first_nak.at) + model.longest_generation;
    let waits = ctx.liveness.last_heard() < Some(gives_up) && !receiver.profile.checks_for_loss();
    let is_exit = reason == LossReason::SourceExit;
    if is_exit && certainty == Certainty::Certain && waits {
        receiver.add_stranded(sqn, &repair.topic_refs);
    }
    let (first_nak, topic_refs) = (loss.first_nak, repair.topic_refs[..].into());
    let last_nak = loss.last_nak.at;
    let listed = ListedLoss { sqn, reason, cause, certainty, first_nak, last_nak, topic_refs };
    receiver.counts.unproven_unrecovered += u64::from(cause == LossCause::ProbablyMissedLast);
    receiver.add_unrecovered(ctx.now, listed, ctx.shared.config.limits.listed_losses);
    if is_exit { Stage::LeftByExit(certainty) } else { Stage::Settled { proven: false } }
}

/// None unless records are wanted.
#[inline]
pub fn loss_record(
    ctx: &SessionContext<'_>,
    traced: &TracedLoss<'_>,
    outcome: LossOutcome,
) -> Option<LossRecord> {
    let TracedLoss { key: (sqn, receiver), loss, repair, latency, round_trip, .. } = *traced;
    ctx.shared.loss_records.as_ref().map(|_| LossRecord {
        source: *ctx.name,
        receiver,
        sqn: sqn as u32,
        topics: ctx.topics.names_in(&repair.topic_refs),
        outcome,
        first_nak: ctx.shared.clock().wall(loss.first_nak.at),
        frame: Some(loss.first_nak.frame).filter(|&frame| frame != 0),
        naks: loss.naks,
        met_ncf: loss.was_refused,
        latency: latency.map(Into::into),
        round_trip: round_trip.into(),
    })
}
