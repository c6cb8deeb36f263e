//! What NAKs, retransmissions and NCFs show of each loss.

use std::cmp::Reverse;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use super::loss::{Loss, Stage};
use super::receiver_model::{ESTIMATE_LIFETIME, ReceiverEstimates, ReceiverModel};
use super::repairs::Answer;
use super::timer_estimates::TimerEstimates;
use super::{LossKey, Recovery, SessionContext};
use crate::observation::Observation;
use crate::report::{NcfReason, ReceiverPeriod, Recent, RefusedRepeat};
use crate::time::{Span, Time};

/// A loss that is NAKed within this time is of current traffic, and not part of a backlog.
const MAX_FRESH_AGE: Duration = Duration::from_secs(2);

/// What one NAK packet shows of its receiver's timers. Its entries share one timer, so each packet
/// gives one sample.
#[derive(Default)]
struct NakWaits {
    first_nak: Option<Duration>,
    repeat: Option<Duration>,
}

impl Recovery {
    /// Adds to the sliding window and to the period.
    fn count(&mut self, now: Time, counts: Recent) {
        self.window.add(now, counts);
        self.periods.at(now).counts.combine(counts, u64::saturating_add);
    }

    pub fn nak(
        &mut self,
        ctx: &mut SessionContext<'_>,
        from: SocketAddrV4,
        entries: u64,
        listed: impl Iterator<Item = u32>,
    ) {
        let now = ctx.now;
        self.count(now, Recent { naks: entries, ..Recent::default() });
        self.last_nak_frame = ctx.frame;
        if std::mem::replace(&mut self.last_nak, now) + ESTIMATE_LIFETIME < now {
            self.timers = TimerEstimates::default();
        }
        let Some(receiver) = self.receivers.admit(ctx, from) else { return };
        receiver.naks.packets += 1;
        receiver.naks.sequence_numbers += entries;
        receiver.recent_naks.add(now, entries);
        receiver.report = None;
        if std::mem::replace(&mut receiver.last_nak, now) + ESTIMATE_LIFETIME < now {
            receiver.estimates = ReceiverEstimates::default();
        }
        let Some(model) = self.model(from, ctx) else { return };
        let (mut listed, mut waits) = (listed.peekable(), NakWaits::default());
        while let Some(sqn) = listed.next() {
            let ends_run = listed.peek() != Some(&sqn.wrapping_add(1));
            self.nak_entry(ctx, (ctx.sequence.widen(sqn), from), ends_run, &model, &mut waits);
        }
        let Some(receiver) = self.receivers.get_mut(from) else { return };
        if let Some(wait) = waits.first_nak {
            receiver.estimates.first_nak(wait);
            if !model.is_far {
                self.timers.first_nak(wait);
            }
        }
        if let Some(wait) = waits.repeat {
            receiver.estimates.repeat(wait);
            self.timers.backoff(wait);
        }
    }

    fn nak_entry(
        &mut self,
        ctx: &mut SessionContext<'_>,
        key @ (sqn, from): LossKey,
        ends_run: bool,
        model: &ReceiverModel,
        waits: &mut NakWaits,
    ) {
        let (now, crossing) = (ctx.now, ctx.shared.config.engine.crossing_window);
        let Some(receiver) = self.receivers.get_mut(from) else { return };
        if let Some(loss) = receiver.losses.get_mut(&sqn) {
            let repair = self.repairs.get(sqn);
            let backoff = self.timers.repeated_nak(now, loss, repair, (crossing, model.is_far));
            waits.repeat = waits.repeat.or(backoff);
            let misses = loss.misses;
            loss.nak_again(ctx.stamp(), repair, model);
            let missed = loss.misses - misses;
            receiver.estimates.miss_rate.add(now, missed, missed);
            receiver.estimates.asked_for(now.since(loss.first_nak.at));
            self.periods.at(now).refused_repeats.repeats += u64::from(loss.missed_own_answer);
            if !loss.is_pending() {
                return receiver.late_nak(sqn, now);
            }
        } else if sqn <= receiver.forgotten_through {
            return receiver.late_nak(sqn, now);
        } else if ctx.shared.quotas.take_loss() {
            let wait = self.new_loss(ctx, key, model).map(|noticeable| now.since(noticeable));
            self.fresh_losses += u64::from(wait.is_some_and(|wait| wait <= MAX_FRESH_AGE));
            // A receiver notices a run of losses only at its end.
            if let Some(wait) = wait.filter(|_| ends_run) {
                waits.first_nak = Some(waits.first_nak.map_or(wait, |other| other.min(wait)));
            }
        } else {
            return;
        }

        let Some(repair) = self.repairs.get_mut(sqn) else { return };
        let crossed = repair.resent.filter(|&at| at + model.shortest_round_trip >= now);
        if let Some(answer) = repair.nak(now, from, &ctx.shared.config.engine) {
            self.note_refusal(ctx, sqn, answer);
        }
        if let Some(resent) = crossed {
            return self.answer(ctx, key, resent);
        }
        let Some(receiver) = self.receivers.get_mut(from) else { return };
        receiver.await_answer(sqn);
        self.unanswered.insert(key);
        if ctx.liveness.has_exited() || sqn < ctx.sequence.trail() {
            self.decide(ctx, key);
        }
    }

    /// Opens a loss. Returns the time when the receiver could first notice it.
    fn new_loss(
        &mut self,
        ctx: &mut SessionContext<'_>,
        key @ (sqn, from): LossKey,
        model: &ReceiverModel,
    ) -> Option<Time> {
        let (now, nak) = (ctx.now, ctx.stamp());
        self.checks.push(Reverse((now + model.settle_time.min(model.longest_generation), key)));
        self.events.new_loss(ctx, from);
        let repair = self.repairs.open_loss(ctx, sqn, *from.ip(), &mut self.periods);
        if repair.original.is_some() {
            let new = || ReceiverPeriod {
                lost: 0,
                first_nak_frame: nak.frame,
                first_loss: now,
                last_loss: now,
            };
            let part = self.periods.at(now).receivers.entry(from).or_insert_with(|| new().into());
            (part.lost, part.last_loss) = (part.lost + 1, now);
        }
        let maybe_suppressed = self.last_ncf.is_some_and(|at| at + model.settle_time >= now);
        let noticeable = ctx.sequence.noticeable(&ctx.shared.originals, sqn);
        let receiver = self.receivers.get_mut(from)?;
        receiver.counts.lost += 1;
        receiver.estimates.miss_rate.add(now, 1, 0);
        receiver.losses.insert(sqn, Box::new(Loss::new(nak, noticeable, maybe_suppressed)));
        receiver
            .run
            .extend(sqn, nak, |sqn| self.repairs.get(sqn).is_some_and(|it| it.resent.is_some()));
        receiver.add_to_run(now, sqn, &self.repairs.get(sqn)?.topic_refs);
        noticeable
    }

    pub fn retransmission(&mut self, ctx: &mut SessionContext<'_>, packet: &Observation<'_>) {
        let sqn = ctx.sequence.widen(packet.record.sqn);
        let is_first = self.repairs.get(sqn).is_none_or(|repair| repair.resent.is_none());
        self.note_answer(ctx, sqn, None);
        // Without the original, only this packet says which topics the datagram holds.
        let repair = self.repairs.get_mut(sqn).filter(|it| is_first && it.original.is_none());
        let learned = repair.map(|repair| {
            repair.topic_refs = ctx.topics.refs_in(packet);
            repair.topic_refs.clone()
        });
        let lowest = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
        while let Some(&key) = self.unanswered.range((sqn, lowest)..(sqn + 1, lowest)).next() {
            self.answer(ctx, key, ctx.now);
            if let Some((refs, receiver)) = learned.as_ref().zip(self.receivers.get_mut(key.1)) {
                receiver.add_to_run(ctx.now, sqn, refs);
            }
        }
    }

    pub(super) fn answer(
        &mut self,
        ctx: &SessionContext<'_>,
        key @ (sqn, address): LossKey,
        at: Time,
    ) {
        self.unanswered.remove(&key);
        let Some(receiver) = self.receivers.get_mut(address) else { return };
        receiver.stop_waiting(sqn, ctx.sequence);
        if let Some(loss) = receiver.losses.get_mut(&sqn) {
            loss.stage = Stage::Answered(at);
        }
    }

    pub fn ncf(
        &mut self,
        ctx: &mut SessionContext<'_>,
        reason: NcfReason,
        entries: u64,
        listed: impl Iterator<Item = u32>,
    ) {
        self.count(ctx.now, Recent { ncfs: entries, ..Recent::default() });
        self.last_ncf = Some(ctx.now);
        let period = self.periods.at(ctx.now);
        if matches!(reason, NcfReason::RxDelay | NcfReason::Shed) {
            Span::at(ctx.now).add_to(&mut period.rate_limit_times);
            if period.delayed + period.shed == 0 {
                period.rate_limit_frame = ctx.frame;
            }
            *if reason == NcfReason::Shed { &mut period.shed } else { &mut period.delayed } +=
                entries;
        }
        for sqn in listed {
            self.note_answer(ctx, ctx.sequence.widen(sqn), Some(reason));
        }
    }

    fn note_answer(&mut self, ctx: &mut SessionContext<'_>, sqn: u64, refusal: Option<NcfReason>) {
        self.periods.at(ctx.now).answers += 1;
        let Some(repair) = self.repairs.get_if_room(ctx, sqn, &mut self.periods) else { return };
        let asker = repair.take_asker(ctx.now, refusal, &ctx.shared.config.engine);
        let answer = Answer { stamp: ctx.stamp(), refusal, asker };
        self.timers.answer(answer, repair);
        repair.answer(answer);
        self.note_refusal(ctx, sqn, answer);
    }

    /// An NCF is evidence only about the receiver whose NAK drew it.
    fn note_refusal(&mut self, ctx: &SessionContext<'_>, sqn: u64, answer: Answer) -> Option<()> {
        let refusal = answer.refusal?;
        let loss = self.receivers.get_mut(answer.asker?)?.losses.get_mut(&sqn)?;
        loss.was_refused = true;
        let resent = self.repairs.get(sqn)?.resent.filter(|_| refusal == NcfReason::Ignored)?;
        // If the retransmission we saw is too old to explain the NCF, the mirror dropped a newer
        // one.
        loss.proves_loss |= resent + ctx.profile.timers.ignore_interval >= loss.last_nak.at;
        if std::mem::take(&mut loss.missed_own_answer) && resent < loss.last_nak.at {
            let repeats = &mut self.periods.at(ctx.now).refused_repeats;
            repeats.refused += 1;
            Span::at(ctx.now).add_to(&mut repeats.refused_times);
            repeats.example.get_or_insert(RefusedRepeat {
                sqn: sqn as u32,
                after: loss.last_nak.at.since(resent),
                nak_frame: loss.last_nak.frame,
                ncf_frame: answer.stamp.frame,
            });
        }
        Some(())
    }
}
