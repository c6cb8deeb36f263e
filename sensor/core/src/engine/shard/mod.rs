//! A share of the sessions, with all that their packets need. One thread runs it, with no lock.

mod admission;
mod work;

use sensor_ebpf::maps::Slot;
use sensor_ebpf::{Kind, SessionKey};
use work::Work;

use super::candidates::Candidates;
use super::map::ControlLog;
use super::quotas::Quotas;
use super::session_table::SessionTable;
use super::topics::{AdvertisedTopics, TopicAgeing};
use super::{Setup, Shared};
use crate::observation::{Note, Observation, SLOTS_AT_ONCE, Sink, Warning, frame_number};
use crate::time::Time;

/// With fewer in a batch, their cache misses would hardly overlap.
const MANY_REPAIR_PACKETS: usize = 8;

/// A change in the set of confirmed sessions, which the kernel's session map follows.
#[derive(Clone, Copy, Debug)]
pub enum Membership {
    Confirmed(SessionKey),
    Retired(SessionKey),
}

pub struct Shard {
    /// Which shard this is, and of how many.
    number: u32,
    shards: u32,
    now: Time,
    pub(super) table: SessionTable,
    pub(super) candidates: Candidates,
    pub(super) advertised: AdvertisedTopics,
    pub(super) shared: Shared,
    topic_ageing: TopicAgeing,
    /// Since the last reply. Only the first shard fills it.
    control: ControlLog,
    work: Work,
    /// Since the last reply.
    warnings: Vec<Warning>,
    /// None if the caller has not asked for it.
    membership: Option<Vec<Membership>>,
    keeps_ended_reports: bool,
}

impl Shard {
    /// How many of its packets were the mirror's copies.
    pub fn duplicates(&self) -> u64 {
        self.shared.health.counts.duplicates
    }

    pub(super) fn new(setup: &Setup, (number, shards): (u32, u32), quotas: Quotas) -> Self {
        // These two tables drop their oldest entry when full, so an even share of the limit will do.
        let (limits, share) =
            (&setup.config.limits, |limit: usize| limit.div_ceil(shards as usize));
        Self {
            number,
            shards,
            now: Time::default(),
            table: SessionTable::default(),
            candidates: Candidates::new(share(limits.candidates)),
            advertised: AdvertisedTopics::new(share(limits.topics)),
            shared: Shared::new(setup, shards, quotas),
            topic_ageing: TopicAgeing::default(),
            control: ControlLog::default(),
            work: Work::default(),
            warnings: Vec::new(),
            membership: setup.keeps_membership.then(Vec::new),
            keeps_ended_reports: setup.is_daemon,
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// How many live sessions, losses and repairs it holds. An order takes time in proportion.
    pub fn size(&self) -> usize {
        self.table.active() + self.shared.losses.losses.len() + self.shared.losses.repairs.len()
    }

    /// Takes a packet whose frame the caller has counted.
    #[inline(always)]
    pub fn deliver(&mut self, observation: &Observation<'_>) {
        if !self.table.deliver(observation, &mut self.shared) {
            self.observe_unknown(observation);
        }
    }

    /// As [`Self::deliver`], for packets that each fit in a slot. `frame` gives their frame numbers.
    #[inline]
    pub fn deliver_slots(&mut self, slots: &[Slot], frame: impl Fn(usize) -> u64) {
        let mut guesses = [0; SLOTS_AT_ONCE];
        for (slots, first) in slots.chunks(SLOTS_AT_ONCE).zip((0..).step_by(SLOTS_AT_ONCE)) {
            if self.table.guess_all(slots, &mut guesses) >= MANY_REPAIR_PACKETS {
                self.table.prefetch_losses(slots, &guesses, &self.shared);
            }
            let mut done = 0;
            while done < slots.len() {
                if slots[done].record.kind() == Kind::Original {
                    done +=
                        self.table.take_plain(&slots[done..], &guesses[done..], &mut self.shared);
                }
                if let Some(slot) = slots.get(done) {
                    let observation = &Observation::of_slot(slot, frame(first + done));
                    if !self.table.deliver_guessed(guesses[done], observation, &mut self.shared) {
                        self.observe_unknown(observation);
                    }
                    done += 1;
                }
            }
        }
    }

    /// The changes since the last call.
    pub fn take_membership(&mut self) -> Vec<Membership> {
        self.membership.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn announce(&mut self, change: Membership) {
        if let Some(changes) = &mut self.membership {
            changes.push(change);
        }
    }

    /// For the fuzzer. Panics unless each quota counts what the sessions hold, and is in bounds.
    /// There must be no other shard.
    pub fn assert_quotas(&self) {
        let held = self.table.all().map(|session| session.quota_use(&self.shared));
        let held = held.fold([0; 4], |sum, more| std::array::from_fn(|nth| sum[nth] + more[nth]));
        let (quotas, limits) = (&self.shared.quotas, &self.shared.config.limits);
        let counted =
            [&quotas.topics, &quotas.receivers, &quotas.pending_losses, &quotas.remembered];
        assert_eq!(counted.map(|quota| quota.used()), held);
        assert_eq!(quotas.sessions.used(), self.table.all().count());
        let [topics, receivers, pending, remembered] = held;
        assert!(quotas.sessions.used() <= limits.sessions && receivers <= limits.receivers);
        // These two pass their limits until the next sweep, by as much as `take_topic` and
        // `take_loss` allow.
        assert!(topics <= 2 * limits.topics && pending + remembered <= 4 * limits.pending_losses);
    }
}

/// For a stream of this shard's own packets. The shard then counts their frames too.
impl Sink for Shard {
    #[inline(always)]
    fn observe(&mut self, observation: &Observation<'_>) {
        self.other_frames(observation.at, self.counts(observation.record).into());
        self.deliver(observation);
    }

    #[inline]
    fn observe_slots(&mut self, slots: &[Slot], first_frame: u64) {
        for slot in slots {
            self.other_frames(Time(slot.at), self.counts(&slot.record).into());
        }
        self.deliver_slots(slots, |nth| frame_number(first_frame, nth));
    }

    #[inline(always)]
    fn other_frames(&mut self, at: Time, count: u64) {
        self.now = self.now.max(at);
        self.shared.health.counts.frames.count(self.now, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        let (at, health) = (at.max(self.now), &mut self.shared.health);
        match note {
            Note::Dropped { stage, frames } => health.dropped(at, stage, frames),
            Note::Link { interface, up } => health.link(at, interface, up),
            Note::Warning(warning) => self.warnings.push(warning),
            Note::CrcErrors(frames) => health.counts.crc_errors += frames,
            Note::NotUnderstood(header, frames) => {
                health.counts.not_understood = health.counts.not_understood.max((frames, header));
            }
            Note::Timestamps(timestamps) => health.counts.timestamps = *timestamps,
            Note::WallClock(offset) => health.counts.clock = offset,
            Note::Missed { session, traffic } => {
                if let Some(session) = self.table.activate(session, &mut self.shared) {
                    session.missed(at, &traffic, &mut self.shared);
                }
            }
        }
    }

    fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.shared.health.counts.frames.begin(self.now);
    }
}
