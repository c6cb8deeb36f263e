//! Puts each loss before the rules when its time has come, and counts the outcome.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::loss::{Loss, Stage};
use super::model::Model;
use super::receiver::Unrecovered;
use super::rules::{self, Decision, Facts, NAKS_IN_VAIN, Verdict};
use super::traces::Traced;
use super::trails::Trails;
use super::{LossKey, Recovery, Scene};
use crate::engine::Shared;
use crate::report::{Certainty, LossCause, LossOutcome, LossReason, LossRecord, Recent};
use crate::time::Time;

impl Recovery {
    pub(super) fn model(&self, address: SocketAddrV4, scene: &Scene<'_>) -> Option<Model> {
        let receiver = self.roster.get(address)?;
        let suppress = self.suppress(&receiver.profile);
        Some(receiver.estimates.model(&receiver.profile, suppress, &scene.shared.config.engine))
    }

    fn loss(&self, (sqn, address): LossKey) -> Option<&Loss> {
        self.roster.get(address)?.losses.get(&sqn).map(AsRef::as_ref)
    }

    fn facts(&self, scene: &Scene<'_>, key @ (sqn, _): LossKey, model: &Model) -> Option<Facts> {
        let (loss, repair) = (self.loss(key)?, self.repairs.get(sqn));
        let (last_nak, source_heard) = (loss.last_nak.at, scene.liveness.last_heard());
        // Where the source cannot be heard, neither could its answers before it exited.
        let counts = |exit: Time| source_heard.is_some() || exit < last_nak;
        let answer = repair.and_then(|repair| loss.answer(repair, model));
        // A later NCF is for other receivers, and came when this one's NAK was already overdue.
        let due = answer.map_or(Time::NEVER, |at| at.max(last_nak) + model.longest_backoff);
        Some(Facts {
            now: scene.now,
            at_end: self.at_end,
            noticeable: loss.noticeable,
            first_nak: loss.first_nak.at,
            last_nak,
            answer,
            refused: repair.and_then(|repair| repair.refusals().rfind(|&at| at <= due)),
            last_ncf: self.last_ncf,
            misses: loss.misses,
            last_missed: loss.last_missed,
            was_held: loss.was_held,
            heard_ncf: loss.heard_ncf,
            naks_in_vain: loss.naks_in_vain,
            went_without: loss.went_without,
            left_window: self.trails.passed(sqn, scene.now, scene.stream.trail()),
            source_heard,
            source_exited: scene.liveness.exited_by().is_some_and(counts),
        })
    }

    /// The window has passed the unanswered losses below `sqn`, or the source has exited.
    pub fn decide_below(&mut self, scene: &mut Scene<'_>, sqn: u64) {
        while let Some(&key) = self.unanswered.first().filter(|(oldest, _)| *oldest < sqn) {
            self.unanswered.remove(&key);
            self.decide(scene, key);
        }
    }

    /// Settles a pending loss, or says when to look at it again.
    pub(super) fn decide(&mut self, scene: &mut Scene<'_>, key: LossKey) -> Option<Time> {
        let model = self.model(key.1, scene)?;
        let facts = self.facts(scene, key, &model)?;
        match rules::judge(&facts, &model) {
            Decision::Wait(until) => {
                if let Some(at) = facts
                    .answer
                    .filter(|_| self.loss(key).is_some_and(|it| it.stage == Stage::Unanswered))
                {
                    self.answer(scene, key, at);
                }
                return Some(until);
            }
            Decision::Settle(verdict) => self.settle(scene, key, verdict, (&facts, &model)),
        };
        None
    }

    fn settle(
        &mut self,
        scene: &mut Scene<'_>,
        key @ (sqn, address): LossKey,
        verdict: Verdict,
        (facts, model): (&Facts, &Model),
    ) -> Option<()> {
        self.unanswered.remove(&key);
        let (receiver, repair) = (self.roster.get_mut(address)?, self.repairs.get(sqn)?);
        receiver.stop_waiting(sqn, scene.stream);
        let open = receiver.losses.get_mut(&sqn)?;
        let loss = Loss { middle_naks: std::mem::take(&mut open.middle_naks), ..**open };
        let mut traced = Traced {
            key,
            loss: &loss,
            repair,
            answer: facts.answer,
            latency: None,
            round_trip: model.shortest_round_trip,
        };
        let (stage, outcome) = match verdict {
            Verdict::Recovered { at, unproven } => {
                receiver.recovered(scene.now, at, unproven);
                traced.latency = loss.noticeable.map(|noticeable| at.since(noticeable));
                if let Some(latency) = traced.latency {
                    self.roster.record_latency(address, latency);
                    self.histogram.record(latency);
                    if loss.was_refused {
                        Arc::make_mut(&mut self.histogram_after_ncf).record(latency);
                    }
                    self.traces.recovered(scene, &traced, latency);
                    let slow_recoveries =
                        u64::from(latency > scene.shared.config.alerts.slow_recovery);
                    let counts = Recent { recoveries: 1, slow_recoveries, ..Recent::default() };
                    self.window.add(scene.now, counts);
                    self.periods
                        .latest()
                        .into_iter()
                        .for_each(|it| it.counts.combine(counts, u64::saturating_add));
                }
                (Stage::Settled { proven: !unproven }, LossOutcome::Recovered)
            }
            Verdict::Unrecovered { reason, cause, in_doubt } => {
                let certainty = if repair.has_no_message {
                    Certainty::NoMessage
                } else if in_doubt || could_not_see(scene, facts, model) {
                    Certainty::Uncertain
                } else {
                    Certainty::Certain
                };
                // A receiver that has given up learns so from the source's next packet. With none, it waits.
                let gives_up =
                    loss.noticeable.unwrap_or(facts.first_nak) + model.longest_generation;
                let is_exit = reason == LossReason::SourceExit;
                let waits =
                    facts.source_heard < Some(gives_up) && !receiver.profile.checks_for_loss();
                if is_exit && certainty == Certainty::Certain && waits {
                    receiver.strand(sqn, &repair.cargo);
                }
                let (first_nak, cargo) = (loss.first_nak, repair.cargo[..].into());
                let listed = Unrecovered { sqn, reason, cause, certainty, first_nak, cargo };
                receiver.counts.unproven_unrecovered +=
                    u64::from(cause == LossCause::ProbablyMissedLast);
                receiver.give_up(scene.now, listed, scene.shared.config.limits.listed_losses);
                let uncertain = certainty == Certainty::Uncertain;
                self.traces.unrecovered(scene, &traced, (reason, uncertain));
                if certainty != Certainty::NoMessage {
                    let topic = repair.cargo.first().map(|piece| piece.index);
                    self.news.unrecovered(scene.now, key, (reason, uncertain), topic);
                }
                let stage = if is_exit {
                    Stage::LeftByExit(certainty)
                } else {
                    Stage::Settled { proven: false }
                };
                (stage, LossOutcome::Unrecovered { reason, uncertain })
            }
            Verdict::Unknown => (Stage::Settled { proven: false }, LossOutcome::Pending),
        };
        let is_final = !matches!(stage, Stage::LeftByExit(_));
        if let Some(record) = record(scene, &traced, outcome) {
            let records = scene.shared.loss_records.as_mut().filter(|_| is_final);
            records.unwrap_or(&mut self.exit_records).push(record);
        }
        scene.shared.room.pending_losses.release(1);
        scene.shared.room.memories.force();
        let settled = self.roster.get_mut(address)?.losses.get_mut(&sqn)?;
        settled.stage = stage;
        match is_final {
            true => self.repairs.close_loss(sqn),
            false => settled.middle_naks = loss.middle_naks,
        }
        Some(())
    }

    /// The source is heard again after its exit. Each loss that the exit left is judged anew. One
    /// that is no longer remembered had run out of time.
    pub fn take_back_exit(&mut self, scene: &mut Scene<'_>) {
        let mut reopened = self.roster.take_back_exit();
        reopened.sort_unstable();
        let is_reopened = |receiver: SocketAddrV4, sqn: u32| {
            reopened.binary_search(&(scene.stream.widen(sqn), receiver)).is_ok()
        };
        self.traces.take_back_exit(is_reopened);
        self.exit_records.retain(|record| !is_reopened(record.receiver, record.sqn));
        for record in &mut self.exit_records {
            if let LossOutcome::Unrecovered { reason, .. } = &mut record.outcome {
                *reason = LossReason::NakExpired;
            }
        }
        self.write_exit_records(scene.shared);
        self.news.take_back_exit();
        for key in reopened {
            scene.shared.room.memories.release(1);
            scene.shared.room.pending_losses.force();
            self.unanswered.insert(key);
            self.decide(scene, key);
        }
    }

    pub(super) fn write_exit_records(&mut self, shared: &mut Shared) {
        let records = std::mem::take(&mut self.exit_records);
        shared
            .loss_records
            .as_mut()
            .into_iter()
            .zip([records])
            .for_each(|(all, more)| all.extend(more));
    }

    /// Whether anything has changed.
    pub fn sweep(&mut self, scene: &mut Scene<'_>) -> bool {
        let now = scene.now;
        let mut changed = self.window.slide(now, scene.shared.config.engine.window);
        changed |= self.periods.drop_older(now - scene.shared.config.engine.receiver_retention);
        if !self.checks.is_empty() && scene.stream.full_window().is_some() {
            self.trails.add(now, scene.stream.trail());
        }
        while let Some(&Reverse((_, key))) =
            self.checks.peek().filter(|Reverse((due, _))| *due <= now)
        {
            self.checks.pop();
            changed = true;
            if let Some(again) = self.check(scene, key) {
                self.checks.push(Reverse((again.max(now + Duration::from_nanos(1)), key)));
            } else if self.checks.is_empty() {
                (self.checks, self.trails) = (BinaryHeap::new(), Trails::default());
            }
        }
        let is_over = self.checks.is_empty() && scene.liveness.has_exited();
        let keep =
            if is_over { Duration::ZERO } else { scene.profile.timers.nak_generation_interval };
        self.repairs.expire(now, keep, &mut scene.shared.room.memories);
        self.news.publish(scene);
        let oldest = self.oldest_unanswered();
        changed | self.roster.watch_lag(scene, oldest) | self.roster.drop_idle(now, scene.shared)
    }

    /// Settles or forgets the loss if its time has come, and says when to look at it again.
    fn check(&mut self, scene: &mut Scene<'_>, key @ (sqn, address): LossKey) -> Option<Time> {
        let (now, model) = (scene.now, self.model(address, scene)?);
        let receiver = self.roster.get_mut(address)?;
        let loss = receiver.losses.get(&sqn)?;
        let (first_nak, last_nak, was_pending) =
            (loss.first_nak.at, loss.last_nak.at, loss.is_pending());
        let quiet_from = last_nak + model.settle_time;
        if loss.naks_in_vain >= NAKS_IN_VAIN
            && quiet_from <= now
            && sqn >= scene.stream.trail()
            && self.repairs.get(sqn).is_none_or(|repair| loss.answer(repair, &model).is_none())
            && !scene.shared.sight.could_not_see(&(last_nak..=now))
        {
            self.habits.stopped_asking(loss);
            receiver.estimates.gave_up_after(last_nak.since(first_nak));
        }
        if was_pending && let Some(until) = self.decide(scene, key) {
            return Some(until);
        }
        let forget_at = match scene.shared.room.memories.is_full() {
            true => now,
            false => (first_nak + model.longest_generation).max(quiet_from),
        };
        if was_pending || now < forget_at {
            return Some(if quiet_from <= now { forget_at } else { forget_at.min(quiet_from) });
        }
        self.forget(scene, key);
        None
    }

    fn forget(&mut self, scene: &mut Scene<'_>, (sqn, address): LossKey) {
        let Some(receiver) = self.roster.get_mut(address) else { return };
        scene.shared.room.memories.release(1);
        if receiver.losses.remove(&sqn).is_some_and(|it| matches!(it.stage, Stage::LeftByExit(_))) {
            self.repairs.close_loss(sqn);
        }
        if receiver.losses.is_empty() {
            receiver.losses = HashMap::default();
        }
        // A NAK for something never sent must not make every later one look late.
        if scene.stream.lead().is_some_and(|lead| sqn <= lead) {
            receiver.forgotten_through = receiver.forgotten_through.max(sqn);
        }
    }

    /// The capture has ended, so no NAK will take an answer back.
    pub fn finish(&mut self, scene: &mut Scene<'_>) {
        self.at_end = true;
        let mut keys: Vec<_> = self.checks.iter().map(|&Reverse((_, key))| key).collect();
        keys.retain(|&key| self.loss(key).is_some_and(Loss::is_pending));
        keys.sort_unstable();
        for key in keys {
            self.check(scene, key);
            let pending = self.loss(key).filter(|loss| loss.is_pending());
            let Some(((loss, repair), model)) =
                pending.zip(self.repairs.get(key.0)).zip(self.model(key.1, scene))
            else {
                continue;
            };
            let traced = Traced {
                key,
                loss,
                repair,
                answer: None,
                latency: None,
                round_trip: model.shortest_round_trip,
            };
            self.exit_records.extend(record(scene, &traced, LossOutcome::Pending));
        }
        self.write_exit_records(scene.shared);
        self.news.publish(scene);
    }
}

/// Whether the sensor or the mirror was dropping packets, and so may have dropped the repair.
fn could_not_see(scene: &Scene<'_>, facts: &Facts, model: &Model) -> bool {
    let (from, to) = rules::span_in_question(facts, model);
    let (sight, around) = (&scene.shared.sight, from - model.settle_time..=to);
    let first_naks_due = scene.now - (model.longest_round_trip + model.longest_initial_backoff * 2);
    sight.could_not_see(&(from..=to))
        || scene.gaps.mirror_lost_in(&around, first_naks_due)
        // In a large plant, some other session's gap must not mute a receiver that keeps asking.
        || !facts.went_without && sight.mirror_lost_in(&around)
}

/// None unless records are wanted.
fn record(scene: &Scene<'_>, traced: &Traced<'_>, outcome: LossOutcome) -> Option<LossRecord> {
    let Traced { key: (sqn, receiver), loss, repair, latency, round_trip, .. } = *traced;
    scene.shared.loss_records.as_ref().map(|_| LossRecord {
        source: *scene.name,
        receiver,
        sqn: sqn as u32,
        topics: scene.topics.names_in(&repair.cargo),
        outcome,
        first_nak: scene.shared.sight.clock.wall(loss.first_nak.at),
        frame: Some(loss.first_nak.frame).filter(|&frame| frame != 0),
        naks: loss.naks,
        met_ncf: loss.was_refused,
        latency,
        round_trip,
    })
}
