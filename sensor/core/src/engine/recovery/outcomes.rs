//! Counts each loss's outcome, and takes outcomes back when an exit proves false.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use super::loss::{Loss, Stage};
use super::model::Model;
use super::receiver::{Receiver, Unrecovered};
use super::rules::Verdict;
use super::traces::Traced;
use super::{LossKey, Recovery, Scene};
use crate::engine::Shared;
use crate::report::{Certainty, LossCause, LossOutcome, LossReason, LossRecord, Recent};
use crate::time::Time;

impl Recovery {
    /// Gives a pending loss its outcome. `answer` is the time of its retransmission.
    pub(super) fn settle(
        &mut self,
        scene: &mut Scene<'_>,
        key @ (sqn, address): LossKey,
        verdict: Verdict,
        (answer, model): (Option<Time>, &Model),
    ) -> Option<()> {
        self.unanswered.remove(&key);
        let (receiver, repair) = (self.roster.get_mut(address)?, self.repairs.get(sqn)?);
        receiver.stop_waiting(sqn, scene.stream);
        let open = receiver.losses.get_mut(&sqn)?;
        let loss = Loss { middle_naks: std::mem::take(&mut open.middle_naks), ..**open };
        let mut traced =
            Traced { answer, ..Traced::new(key, &loss, repair, model.shortest_round_trip) };
        let (stage, outcome) = match verdict {
            Verdict::Recovered { at, unproven } => {
                receiver.recovered(scene.now, at, unproven);
                traced.latency = loss.noticeable.map(|noticeable| at.since(noticeable));
                self.traces.recovered(scene, &traced);
                (Stage::Settled { proven: !unproven }, LossOutcome::Recovered)
            }
            Verdict::Unrecovered { reason, cause, in_doubt } => {
                let stage =
                    count_unrecovered(receiver, scene, &traced, (reason, cause, in_doubt), model);
                let uncertain = in_doubt && !repair.has_no_message;
                self.traces.unrecovered(scene, &traced, (reason, uncertain));
                if !repair.has_no_message {
                    let topic = repair.cargo.first().map(|piece| piece.index);
                    self.news.unrecovered(scene.now, key, (reason, uncertain), topic);
                }
                (stage, LossOutcome::Unrecovered { reason, uncertain })
            }
            Verdict::Unknown => {
                receiver.undecided += 1;
                (Stage::Settled { proven: false }, LossOutcome::Pending)
            }
        };
        let is_final = !matches!(stage, Stage::LeftByExit(_));
        if let Some(record) = loss_record(scene, &traced, outcome) {
            let records = scene.shared.loss_records.as_mut().filter(|_| is_final);
            records.unwrap_or(&mut self.exit_records).push(record);
        }
        if let Some(latency) = traced.latency {
            self.count_latency(scene, address, latency, loss.was_refused);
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

    fn count_latency(
        &mut self,
        scene: &Scene<'_>,
        receiver: SocketAddrV4,
        latency: Duration,
        after_ncf: bool,
    ) {
        self.roster.record_latency(receiver, latency);
        self.histogram.record(latency);
        if after_ncf {
            Arc::make_mut(&mut self.histogram_after_ncf).record(latency);
        }
        let slow_recoveries = u64::from(latency > scene.shared.config.alerts.slow_recovery);
        let counts = Recent { recoveries: 1, slow_recoveries, ..Recent::default() };
        self.window.add(scene.now, counts);
        if let Some(period) = self.periods.latest() {
            period.counts.combine(counts, u64::saturating_add);
        }
    }

    /// The source has sent again, so its exit was false. The losses that the exit left are judged
    /// again. Those that are already forgotten count as expired.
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
        if let Some(all) = &mut shared.loss_records {
            all.extend(records);
        }
    }
}

/// Counts and lists the loss at its receiver. Returns the loss's next stage.
fn count_unrecovered(
    receiver: &mut Receiver,
    scene: &Scene<'_>,
    &Traced { key: (sqn, _), loss, repair, .. }: &Traced<'_>,
    (reason, cause, in_doubt): (LossReason, LossCause, bool),
    model: &Model,
) -> Stage {
    let certainty = match (repair.has_no_message, in_doubt) {
        (true, _) => Certainty::NoMessage,
        (false, true) => Certainty::Uncertain,
        (false, false) => Certainty::Certain,
    };
    // UM reports a loss only when a later packet of the source arrives, or by its loss check timer.
    // With neither, the messages behind the loss are never delivered.
    let gives_up = loss.noticeable.unwrap_or(loss.first_nak.at) + model.longest_generation;
    let waits = scene.liveness.last_heard() < Some(gives_up) && !receiver.profile.checks_for_loss();
    let is_exit = reason == LossReason::SourceExit;
    if is_exit && certainty == Certainty::Certain && waits {
        receiver.strand(sqn, &repair.cargo);
    }
    let (first_nak, cargo) = (loss.first_nak, repair.cargo[..].into());
    let listed = Unrecovered { sqn, reason, cause, certainty, first_nak, cargo };
    receiver.counts.unproven_unrecovered += u64::from(cause == LossCause::ProbablyMissedLast);
    receiver.give_up(scene.now, listed, scene.shared.config.limits.listed_losses);
    if is_exit { Stage::LeftByExit(certainty) } else { Stage::Settled { proven: false } }
}

/// None unless records are wanted.
pub fn loss_record(
    scene: &Scene<'_>,
    traced: &Traced<'_>,
    outcome: LossOutcome,
) -> Option<LossRecord> {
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
