//! What NAKs, retransmissions and NCFs show of each loss.

use std::cmp::Reverse;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use super::habits::Habits;
use super::loss::{Loss, Stage};
use super::model::{Estimates, MEMORY, Model};
use super::repairs::Answer;
use super::{LossKey, Recovery, Scene};
use crate::observation::Observation;
use crate::report::{NcfReason, ReceiverPeriod, Recent, RefusedRepeat};
use crate::time::Time;

/// A loss that is NAKed within this time is of current traffic, and not part of a backlog.
const FRESH: Duration = Duration::from_secs(2);

/// What one NAK packet shows of its receiver's timers. Its entries share one timer, so each packet
/// gives one sample.
#[derive(Default)]
struct Waits {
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
        scene: &mut Scene<'_>,
        from: SocketAddrV4,
        entries: u64,
        listed: impl Iterator<Item = u32>,
    ) {
        let now = scene.now;
        self.count(now, Recent { naks: entries, ..Recent::default() });
        self.last_nak_frame = scene.frame;
        if std::mem::replace(&mut self.last_nak, now) + MEMORY < now {
            self.habits = Habits::default();
        }
        let Some(receiver) = self.roster.admit(scene, from) else { return };
        receiver.naks.packets += 1;
        receiver.naks.sequence_numbers += entries;
        receiver.recent_naks.add(now, entries);
        receiver.report = None;
        if std::mem::replace(&mut receiver.last_nak, now) + MEMORY < now {
            receiver.estimates = Estimates::default();
        }
        let Some(model) = self.model(from, scene) else { return };
        let (mut listed, mut waits) = (listed.peekable(), Waits::default());
        while let Some(sqn) = listed.next() {
            let ends_run = listed.peek() != Some(&sqn.wrapping_add(1));
            self.nak_entry(scene, (scene.stream.widen(sqn), from), ends_run, &model, &mut waits);
        }
        let Some(receiver) = self.roster.get_mut(from) else { return };
        if let Some(wait) = waits.first_nak {
            receiver.estimates.first_nak(wait);
            if !model.is_far {
                self.habits.first_nak(wait);
            }
        }
        if let Some(wait) = waits.repeat {
            receiver.estimates.repeat(wait);
            self.habits.backoff(wait);
        }
    }

    fn nak_entry(
        &mut self,
        scene: &mut Scene<'_>,
        key @ (sqn, from): LossKey,
        ends_run: bool,
        model: &Model,
        waits: &mut Waits,
    ) {
        let (now, crossing) = (scene.now, scene.shared.config.engine.crossing_window);
        let Some(receiver) = self.roster.get_mut(from) else { return };
        if let Some(loss) = receiver.losses.get_mut(&sqn) {
            let repair = self.repairs.get(sqn);
            let backoff = self.habits.repeated_nak(now, loss, repair, (crossing, model.is_far));
            waits.repeat = waits.repeat.or(backoff);
            let misses = loss.misses;
            loss.nak_again(scene.mark(), repair, model);
            let missed = loss.misses - misses;
            receiver.estimates.record.add(now, missed, missed);
            receiver.estimates.asked_for(now.since(loss.first_nak.at));
            self.periods.at(now).refused_repeats.repeats += u64::from(loss.missed_own_answer);
            if !loss.is_pending() {
                return receiver.late_nak(sqn, now);
            }
        } else if sqn <= receiver.forgotten_through {
            return receiver.late_nak(sqn, now);
        } else if scene.shared.room.take_loss() {
            let wait = self.new_loss(scene, key, model).map(|noticeable| now.since(noticeable));
            self.fresh_losses += u64::from(wait.is_some_and(|wait| wait <= FRESH));
            // A receiver notices a run of losses only at its end.
            if let Some(wait) = wait.filter(|_| ends_run) {
                waits.first_nak = Some(waits.first_nak.map_or(wait, |other| other.min(wait)));
            }
        } else {
            return;
        }

        let Some(repair) = self.repairs.get_mut(sqn) else { return };
        let crossed = repair.resent.filter(|&at| at + model.shortest_round_trip >= now);
        if let Some(answer) = repair.nak(now, from, &scene.shared.config.engine) {
            self.note_refusal(scene, sqn, answer);
        }
        if let Some(resent) = crossed {
            return self.answer(scene, key, resent);
        }
        let Some(receiver) = self.roster.get_mut(from) else { return };
        receiver.await_answer(sqn);
        self.unanswered.insert(key);
        if scene.liveness.has_exited() || sqn < scene.stream.trail() {
            self.decide(scene, key);
        }
    }

    /// Opens a loss. Returns the time when the receiver could first notice it.
    fn new_loss(
        &mut self,
        scene: &mut Scene<'_>,
        key @ (sqn, from): LossKey,
        model: &Model,
    ) -> Option<Time> {
        let (now, nak) = (scene.now, scene.mark());
        self.checks.push(Reverse((now + model.settle_time.min(model.longest_generation), key)));
        self.news.new_loss(scene, from);
        let repair = self.repairs.open_loss(scene, sqn, *from.ip(), &mut self.periods);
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
        let was_held = self.last_ncf.is_some_and(|at| at + model.settle_time >= now);
        let noticeable = scene.stream.noticeable(&scene.shared.history, sqn);
        let receiver = self.roster.get_mut(from)?;
        receiver.counts.lost += 1;
        receiver.estimates.record.add(now, 1, 0);
        receiver.losses.insert(sqn, Box::new(Loss::new(nak, noticeable, was_held)));
        receiver
            .run
            .extend(sqn, nak, |sqn| self.repairs.get(sqn).is_some_and(|it| it.resent.is_some()));
        receiver.add_to_run(now, sqn, &self.repairs.get(sqn)?.cargo);
        noticeable
    }

    pub fn retransmission(&mut self, scene: &mut Scene<'_>, packet: &Observation<'_>) {
        let sqn = scene.stream.widen(packet.record.sqn);
        let is_first = self.repairs.get(sqn).is_none_or(|repair| repair.resent.is_none());
        self.note_answer(scene, sqn, None);
        // Without the original, only this packet says which topics the datagram holds.
        let repair = self.repairs.get_mut(sqn).filter(|it| is_first && it.original.is_none());
        let learned = repair.map(|repair| {
            repair.cargo = scene.topics.pieces_in(packet);
            repair.cargo.clone()
        });
        let lowest = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
        while let Some(&key) = self.unanswered.range((sqn, lowest)..(sqn + 1, lowest)).next() {
            self.answer(scene, key, scene.now);
            if let Some((pieces, receiver)) = learned.as_ref().zip(self.roster.get_mut(key.1)) {
                receiver.add_to_run(scene.now, sqn, pieces);
            }
        }
    }

    pub(super) fn answer(&mut self, scene: &Scene<'_>, key @ (sqn, address): LossKey, at: Time) {
        self.unanswered.remove(&key);
        let Some(receiver) = self.roster.get_mut(address) else { return };
        receiver.stop_waiting(sqn, scene.stream);
        if let Some(loss) = receiver.losses.get_mut(&sqn) {
            loss.stage = Stage::Answered(at);
        }
    }

    pub fn ncf(
        &mut self,
        scene: &mut Scene<'_>,
        reason: NcfReason,
        entries: u64,
        listed: impl Iterator<Item = u32>,
    ) {
        self.count(scene.now, Recent { ncfs: entries, ..Recent::default() });
        self.last_ncf = Some(scene.now);
        let period = self.periods.at(scene.now);
        if matches!(reason, NcfReason::RxDelay | NcfReason::Shed) {
            if period.delayed + period.shed == 0 {
                period.rate_limit_frame = scene.frame;
            }
            *if reason == NcfReason::Shed { &mut period.shed } else { &mut period.delayed } +=
                entries;
        }
        for sqn in listed {
            self.note_answer(scene, scene.stream.widen(sqn), Some(reason));
        }
    }

    fn note_answer(&mut self, scene: &mut Scene<'_>, sqn: u64, refusal: Option<NcfReason>) {
        self.periods.at(scene.now).answers += 1;
        let Some(repair) = self.repairs.touch(scene, sqn, &mut self.periods) else { return };
        let asker = repair.take_asker(scene.now, refusal, &scene.shared.config.engine);
        let answer = Answer { mark: scene.mark(), refusal, asker };
        self.habits.answer(answer, repair);
        repair.answer(answer);
        self.note_refusal(scene, sqn, answer);
    }

    /// An NCF is evidence only about the receiver whose NAK drew it.
    fn note_refusal(&mut self, scene: &Scene<'_>, sqn: u64, answer: Answer) -> Option<()> {
        let refusal = answer.refusal?;
        let loss = self.roster.get_mut(answer.asker?)?.losses.get_mut(&sqn)?;
        loss.was_refused = true;
        let resent = self.repairs.get(sqn)?.resent.filter(|_| refusal == NcfReason::Ignored)?;
        // If the retransmission we saw is too old to explain the NCF, the mirror dropped a newer
        // one.
        loss.went_without |= resent + scene.profile.timers.ignore_interval >= loss.last_nak.at;
        if std::mem::take(&mut loss.missed_own_answer) && resent < loss.last_nak.at {
            let repeats = &mut self.periods.at(scene.now).refused_repeats;
            repeats.refused += 1;
            repeats.example.get_or_insert(RefusedRepeat {
                sqn: sqn as u32,
                after: loss.last_nak.at.since(resent),
                nak_frame: loss.last_nak.frame,
                ncf_frame: answer.mark.frame,
            });
        }
        Some(())
    }
}
