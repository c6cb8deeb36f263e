//! What becomes of a loss as time passes, the window moves on, or the source exits.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::loss::{Loss, Outcome, Stage};
use super::receiver::Unrecovered;
use super::repairs::Repair;
use super::{LossKey, Recovery, Scene};
use crate::config::Config;
use crate::engine::Shared;
use crate::report::{LossOutcome, LossReason, LossRecord, Recent};
use crate::time::Time;

/// A receiver that still lacks a packet NAKs again within this many backoff intervals.
const BACKOFFS_OF_PATIENCE: u32 = 3;

impl Recovery {
    /// The loss, with all that the source has said of it taken in.
    fn loss(&mut self, (sqn, address): LossKey, config: &Config) -> Option<&mut Loss> {
        let loss = self.roster.get_mut(address)?.losses.get_mut(&sqn)?;
        if let Some(repair) = self.repairs.get(sqn) {
            self.habits.catch_up(sqn, loss, repair, &config.engine);
        }
        Some(loss)
    }

    /// Gives up on the unanswered losses below `sqn`.
    pub fn abandon_below(&mut self, scene: &mut Scene<'_>, sqn: u64, reason: LossReason) {
        while let Some(&key) = self.unanswered.first().filter(|(oldest, _)| *oldest < sqn) {
            // The sweep may not have come to a loss that expired first.
            let (config, heard) = (&scene.shared.config, scene.liveness.last_heard());
            let expired = self.loss(key, config).is_some_and(|loss| {
                loss.expiry(config) <= scene.now && heard > Some(loss.last_nak.at)
            });
            let reason = if expired { LossReason::NakExpired } else { reason };
            self.settle(scene, key, Outcome::Unrecovered(reason));
        }
    }

    pub(super) fn settle(
        &mut self,
        scene: &mut Scene<'_>,
        key @ (sqn, address): LossKey,
        outcome: Outcome,
    ) {
        self.unanswered.remove(&key);
        let Some(open) = self.loss(key, &scene.shared.config) else { return };
        let loss = Loss { middle_naks: std::mem::take(&mut open.middle_naks), ..*open };
        open.stage = Stage::Settled;
        self.repairs.close_loss(sqn);
        scene.shared.room.pending_losses.release(1);
        scene.shared.room.memories.force();
        if let Some(receiver) = self.roster.get_mut(address) {
            receiver.stop_waiting(sqn, scene.stream);
        }
        let outcome = match outcome {
            Outcome::Recovered => {
                self.count_recovered(scene, key, &loss);
                LossOutcome::Recovered
            }
            Outcome::Unrecovered(reason) => {
                let uncertain = self.is_in_doubt(scene, &loss);
                self.count_unrecovered(scene, key, &loss, (reason, uncertain));
                LossOutcome::Unrecovered { reason, uncertain }
            }
            Outcome::Unknown => LossOutcome::Pending,
        };
        self.write_record(scene, key, &loss, outcome);
    }

    fn write_record(
        &self,
        scene: &mut Scene<'_>,
        (sqn, receiver): LossKey,
        loss: &Loss,
        outcome: LossOutcome,
    ) {
        let Shared { loss_records: Some(records), config, sight, .. } = &mut *scene.shared else {
            return;
        };
        let Some(repair) = self.repairs.get(sqn) else { return };
        records.push(LossRecord {
            source: *scene.name,
            receiver,
            sqn: sqn as u32,
            topics: scene.topics.names_in(&repair.cargo),
            outcome,
            first_nak: sight.clock.wall(loss.first_nak.at),
            frame: Some(loss.first_nak.frame).filter(|&frame| frame != 0),
            naks: loss.naks,
            met_ncf: met_ncf(loss, repair, config),
            latency: loss.latency(),
            round_trip: config.engine.crossing_window,
        });
    }

    fn count_recovered(&mut self, scene: &Scene<'_>, key @ (sqn, address): LossKey, loss: &Loss) {
        let config = &scene.shared.config;
        let Some((receiver, repair)) = self.roster.get_mut(address).zip(self.repairs.get(sqn))
        else {
            return;
        };
        receiver.counts.recovered += 1;
        let Some(latency) = loss.latency() else { return };
        self.roster.record_latency(address, latency);
        self.histogram.record(latency);
        if met_ncf(loss, repair, config) {
            Arc::make_mut(&mut self.histogram_after_ncf).record(latency);
        }
        self.traces.recovered(scene, key, loss, repair, latency);
        let slow_recoveries = u64::from(latency > config.alerts.slow_recovery);
        self.window.add(scene.now, Recent { recoveries: 1, slow_recoveries, ..Recent::default() });
    }

    fn count_unrecovered(
        &mut self,
        scene: &Scene<'_>,
        key @ (sqn, address): LossKey,
        loss: &Loss,
        (reason, uncertain): (LossReason, bool),
    ) {
        let config = &scene.shared.config;
        let Some((receiver, repair)) = self.roster.get_mut(address).zip(self.repairs.get(sqn))
        else {
            return;
        };
        // A receiver that has given up learns so from the source's next packet. With none, it waits.
        if reason == LossReason::SourceExit
            && !uncertain
            && scene.liveness.last_heard() < Some(loss.expiry(config))
        {
            receiver.strand(sqn, &repair.cargo);
        }
        let listed = Unrecovered {
            sqn,
            reason,
            uncertain,
            first_nak: loss.first_nak,
            cargo: repair.cargo[..].into(),
        };
        receiver.give_up(scene.now, listed, config.limits.listed_losses);
        self.traces.unrecovered(scene, key, loss, repair, (reason, uncertain));
        self.news.unrecovered(
            scene.now,
            key,
            (reason, uncertain),
            repair.cargo.first().map(|piece| piece.slot),
        );
    }

    /// Whether a retransmission may have reached the receiver without the sensor seeing it.
    fn is_in_doubt(&self, scene: &Scene<'_>, loss: &Loss) -> bool {
        let Shared { config, sight, .. } = &*scene.shared;
        let (first_nak, settle_time) = (loss.first_nak.at, self.settle_time(config));
        // An NCF for any sequence number can put off all of a receiver's NAKs.
        let put_off = self
            .last_ncf
            .is_some_and(|at| at + config.timers.nak_suppress_interval >= loss.last_nak.at);
        let patience = match put_off {
            true => settle_time,
            false => config.timers.nak_backoff_interval.saturating_mul(BACKOFFS_OF_PATIENCE),
        };
        sight.last_blind() > first_nak
            || scene.last_suspicious_gap.is_some_and(|at| at + settle_time >= first_nak)
            // In a large plant, some session's gap must not mute a receiver that keeps asking.
            || sight.last_mirror_loss() > first_nak && !loss.shown_unanswered
            || loss.ceased_early(scene.now, scene.liveness.last_heard().unwrap_or_default(), patience, config)
    }

    /// Whether anything has changed.
    pub fn sweep(&mut self, scene: &mut Scene<'_>) -> bool {
        let now = scene.now;
        let mut changed = self.window.slide(now, scene.shared.config.engine.window);
        while let Some(&Reverse((_, key))) =
            self.checks.peek().filter(|Reverse((due, _))| *due <= now)
        {
            self.checks.pop();
            changed = true;
            if let Some(again) = self.check(scene, key) {
                self.checks.push(Reverse((again.max(now + Duration::from_nanos(1)), key)));
            } else if self.checks.is_empty() {
                self.checks = BinaryHeap::new();
            }
        }
        let keep = scene.shared.config.timers.nak_generation_interval;
        self.repairs.expire(now, keep, &mut scene.shared.room.memories);
        self.news.publish(scene);
        let oldest = self.oldest_unanswered();
        changed | self.roster.watch_lag(scene, oldest) | self.roster.drop_idle(now, scene.shared)
    }

    /// Settles or forgets the loss if its time has come, and says when to look at it again.
    fn check(&mut self, scene: &mut Scene<'_>, key: LossKey) -> Option<Time> {
        let (now, config) = (scene.now, &scene.shared.config);
        let settle_time = self.settle_time(config);
        let loss = Loss { middle_naks: Vec::new(), ..*self.loss(key, config)? };
        let last_nak = loss.last_nak.at;
        let is_quiet = last_nak + settle_time <= now;
        let was_resent = self
            .repairs
            .get(key.0)
            .is_some_and(|repair| repair.resent >= Some(last_nak - config.engine.answer_grace));
        if is_quiet
            && !was_resent
            && key.0 >= scene.stream.trail()
            && scene.shared.sight.last_blind() < last_nak
        {
            self.habits.stopped_asking(&loss);
        }
        let forget_at = match scene.shared.room.memories.is_full() {
            true => now,
            false => (loss.first_nak.at + config.timers.nak_generation_interval)
                .max(last_nak + settle_time),
        };
        let outcome = match loss.stage {
            Stage::Settled if now < forget_at => {
                return Some(if is_quiet { forget_at } else { last_nak + settle_time });
            }
            Stage::Settled => {
                self.forget(scene, key);
                return None;
            }
            Stage::Answered(at) => match at.max(last_nak) + settle_time {
                due if due > now => return Some(due),
                _ => Outcome::Recovered,
            },
            Stage::Unanswered => {
                let due = loss.expiry(config).max(last_nak + config.engine.answer_grace);
                match scene.liveness.last_heard() {
                    _ if due > now => return Some(due.min(now + settle_time)),
                    None => Outcome::Unknown,
                    Some(heard) if heard > last_nak => Outcome::Unrecovered(LossReason::NakExpired),
                    // The source's next packet, or its exit, will say which it is.
                    Some(_) => return Some(now + config.timers.nak_backoff_interval),
                }
            }
        };
        self.settle(scene, key, outcome);
        Some(if is_quiet { forget_at } else { forget_at.min(last_nak + settle_time) })
    }

    fn forget(&mut self, scene: &mut Scene<'_>, (sqn, address): LossKey) {
        let Some(receiver) = self.roster.get_mut(address) else { return };
        scene.shared.room.memories.release(1);
        receiver.losses.remove(&sqn);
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
        let mut keys: Vec<_> = self.checks.iter().map(|&Reverse((_, key))| key).collect();
        keys.sort_unstable();
        for key in keys {
            match self.loss(key, &scene.shared.config).map(|loss| loss.stage) {
                Some(Stage::Answered(_)) => self.settle(scene, key, Outcome::Recovered),
                Some(Stage::Unanswered) => _ = self.check(scene, key),
                _ => {}
            }
            if let Some(loss) = self
                .loss(key, &scene.shared.config)
                .filter(|loss| loss.stage == Stage::Unanswered)
                .cloned()
            {
                self.write_record(scene, key, &loss, LossOutcome::Pending);
            }
        }
        self.news.publish(scene);
    }
}

/// Whether an NCF for it passed while the loss was waiting.
fn met_ncf(loss: &Loss, repair: &Repair, config: &Config) -> bool {
    let answered = if let Stage::Answered(at) = loss.stage { at } else { Time::NEVER };
    let waiting = loss.first_nak.at - config.engine.crossing_window..answered;
    repair
        .answers
        .iter()
        .any(|answer| answer.refusal.is_some() && waiting.contains(&answer.mark.at))
}
