//! Follows every loss on one session from its first NAK to its outcome.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::Shared;
use super::latency::Latency;
use super::liveness::Liveness;
use super::loss::{Loss, Outcome, Stage};
use super::receiver::Receiver;
use super::repairs::Repairs;
use super::room::Room;
use super::stream::Stream;
use super::window::Window;
use crate::config::Config;
use crate::report::{self, Histogram, LossCounts, LossReason, Recent};
use crate::time::{Time, WallOffset};

const IDLE_RECEIVER_CHECK: Duration = Duration::from_secs(10);
/// A receiver that still lacks a packet NAKs again within this many backoff intervals.
const BACKOFFS_OF_PATIENCE: u32 = 3;

/// A sequence number, and the receiver that lost it.
type LossKey = (u64, SocketAddrV4);

/// The rest of the session, and the time, as recovery sees them.
pub struct Scene<'a> {
    pub now: Time,
    pub stream: &'a Stream,
    pub liveness: &'a Liveness,
    pub shared: &'a mut Shared,
}

#[derive(Default)]
pub struct Recovery {
    receivers: HashMap<SocketAddrV4, Receiver>,
    unanswered: BTreeSet<LossKey>,
    /// One entry for each loss, pending or remembered: when to look at it again.
    checks: BinaryHeap<Reverse<(Time, LossKey)>>,
    repairs: Repairs,
    last_ncf: Option<Time>,
    pub latency: Latency,
    pub histogram: Histogram,
    pub window: Window,
    /// The losses of receivers that have aged out, by host.
    departed: BTreeMap<Ipv4Addr, LossCounts>,
    pub receivers_omitted: u64,
    next_idle_check: Time,
}

impl Recovery {
    pub fn oldest_unanswered(&self) -> u64 {
        self.unanswered.first().map_or(u64::MAX, |&(sqn, _)| sqn)
    }

    pub fn is_at_rest(&self) -> bool {
        self.checks.is_empty() && self.repairs.len() == 0 && self.window.is_empty()
    }

    fn settle_time(&self, config: &Config) -> Duration {
        config.timers.nak_suppress_interval.saturating_add(config.engine.settle_margin)
    }

    pub fn nak(
        &mut self,
        scene: &mut Scene<'_>,
        from: SocketAddrV4,
        entries: u64,
        listed: impl Iterator<Item = u64>,
    ) {
        self.window.add(scene.now, Recent { naks: entries, ..Recent::default() });
        let Some(receiver) = self.admit(from, &mut scene.shared.room) else { return };
        receiver.naks.packets += 1;
        receiver.naks.sequence_numbers += entries;
        receiver.last_nak = scene.now;
        receiver.report = None;
        for sqn in listed {
            self.nak_entry(scene, (sqn, from));
        }
    }

    fn admit(&mut self, address: SocketAddrV4, room: &mut Room) -> Option<&mut Receiver> {
        let session_is_full = self.receivers.len() >= room.receivers_per_session.limit();
        match self.receivers.entry(address) {
            Entry::Occupied(entry) => return Some(entry.into_mut()),
            Entry::Vacant(_) if session_is_full => room.receivers_per_session.turn_away(1),
            Entry::Vacant(entry) if room.receivers.take() => {
                return Some(entry.insert(Receiver::default()));
            }
            Entry::Vacant(_) => room.receivers.turn_away(1),
        }
        None
    }

    fn nak_entry(&mut self, scene: &mut Scene<'_>, key @ (sqn, from): LossKey) {
        let now = scene.now;
        let first_check = now
            + self
                .settle_time(&scene.shared.config)
                .min(scene.shared.config.timers.nak_generation_interval);
        let Shared { config, history, room, .. } = &mut *scene.shared;
        let Some(receiver) = self.receivers.get_mut(&from) else { return };
        let loss = match receiver.losses.entry(sqn) {
            Entry::Occupied(entry) if entry.get().stage != Stage::Settled => {
                let loss = entry.into_mut();
                loss.shown_unanswered = loss.stage == Stage::Unanswered;
                loss.last_nak = now;
                loss
            }
            Entry::Vacant(entry) if sqn > receiver.forgotten_through => {
                if !room.take_loss() {
                    return;
                }
                receiver.counts.lost += 1;
                self.checks.push(Reverse((first_check, key)));
                entry.insert(Loss::new(now, scene.stream.noticeable(history, sqn)))
            }
            _ => return receiver.late_naks += 1,
        };
        let repair = self.repairs.get(sqn);
        let crossed = |at: &Time| *at + config.engine.crossing_window >= now;
        loss.may_have_crossed =
            repair.resent.is_some_and(|at| at + config.engine.answer_grace >= now);
        if let Some(resent) = repair.resent.filter(crossed) {
            return self.answer(scene, key, resent);
        }
        loss.stage = Stage::Unanswered;
        receiver.await_answer(sqn);
        self.unanswered.insert(key);
        if scene.liveness.has_exited() {
            self.settle(scene, key, Outcome::Unrecovered(LossReason::SourceExit));
        } else if sqn < scene.stream.trail() {
            self.settle(scene, key, Outcome::Unrecovered(LossReason::WindowAdvance));
        }
    }

    /// The receivers that wait for `sqn`.
    fn waiting_for(&self, sqn: u64) -> impl Iterator<Item = LossKey> + '_ {
        let lowest = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
        self.unanswered.range((sqn, lowest)..(sqn + 1, lowest)).copied()
    }

    pub fn retransmission(&mut self, scene: &mut Scene<'_>, sqn: u64) {
        if let Some(repair) = self.repairs.touch(sqn, scene.now, &mut scene.shared.room.memories) {
            repair.resent = Some(scene.now);
        }
        loop {
            let Some(key) = self.waiting_for(sqn).next() else { break };
            self.answer(scene, key, scene.now);
        }
    }

    fn answer(&mut self, scene: &Scene<'_>, key @ (sqn, address): LossKey, at: Time) {
        self.unanswered.remove(&key);
        let Some(receiver) = self.receivers.get_mut(&address) else { return };
        receiver.stop_waiting(sqn, scene.stream.lead());
        if let Some(loss) = receiver.losses.get_mut(&sqn) {
            loss.stage = Stage::Answered(at);
        }
    }

    pub fn ncf(&mut self, scene: &mut Scene<'_>, entries: u64, listed: impl Iterator<Item = u64>) {
        self.window.add(scene.now, Recent { ncfs: entries, ..Recent::default() });
        self.last_ncf = Some(scene.now);
        for sqn in listed {
            if let Some(repair) =
                self.repairs.touch(sqn, scene.now, &mut scene.shared.room.memories)
            {
                repair.refused = Some(scene.now);
            }
        }
    }

    fn loss_mut(&mut self, (sqn, address): LossKey) -> Option<&mut Loss> {
        self.receivers.get_mut(&address)?.losses.get_mut(&sqn)
    }

    /// The loss, once it knows of an NCF for its last NAK. An NCF itself touches no loss, or it
    /// would cost as much as there are receivers waiting.
    fn note_refusal(&mut self, key: LossKey, config: &Config) -> Option<&mut Loss> {
        let refused = self.repairs.get(key.0).refused;
        let loss = self.loss_mut(key)?;
        loss.shown_unanswered |=
            refused.is_some_and(|at| at + config.engine.crossing_window >= loss.last_nak);
        Some(loss)
    }

    /// Gives up on the unanswered losses below `sqn`.
    pub fn abandon_below(&mut self, scene: &mut Scene<'_>, sqn: u64, reason: LossReason) {
        while let Some(&key) = self.unanswered.first().filter(|(oldest, _)| *oldest < sqn) {
            // The sweep may not have come to a loss that expired first.
            let (now, heard) = (scene.now, scene.liveness.last_heard());
            let expired = self.loss_mut(key).is_some_and(|loss| {
                loss.expiry(&scene.shared.config) <= now && heard > Some(loss.last_nak)
            });
            let reason = if expired { LossReason::NakExpired } else { reason };
            self.settle(scene, key, Outcome::Unrecovered(reason));
        }
    }

    fn settle(&mut self, scene: &mut Scene<'_>, key @ (sqn, address): LossKey, outcome: Outcome) {
        self.unanswered.remove(&key);
        let Some(open) = self.note_refusal(key, &scene.shared.config) else { return };
        let loss = std::mem::replace(open, Loss { stage: Stage::Settled, ..*open });
        let uncertain = self.is_in_doubt(scene, &loss);
        let Shared { config, room, .. } = &mut *scene.shared;
        let Some(receiver) = self.receivers.get_mut(&address) else { return };
        receiver.stop_waiting(sqn, scene.stream.lead());
        room.pending_losses.release(1);
        room.memories.force();
        match outcome {
            Outcome::Recovered => {
                receiver.counts.recovered += 1;
                let Some(latency) = loss.latency() else { return };
                receiver.latency.record(latency);
                self.latency.record(latency);
                self.histogram.record(latency);
                let slow_recoveries = u64::from(latency > config.alerts.slow_recovery);
                self.window
                    .add(scene.now, Recent { recoveries: 1, slow_recoveries, ..Recent::default() });
            }
            Outcome::Unrecovered(reason) => {
                receiver.give_up(scene.now, sqn, reason, uncertain, config.limits.listed_losses);
            }
            Outcome::Unknown => {}
        }
    }

    /// Whether a retransmission may have reached the receiver without the sensor seeing it.
    fn is_in_doubt(&self, scene: &Scene<'_>, loss: &Loss) -> bool {
        let Shared { config, sight, .. } = &*scene.shared;
        // An NCF for any sequence number can put off all of a receiver's NAKs.
        let put_off = self
            .last_ncf
            .is_some_and(|at| at + config.timers.nak_suppress_interval >= loss.last_nak);
        let patience = match put_off {
            true => self.settle_time(config),
            false => config.timers.nak_backoff_interval.saturating_mul(BACKOFFS_OF_PATIENCE),
        };
        let last_heard = scene.liveness.last_heard().unwrap_or_default();
        sight.last_blind() > loss.first_nak
            || loss.ceased_early(scene.now, last_heard, patience, config)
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
        if !self.receivers.is_empty() && self.next_idle_check <= now {
            self.next_idle_check = now + IDLE_RECEIVER_CHECK;
            changed |= self.drop_idle_receivers(now, scene.shared);
        }
        changed
    }

    /// Settles or forgets the loss if its time has come, and says when to look at it again.
    fn check(&mut self, scene: &mut Scene<'_>, key: LossKey) -> Option<Time> {
        let loss = *self.note_refusal(key, &scene.shared.config)?;
        let (now, config) = (scene.now, &scene.shared.config);
        let settle_time = self.settle_time(config);
        let remember = config.timers.nak_generation_interval;
        let outcome = match loss.stage {
            Stage::Settled
                if now < loss.last_nak + remember && !scene.shared.room.memories.is_full() =>
            {
                return Some(loss.last_nak + remember);
            }
            Stage::Settled => {
                self.forget(scene, key);
                return None;
            }
            Stage::Answered(at) => match at.max(loss.last_nak) + settle_time {
                due if due > now => return Some(due),
                _ => Outcome::Recovered,
            },
            Stage::Unanswered => {
                let due = loss.expiry(config).max(loss.last_nak + config.engine.answer_grace);
                match scene.liveness.last_heard() {
                    _ if due > now => return Some(due.min(now + settle_time)),
                    None => Outcome::Unknown,
                    Some(heard) if heard > loss.last_nak => {
                        Outcome::Unrecovered(LossReason::NakExpired)
                    }
                    // The source's next packet, or its exit, will say which it is.
                    Some(_) => return Some(now + config.timers.nak_backoff_interval),
                }
            }
        };
        self.settle(scene, key, outcome);
        Some(if scene.shared.room.memories.is_full() { now } else { now + remember })
    }

    fn forget(&mut self, scene: &mut Scene<'_>, (sqn, address): LossKey) {
        let Some(receiver) = self.receivers.get_mut(&address) else { return };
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

    fn drop_idle_receivers(&mut self, now: Time, shared: &mut Shared) -> bool {
        let Shared { config, room, .. } = shared;
        let crowded =
            room.receivers.is_full() || self.receivers.len() >= room.receivers_per_session.limit();
        let keep = config.engine.receiver_retention;
        let keep = if crowded { keep.min(config.alerts.hold) } else { keep };
        let before = self.receivers.len();
        for (address, receiver) in
            self.receivers.extract_if(|_, it| it.losses.is_empty() && it.last_nak + keep < now)
        {
            // Past as many hosts as receivers, the rest are summed under the unspecified address.
            let has_place = self.departed.len() < room.receivers_per_session.limit()
                || self.departed.contains_key(address.ip());
            let host = if has_place { *address.ip() } else { Ipv4Addr::UNSPECIFIED };
            *self.departed.entry(host).or_default() += receiver.counts;
        }
        let gone = before - self.receivers.len();
        room.receivers.release(gone);
        self.receivers_omitted += gone as u64;
        gone > 0
    }

    /// The capture has ended, so no NAK will take an answer back.
    pub fn finish(&mut self, scene: &mut Scene<'_>) {
        for Reverse((_, key)) in self.checks.clone().into_vec() {
            match self.loss_mut(key).map(|loss| loss.stage) {
                Some(Stage::Answered(_)) => self.settle(scene, key, Outcome::Recovered),
                Some(Stage::Unanswered) => _ = self.check(scene, key),
                _ => {}
            }
        }
    }

    /// Gives back the room of a session that is retired.
    pub fn release(&self, room: &mut Room) {
        let losses = || self.receivers.values().flat_map(|receiver| receiver.losses.values());
        let settled = losses().filter(|loss| loss.stage == Stage::Settled).count();
        room.pending_losses.release(losses().count() - settled);
        room.memories.release(settled + self.repairs.len());
        room.receivers.release(self.receivers.len());
    }

    pub fn forget_reports(&mut self) {
        self.receivers.values_mut().for_each(|receiver| receiver.report = None);
    }

    /// The receivers, the worst first.
    pub fn reports(&mut self, lead: Option<u64>, clock: WallOffset) -> Vec<Arc<report::Receiver>> {
        let reports = self
            .receivers
            .iter_mut()
            .map(|(&address, receiver)| receiver.report(address, lead, clock));
        let mut reports: Vec<_> = reports.collect();
        reports.sort_unstable_by_key(|it| {
            (Reverse((it.losses.unrecovered(), it.losses.lost)), it.address)
        });
        reports
    }

    pub fn by_host(&self) -> BTreeMap<Ipv4Addr, LossCounts> {
        let mut hosts = self.departed.clone();
        for (address, receiver) in &self.receivers {
            *hosts.entry(*address.ip()).or_default() += receiver.counts;
        }
        hosts
    }
}
