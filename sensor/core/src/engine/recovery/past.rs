//! Records losses in their minutes, and the stalls that they cause.

use super::receiver_model::ReceiverModel;
use super::store::LossId;
use super::verdicts::Verdict;
use super::{Recovery, SessionContext};
use crate::engine::past_log::Parties;
use crate::past::{LossDetails, LossSums, Stall, StallCause};
use crate::report::{LossOutcome, LossReason};
use crate::time::{Nanos, Time};

/// In a longer run of losses, the first NAK stands for the time at which the receiver noticed it.
const MAX_RUN: u64 = 64;

impl Recovery {
    /// Changes the sums of the loss's minute, if the past is kept.
    #[inline(always)]
    pub(super) fn count_in_minute(
        &self,
        ctx: &mut SessionContext<'_>,
        id: LossId,
        change: impl FnOnce(&mut LossSums),
    ) {
        let clock = ctx.shared.clock();
        let Some(log) = &mut ctx.shared.past else { return };
        let loss = &ctx.shared.losses.losses[id];
        let receiver = &self.receivers[loss.receiver];
        let host = (*receiver.address.ip(), &receiver.names);
        let parties = Parties { source: (*ctx.name, ctx.names), host };
        log.count_loss(clock.wall(loss.first_nak.at), parties, change);
    }

    /// Records a stall for each of the datagram's topics, if the receiver waited long, until `end`.
    /// Without `end`, it takes back the stalls of an earlier verdict.
    #[inline]
    pub(super) fn record_stalls(
        &self,
        ctx: &mut SessionContext<'_>,
        id: LossId,
        end: Option<Time>,
        outcome: LossOutcome,
    ) -> Option<()> {
        let (clock, shared) = (ctx.shared.clock(), &mut *ctx.shared);
        let (log, loss) = (shared.past.as_mut()?, &shared.losses.losses[id]);
        let start = loss.noticeable.get().unwrap_or(loss.first_nak.at);
        let seconds = end.map(|end| end.since(start));
        seconds.is_none_or(|it| it > shared.config.engine.stall_threshold).then_some(())?;
        let repair = shared.losses.repair_of(loss).filter(|repair| !repair.has_no_message)?;
        let (reason, uncertain) = match outcome {
            LossOutcome::Unrecovered { reason, uncertain } => (Some(reason), uncertain),
            LossOutcome::Recovered | LossOutcome::Pending => (None, false),
        };
        let details = LossDetails {
            sqn: loss.sqn as u32,
            recovered: outcome == LossOutcome::Recovered,
            reason,
            uncertain,
            naks: loss.naks,
            met_ncf: loss.was_refused,
            passed_mirror: repair.original.get().is_some(),
            first_nak_frame: Some(loss.first_nak.frame).filter(|&frame| frame != 0),
        };
        let stall = Stall {
            seconds: seconds.unwrap_or_default(),
            receiver: Some(self.receivers[loss.receiver].address),
            loss: Some(details),
            ..Stall::new(*ctx.name, StallCause::Loss, clock.wall(start))
        };
        for topic in &repair.topic_refs {
            log.add_stall(stall.clone().of_topic(ctx.topics.id(topic.index)));
        }
        if repair.topic_refs.is_empty() {
            log.add_stall(stall);
        }
        Some(())
    }

    /// When the receiver stopped waiting. The verdict comes later than that.
    pub(super) fn end_of_wait(
        &self,
        ctx: &SessionContext<'_>,
        id: LossId,
        verdict: Verdict,
        model: &ReceiverModel,
    ) -> Time {
        let generation = match verdict {
            Verdict::Recovered { at, .. } => return at,
            _ if model.knows_generation => model.longest_generation,
            _ => model.configured_generation.max(model.shortest_generation),
        };
        // Its timer starts with the first packet that it gets after the run of losses.
        let (store, loss) = (&ctx.shared.losses, &ctx.shared.losses.losses[id]);
        let later = |step| {
            Some(
                &store.losses
                    [store.repairs[self.repairs.find(loss.sqn + step)?].loss_of(loss.receiver)?],
            )
        };
        let noticed = match (1..=MAX_RUN).map_while(later).last() {
            Some(last) if last.sqn == loss.sqn + MAX_RUN => None,
            last => last.unwrap_or(loss).noticeable.get(),
        };
        let gives_up = noticed.unwrap_or(Time::NEVER).min(loss.first_nak.at) + generation;
        // The sensor knows of an exit at once, but the receiver goes on asking.
        let is_exit =
            matches!(verdict, Verdict::Unrecovered { reason: LossReason::SourceExit, .. });
        if is_exit { gives_up } else { gives_up.min(ctx.now) }
    }
}

pub fn add_outcome(sums: &mut LossSums, outcome: LossOutcome, latency: Option<Nanos>) {
    match outcome {
        LossOutcome::Recovered => sums.recovered += 1,
        LossOutcome::Unrecovered { uncertain, .. } => {
            (sums.unrecovered, sums.uncertain) =
                (sums.unrecovered + 1, sums.uncertain + i64::from(uncertain));
        }
        LossOutcome::Pending => {}
    }
    latency.into_iter().for_each(|latency| sums.latency.record(latency));
}
