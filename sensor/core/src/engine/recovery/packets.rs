//! What NAKs, retransmissions and NCFs show of each loss.

use std::net::SocketAddrV4;

use super::context::Stamp;
use super::receiver_model::{ESTIMATE_LIFETIME, ReceiverEstimates, ReceiverModel};
use super::receivers::ReceiverId;
use super::repairs::Answer;
use super::store::{LossId, RepairId};
use super::timer_estimates::TimerEstimates;
use super::{Recovery, SessionContext};
use crate::engine::Shared;
use crate::engine::containers::{PAGE_LEN, page_and_place};
use crate::observation::Observation;
use crate::report::{LossPeriod, NcfReason, ReceiverPeriod, Recent, RefusedRepeat};
use crate::time::{Nanos, Span};

/// A loss that is NAKed within this time is of current traffic, and not part of a backlog.
const MAX_FRESH_AGE: Nanos = Nanos::from_secs(2);

/// One NAK packet, while its list is read.
struct Nak {
    from: SocketAddrV4,
    receiver: ReceiverId,
    model: ReceiverModel,
    /// What it shows of its receiver's timers. Its entries share one timer, so each packet gives
    /// one sample.
    first_wait: Option<Nanos>,
    repeat_wait: Option<Nanos>,
    /// Its new losses of datagrams that passed the mirror.
    lost_after_mirror: u64,
    /// Its losses of a source that has exited. How long each waits depends on the rest of its run.
    unanswerable: Vec<LossId>,
}

impl Recovery {
    pub fn nak(
        &mut self,
        ctx: &mut SessionContext<'_>,
        period: &mut LossPeriod,
        from: SocketAddrV4,
        entries: u64,
        listed: impl Iterator<Item = u32>,
    ) {
        let now = ctx.now;
        self.window.add(now, Recent { naks: entries, ..Recent::default() });
        period.counts.naks += entries;
        self.last_nak_frame = ctx.frame;
        if std::mem::replace(&mut self.last_nak, now) + ESTIMATE_LIFETIME < now {
            self.timers = TimerEstimates::default();
        }
        let Some(id) = self.receivers.admit(ctx, from) else { return };
        let receiver = &mut self.receivers[id];
        receiver.naks.packets += 1;
        receiver.naks.sequence_numbers += entries;
        receiver.recent_naks.add(now, entries);
        receiver.report = None;
        if std::mem::replace(&mut receiver.last_nak, now) + ESTIMATE_LIFETIME < now {
            receiver.estimates = ReceiverEstimates::default();
        }
        let model = self.model(id);
        let (first_wait, repeat_wait, lost_after_mirror, unanswerable) = Default::default();
        let mut nak = Nak {
            from,
            receiver: id,
            model,
            first_wait,
            repeat_wait,
            lost_after_mirror,
            unanswerable,
        };
        let sequence = ctx.sequence;
        let mut listed = listed.map(|sqn| sequence.widen(sqn)).peekable();
        while let Some(first) = listed.next() {
            // A run is read page by page, so that the cache misses on its repairs overlap.
            let ((page, start), mut len) = (page_and_place(first), 1);
            while start + len < PAGE_LEN && listed.next_if_eq(&(first + len as u64)).is_some() {
                len += 1;
            }
            let (page, end) = (self.repairs.page(page), first + len as u64);
            let repairs = &page[start..start + len];
            repairs.iter().flatten().for_each(|&id| ctx.shared.losses.repairs.prefetch(id));
            for (sqn, &repair) in (first..).zip(repairs) {
                let ends_run = sqn + 1 == end && listed.peek() != Some(&end);
                self.nak_entry(ctx, period, &mut nak, (sqn, repair), ends_run);
            }
        }
        self.decide_unanswerable(ctx, &mut nak);
        self.end_nak(ctx.stamp(), period, &nak);
    }

    #[inline]
    fn decide_unanswerable(&mut self, ctx: &mut SessionContext<'_>, nak: &mut Nak) {
        for loss in nak.unanswerable.drain(..) {
            // A list may name a loss twice.
            if ctx.shared.losses.losses[loss].is_pending() {
                self.decide(ctx, loss, &self.model(nak.receiver));
            }
        }
    }

    #[inline]
    fn end_nak(&mut self, Stamp { at, frame }: Stamp, period: &mut LossPeriod, nak: &Nak) {
        if nak.lost_after_mirror > 0 {
            let new =
                ReceiverPeriod { lost: 0, first_nak_frame: frame, first_loss: at, last_loss: at };
            let part = period.receivers.entry(nak.from).or_insert_with(|| new.into());
            (part.lost, part.last_loss) = (part.lost + nak.lost_after_mirror, at);
        }
        let estimates = &mut self.receivers[nak.receiver].estimates;
        if let Some(wait) = nak.first_wait {
            estimates.first_nak(wait);
            if !nak.model.is_far {
                self.timers.first_nak(wait);
            }
        }
        if let Some(wait) = nak.repeat_wait {
            estimates.repeat(wait);
            self.timers.backoff(wait);
        }
    }

    #[inline(always)]
    fn nak_entry(
        &mut self,
        ctx: &mut SessionContext<'_>,
        period: &mut LossPeriod,
        nak: &mut Nak,
        (sqn, repair): (u64, Option<RepairId>),
        ends_run: bool,
    ) {
        let now = ctx.now;
        let loss_in = |repair| ctx.shared.losses.repairs[repair].loss_of(nak.receiver);
        let (id, repair) = match repair.and_then(loss_in).zip(repair) {
            Some(known) if self.repeat(ctx, period, nak, known) => known,
            Some(_) => return,
            None => {
                let receiver = &mut self.receivers[nak.receiver];
                if sqn <= receiver.forgotten_through {
                    return receiver.late_nak(None, now);
                } else if !ctx.shared.quotas.take_loss() {
                    return;
                }
                let repair = self.repairs.find_or_add(ctx, (sqn, repair), period);
                (self.new_loss(ctx, period, nak, repair, ends_run), repair)
            }
        };

        let Shared { losses, config, .. } = &mut *ctx.shared;
        let resent = losses.repairs[repair].resent.get();
        if let Some(answer) = losses.repairs[repair].nak(now, nak.from, &config.engine) {
            self.note_refusal(ctx, period, repair, answer);
        }
        if let Some(crossed) = resent.filter(|&at| at + nak.model.shortest_round_trip >= now) {
            return self.answer(ctx, id, crossed);
        }
        self.await_answer(&mut ctx.shared.losses, id);
        if ctx.liveness.has_exited() {
            nak.unanswerable.push(id);
            // They must not use up the room for pending losses.
            if nak.unanswerable.len() > ctx.shared.quotas.pending_losses.limit / 64 {
                self.decide_unanswerable(ctx, nak);
            }
        } else if sqn < ctx.sequence.trail() {
            self.decide(ctx, id, &self.model(nak.receiver));
        }
    }

    /// Takes a NAK for a known loss. Returns whether it is still pending.
    #[inline(always)]
    fn repeat(
        &mut self,
        ctx: &mut SessionContext<'_>,
        period: &mut LossPeriod,
        nak: &mut Nak,
        (id, repair): (LossId, RepairId),
    ) -> bool {
        let (stamp, store) = (ctx.stamp(), &mut ctx.shared.losses);
        let (loss, repair) = (&mut store.losses[id], Some(&store.repairs[repair]));
        let backoff = self.timers.repeated_nak(stamp.at, loss, repair, &nak.model);
        nak.repeat_wait = nak.repeat_wait.or(backoff);
        let misses = loss.misses;
        loss.nak_again(stamp, repair, &nak.model);
        let (receiver, missed) = (&mut self.receivers[nak.receiver], loss.misses - misses);
        receiver.estimates.miss_rate.add(stamp.at, missed, missed);
        receiver.estimates.asked_for(stamp.at.after(loss.first_nak.at));
        period.refused_repeats.repeats += u64::from(loss.missed_own_answer);
        if !loss.is_pending() {
            receiver.late_nak(Some(&mut loss.stage), stamp.at);
        }
        loss.is_pending()
    }

    #[inline(always)]
    fn new_loss(
        &mut self,
        ctx: &mut SessionContext<'_>,
        period: &mut LossPeriod,
        nak: &mut Nak,
        repair_id: RepairId,
        ends_run: bool,
    ) -> LossId {
        let (now, stamp, model) = (ctx.now, ctx.stamp(), &nak.model);
        self.events.new_loss(ctx, nak.from);
        let store = &mut ctx.shared.losses;
        let (id, repair) = (store.losses.add(), &mut store.repairs[repair_id]);
        let (sqn, passed_mirror) = (repair.sqn, repair.original.get().is_some());
        let is_shared = repair.add_loss((nak.receiver, id), *nak.from.ip());
        period.origins.shared += u64::from(is_shared && passed_mirror);
        nak.lost_after_mirror += u64::from(passed_mirror);

        let noticeable = ctx.sequence.noticeable(&ctx.shared.originals, sqn);
        if let Some(wait) = noticeable.map(|noticeable| now.after(noticeable)) {
            self.fresh_losses += u64::from(wait <= MAX_FRESH_AGE);
            // A receiver notices a run of losses only at its end.
            if ends_run {
                nak.first_wait = Some(nak.first_wait.map_or(wait, |other| other.min(wait)));
            }
        }
        let receiver = &mut self.receivers[nak.receiver];
        receiver.losses += 1;
        let loss = &mut store.losses[id];
        (loss.sqn, loss.receiver, loss.repair, loss.noticeable) =
            (sqn, nak.receiver, Some(repair_id), noticeable.into());
        (loss.first_nak, loss.last_nak, loss.naks) = (stamp, stamp, 1);
        loss.maybe_suppressed = self.last_ncf.is_some_and(|at| at + model.settle_time >= now);
        store.checks.add(now + model.settle_time.min(model.longest_generation), (ctx.slot, id));
        self.losses += 1;
        receiver.counts.lost += 1;
        receiver.estimates.miss_rate.add(now, 1, 0);
        let repairs = &ctx.shared.losses.repairs;
        receiver.run.extend(sqn, stamp, |sqn| {
            self.repairs.find(sqn).is_some_and(|id| repairs[id].resent.get().is_some())
        });
        receiver.add_to_run(now, sqn, &repairs[repair_id].topic_refs);
        self.count_in_minute(ctx, id, |sums| sums.lost += 1);
        id
    }

    pub fn retransmission(
        &mut self,
        ctx: &mut SessionContext<'_>,
        period: &mut LossPeriod,
        packet: &Observation<'_>,
    ) {
        let sqn = ctx.sequence.widen(packet.record.sqn);
        let Some((id, is_first)) = self.note_answer(ctx, period, sqn, None) else { return };
        let repair = &mut ctx.shared.losses.repairs[id];
        // Without the original, only this packet says which topics the datagram holds.
        let shows_topics = is_first && repair.original.get().is_none();
        if shows_topics {
            repair.topic_refs = ctx.topics.refs_in(packet);
        }
        while let Some(loss) = ctx.shared.losses.repairs[id].first_unanswered {
            self.answer(ctx, loss, ctx.now);
            if shows_topics {
                let store = &ctx.shared.losses;
                let receiver = &mut self.receivers[store.losses[loss].receiver];
                receiver.add_to_run(ctx.now, sqn, &store.repairs[id].topic_refs);
            }
        }
    }

    pub fn ncf(
        &mut self,
        ctx: &mut SessionContext<'_>,
        period: &mut LossPeriod,
        reason: NcfReason,
        entries: u64,
        listed: impl Iterator<Item = u32>,
    ) {
        self.window.add(ctx.now, Recent { ncfs: entries, ..Recent::default() });
        period.counts.ncfs += entries;
        self.last_ncf = Some(ctx.now);
        if matches!(reason, NcfReason::RxDelay | NcfReason::Shed) {
            Span::at(ctx.now).add_to(&mut period.rate_limit_times);
            if period.delayed + period.shed == 0 {
                period.rate_limit_frame = ctx.frame;
            }
            *if reason == NcfReason::Shed { &mut period.shed } else { &mut period.delayed } +=
                entries;
        }
        for sqn in listed {
            self.note_answer(ctx, period, ctx.sequence.widen(sqn), Some(reason));
        }
    }

    /// Returns the repair, and whether it had no retransmission before. None if there is no room.
    #[inline(always)]
    fn note_answer(
        &mut self,
        ctx: &mut SessionContext<'_>,
        period: &mut LossPeriod,
        sqn: u64,
        refusal: Option<NcfReason>,
    ) -> Option<(RepairId, bool)> {
        period.answers += 1;
        let (stamp, known) = (ctx.stamp(), self.repairs.find(sqn));
        if known.is_none() && ctx.shared.quotas.remembered.is_full() {
            return None;
        }
        let id = self.repairs.find_or_add(ctx, (sqn, known), period);
        let repair = &mut ctx.shared.losses.repairs[id];
        let asker = repair.take_asker(stamp.at, refusal, &ctx.shared.config.engine);
        let (answer, is_first) = (Answer { stamp, refusal, asker }, repair.resent.get().is_none());
        self.timers.answer(answer, repair);
        repair.answer(answer);
        if refusal.is_some() {
            self.note_refusal(ctx, period, id, answer);
        }
        Some((id, is_first))
    }

    /// An NCF is evidence only about the receiver whose NAK drew it.
    fn note_refusal(
        &mut self,
        ctx: &mut SessionContext<'_>,
        period: &mut LossPeriod,
        repair: RepairId,
        answer: Answer,
    ) -> Option<()> {
        let (refusal, receiver) = (answer.refusal?, self.receivers.find(answer.asker?)?);
        let store = &mut ctx.shared.losses;
        let repair = &store.repairs[repair];
        let loss = &mut store.losses[repair.loss_of(receiver)?];
        loss.was_refused = true;
        let resent = repair.resent.get().filter(|_| refusal == NcfReason::Ignored)?;
        // If the retransmission we saw is too old to explain the NCF, the mirror dropped a newer
        // one.
        loss.proves_loss |= resent + ctx.profile.timers.ignore_interval >= loss.last_nak.at;
        if std::mem::take(&mut loss.missed_own_answer) && resent < loss.last_nak.at {
            let repeats = &mut period.refused_repeats;
            repeats.refused += 1;
            Span::at(ctx.now).add_to(&mut repeats.refused_times);
            repeats.example.get_or_insert(RefusedRepeat {
                sqn: repair.sqn as u32,
                after: loss.last_nak.at.since(resent),
                nak_frame: loss.last_nak.frame,
                ncf_frame: answer.stamp.frame,
            });
        }
        Some(())
    }
}
