//! Follows every loss on one session from its first NAK to its outcome.
//!
//! This file takes the packets; `verdicts` decides what becomes of each loss.

mod habits;
mod latency;
mod loss;
mod news;
mod receiver;
mod repairs;
mod roster;
mod traces;
mod verdicts;
mod window;

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, BinaryHeap};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::groups::GroupSlot;
use super::liveness::Liveness;
use super::room::Room;
use super::stream::Stream;
use super::topics::Topics;
use crate::config::Config;
use crate::prefetch;
use crate::report::{Histogram, LossReason, NcfReason, Origins, Recent, SourceName};
use crate::time::{Time, WallOffset};
use habits::Habits;
use loss::{Loss, Mark, Outcome, Stage};
use news::News;
use repairs::{Answer, Repairs};
use roster::Roster;
use traces::Traces;
use window::Window;

/// A loss of an original this young is of present traffic, not part of a backlog.
const FRESH: Duration = Duration::from_secs(2);

/// A sequence number, and the receiver that lost it.
type LossKey = (u64, SocketAddrV4);

/// The rest of the session, and the moment, as recovery sees them.
pub struct Scene<'a> {
    pub now: Time,
    /// That of the packet in hand, or 0.
    pub frame: u64,
    pub name: &'a SourceName,
    pub group: GroupSlot,
    pub stream: &'a Stream,
    pub topics: &'a Topics,
    pub liveness: &'a Liveness,
    /// When the mirror last seemed to lose a packet of this session.
    pub last_suspicious_gap: Option<Time>,
    pub shared: &'a mut Shared,
}

impl Scene<'_> {
    fn mark(&self) -> Mark {
        Mark { at: self.now, frame: self.frame }
    }
}

/// What a receiver's report needs of its session.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub stream: &'a Stream,
    pub topics: &'a Topics,
    pub clock: WallOffset,
}

#[derive(Default)]
pub struct Recovery {
    pub roster: Roster,
    unanswered: BTreeSet<LossKey>,
    /// One entry for each loss, pending or remembered: when to look at it again.
    checks: BinaryHeap<Reverse<(Time, LossKey)>>,
    repairs: Repairs,
    news: News,
    last_ncf: Option<Time>,
    pub window: Window,
    pub fresh_losses: u64,
    pub last_nak_frame: u64,
    pub rate_limit_frame: u64,
    pub habits: Habits,
    pub traces: Traces,
    pub histogram: Histogram,
    /// Shared with the snapshots.
    pub histogram_after_ncf: Arc<Histogram>,
}

impl Recovery {
    /// Fetches all at once what a NAK, an answer or a verdict would wait for one by one.
    pub fn prefetch(&self) {
        self.window.prefetch();
        self.repairs.prefetch();
        prefetch::whole(&*self.habits.spacings);
        let checks = self.checks.as_slice().as_ptr_range();
        [checks.start, checks.end].into_iter().for_each(prefetch::line);
        self.roster.prefetch();
    }

    pub fn oldest_unanswered(&self) -> u64 {
        self.unanswered.first().map_or(u64::MAX, |&(sqn, _)| sqn)
    }

    pub fn origins(&self) -> Origins {
        self.repairs.origins
    }

    pub fn is_at_rest(&self) -> bool {
        self.checks.is_empty() && self.repairs.len() == 0 && self.window.is_empty()
    }

    /// How long a receiver that still lacks a packet may stay quiet about it.
    pub fn settle_time(&self, config: &Config) -> Duration {
        let suppress = config.timers.nak_suppress_interval.max(self.habits.observed_suppress);
        suppress.saturating_add(config.engine.settle_margin)
    }

    pub fn nak(
        &mut self,
        scene: &mut Scene<'_>,
        from: SocketAddrV4,
        entries: u64,
        listed: impl Iterator<Item = u32>,
    ) {
        self.window.add(scene.now, Recent { naks: entries, ..Recent::default() });
        self.last_nak_frame = scene.frame;
        let Some(receiver) = self.roster.admit(scene, from) else { return };
        receiver.naks.packets += 1;
        receiver.naks.sequence_numbers += entries;
        receiver.recent_naks.add(scene.now, entries);
        receiver.last_nak = scene.now;
        receiver.report = None;
        let mut listed = listed.peekable();
        while let Some(sqn) = listed.next() {
            let ends_run = listed.peek() != Some(&sqn.wrapping_add(1));
            self.nak_entry(scene, (scene.stream.widen(sqn), from), ends_run);
        }
    }

    fn nak_entry(&mut self, scene: &mut Scene<'_>, key @ (sqn, from): LossKey, ends_run: bool) {
        let (now, config) = (scene.now, &scene.shared.config);
        let first_check = now + self.settle_time(config).min(config.timers.nak_generation_interval);
        let Some(receiver) = self.roster.get_mut(from) else { return };
        let loss = match receiver.losses.entry(sqn) {
            Entry::Occupied(entry) => {
                let (loss, repair) = (entry.into_mut(), self.repairs.get(sqn));
                if let Some(repair) = repair {
                    self.habits.catch_up(sqn, loss, repair, &config.engine);
                }
                self.habits.repeated_nak(now, loss, repair, &config.engine);
                loss.nak_again(scene.mark());
                if loss.stage == Stage::Settled {
                    return receiver.late_naks += 1;
                }
                loss.shown_unanswered = loss.naks_in_vain > 0;
                loss
            }
            Entry::Vacant(_) if sqn <= receiver.forgotten_through => {
                return receiver.late_naks += 1;
            }
            Entry::Vacant(_) if !scene.shared.room.take_loss() => return,
            Entry::Vacant(entry) => {
                receiver.counts.lost += 1;
                self.checks.push(Reverse((first_check, key)));
                self.repairs.open_loss(scene, sqn, *from.ip());
                self.news.new_loss(scene, from);
                let noticeable = scene.stream.noticeable(&scene.shared.history, sqn);
                if let Some(wait) = noticeable.map(|at| now.since(at)) {
                    self.fresh_losses += u64::from(wait <= FRESH);
                    // A receiver notices a run of losses only at its end.
                    if ends_run {
                        self.habits.first_nak(wait);
                    }
                }
                entry.insert(Box::new(Loss::new(scene.mark(), noticeable)))
            }
        };
        let config = &scene.shared.config.engine;
        let resent = self.repairs.get(sqn).and_then(|repair| repair.resent);
        loss.may_have_crossed = resent.is_some_and(|at| at + config.answer_grace >= now);
        if let Some(resent) = resent.filter(|&at| at + config.crossing_window >= now) {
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

    pub fn retransmission(&mut self, scene: &mut Scene<'_>, sqn: u32) {
        let sqn = scene.stream.widen(sqn);
        self.note_answer(scene, sqn, None);
        let lowest = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
        while let Some(&key) = self.unanswered.range((sqn, lowest)..(sqn + 1, lowest)).next() {
            self.answer(scene, key, scene.now);
        }
    }

    fn answer(&mut self, scene: &Scene<'_>, key @ (sqn, address): LossKey, at: Time) {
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
        self.window.add(scene.now, Recent { ncfs: entries, ..Recent::default() });
        self.last_ncf = Some(scene.now);
        if self.rate_limit_frame == 0 && matches!(reason, NcfReason::RxDelay | NcfReason::Shed) {
            self.rate_limit_frame = scene.frame;
        }
        for sqn in listed {
            self.note_answer(scene, scene.stream.widen(sqn), Some(reason));
        }
    }

    fn note_answer(&mut self, scene: &mut Scene<'_>, sqn: u64, refusal: Option<NcfReason>) {
        let answer = Answer { mark: scene.mark(), refusal };
        if let Some(repair) = self.repairs.touch(scene, sqn) {
            self.habits.answer(answer, repair);
            repair.answer(answer);
        }
    }

    /// Gives back the room of a session that is retired.
    pub fn release(&mut self, room: &mut Room) {
        for loss in self.roster.all_mut().flat_map(|receiver| receiver.losses.values()) {
            if loss.stage == Stage::Settled {
                &mut room.memories
            } else {
                &mut room.pending_losses
            }
            .release(1);
        }
        room.memories.release(self.repairs.len());
        room.receivers.release(self.roster.len());
    }
}
