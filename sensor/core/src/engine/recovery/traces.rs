//! Keeps every packet of a session's worst losses: the latest unrecovered and the slowest
//! recovered.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::context::Stamp;
use super::loss::Loss;
use super::repairs::{Repair, Repairs};
use super::{LossKey, SessionContext};
use crate::report::{LossReason, LossTrace, Step, StepKind};
use crate::time::{Nanos, Time};

const MAX_UNRECOVERED: usize = 20;
const MAX_SLOWEST: usize = 5;
/// With more sessions than this, each keeps only its slowest recovery.
const MANY_SESSIONS: usize = 1_000;
/// How far a trace looks for the packet that showed the gap.
const MAX_UNSEEN_RUN: u64 = 1_024;

/// A loss at the moment of its outcome.
#[derive(Clone, Copy)]
pub struct TracedLoss<'a> {
    pub key: LossKey,
    pub loss: &'a Loss,
    pub repair: &'a Repair,
    /// All of its session.
    pub repairs: &'a Repairs,
    pub answer: Option<Time>,
    pub latency: Option<Nanos>,
    pub round_trip: Nanos,
}

impl<'a> TracedLoss<'a> {
    pub fn new(
        key: LossKey,
        loss: &'a Loss,
        (repair, repairs): (&'a Repair, &'a Repairs),
        round_trip: Nanos,
    ) -> Self {
        Self { key, loss, repair, repairs, answer: None, latency: None, round_trip }
    }

    /// Whether the receiver also NAKed the original that could have shown it the gap.
    fn lost_next_packet(&self, ctx: &SessionContext<'_>) -> bool {
        let next = (1..=MAX_UNSEEN_RUN).map(|step| self.repairs.find(self.loss.sqn + step));
        let mut repairs = next.map_while(|id| Some(&ctx.shared.losses.repairs[id?]));
        repairs.find(|it| it.original.get().is_some()).is_some_and(|it| {
            it.original.get() == self.loss.noticeable.get()
                && it.loss_of(self.loss.receiver).is_some()
        })
    }
}

#[derive(Default)]
pub struct Traces {
    unrecovered: VecDeque<Arc<LossTrace>>,
    /// The slowest first.
    slowest: SmallVec<[Arc<LossTrace>; 1]>,
    /// The latency of the last of `slowest`. This copy saves most recoveries a cache miss.
    least_slow: Nanos,
}

impl Traces {
    #[inline]
    pub fn recovered(&mut self, ctx: &SessionContext<'_>, traced: &TracedLoss<'_>) {
        let max = if ctx.shared.plant.sessions > MANY_SESSIONS { 1 } else { MAX_SLOWEST };
        if traced.latency.is_some_and(|it| self.slowest.len() < max || it > self.least_slow) {
            self.add_slow(ctx, traced, max);
        }
    }

    fn add_slow(&mut self, ctx: &SessionContext<'_>, traced: &TracedLoss<'_>, max: usize) {
        let latency = traced.latency.map(Duration::from);
        let rank = self.slowest.partition_point(|trace| trace.recovery_seconds >= latency);
        if rank < max {
            self.slowest.truncate(max - 1);
            self.slowest.insert(rank, Arc::new(trace(ctx, traced)));
            let last = self.slowest.last().and_then(|trace| trace.recovery_seconds);
            self.least_slow = last.unwrap_or_default().into();
        }
    }

    pub fn unrecovered(
        &mut self,
        ctx: &SessionContext<'_>,
        traced: &TracedLoss<'_>,
        verdict: (LossReason, bool),
    ) {
        if self.unrecovered.len() == MAX_UNRECOVERED {
            self.unrecovered.pop_front();
        }
        let (reason, uncertain) = verdict;
        let trace = LossTrace { reason: Some(reason), uncertain, ..trace(ctx, traced) };
        self.unrecovered.push_back(Arc::new(trace));
    }

    /// After a false exit: drops the traces of reopened losses, and marks its other losses as
    /// expired.
    pub fn take_back_exit(&mut self, is_reopened: impl Fn(SocketAddrV4, u32) -> bool) {
        self.unrecovered.retain(|trace| !is_reopened(trace.receiver, trace.sqn));
        let left =
            self.unrecovered.iter_mut().filter(|it| it.reason == Some(LossReason::SourceExit));
        left.for_each(|trace| Arc::make_mut(trace).reason = Some(LossReason::NakExpired));
    }

    pub fn report(&self) -> Vec<Arc<LossTrace>> {
        self.unrecovered.iter().chain(&self.slowest).cloned().collect()
    }
}

fn trace(ctx: &SessionContext<'_>, traced: &TracedLoss<'_>) -> LossTrace {
    let TracedLoss { key: (sqn, receiver), loss, repair, answer, latency, round_trip, .. } =
        *traced;
    let step = |kind, stamp: Stamp, reason| Step {
        time: ctx.shared.clock().wall(stamp.at),
        kind,
        reason,
        frame: Some(stamp.frame).filter(|&frame| frame != 0),
        for_another_receiver: false,
        lost_too: kind == StepKind::GapShown && traced.lost_next_packet(ctx),
    };
    let before = [(StepKind::Original, repair.original), (StepKind::GapShown, loss.noticeable)];
    let before = before
        .into_iter()
        .filter_map(|(kind, at)| Some(step(kind, Stamp { at: at.get()?, frame: 0 }, None)));
    let naks = [&loss.first_nak]
        .into_iter()
        .chain(loss.middle_naks.iter().flat_map(|naks| naks.iter()))
        .chain((loss.naks > 1).then_some(&loss.last_nak));
    // Answers after the one that repaired this loss were for other receivers.
    let end = answer.map_or(Time::NEVER, |at| at.max(loss.last_nak.at));
    let own = repair.answers.iter().rfind(|it| it.asker == Some(receiver));
    let end = own.map_or(end, |it| it.stamp.at.max(end));
    let answers = repair.answers.iter().filter(|it| it.stamp.at <= end);
    let mut promised_to = repair.omitted.promised_to;
    let answers = answers.map(|answer| {
        let kind = if answer.refusal.is_some() { StepKind::Ncf } else { StepKind::Retransmission };
        let for_another_receiver =
            answer.is_for(&mut promised_to).is_some_and(|asker| asker != receiver);
        Step { for_another_receiver, ..step(kind, answer.stamp, answer.refusal) }
    });
    let mut steps: Vec<_> =
        before.chain(naks.map(|&nak| step(StepKind::Nak, nak, None))).chain(answers).collect();
    steps.sort_by_key(|step| step.time);
    LossTrace {
        sqn: sqn as u32,
        receiver,
        topics: ctx.topics.names_in(&repair.topic_refs),
        reason: None,
        uncertain: false,
        recovery_seconds: latency.map(Into::into),
        round_trip_seconds: Duration::from(round_trip).as_secs_f64(),
        nak_count: loss.naks,
        retransmissions_omitted: repair.omitted.retransmissions,
        ncfs_omitted: repair.omitted.ncfs,
        steps,
    }
}
