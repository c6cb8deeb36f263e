//! Sessions, recovery and liveness. No I/O and no clock: observations and the time go in,
//! snapshots come out.
//!
//! Each session belongs to one [`Shard`]. A packet does only the work that it alone can do.
//! Whatever happens by the passing of time happens in a sweep, up to ten times a second. The
//! [`Plant`] orders the sweeps, and holds what spans shards. An [`Engine`] joins the two for one
//! stream of packets.

mod candidates;
mod capture_counts;
mod capture_health;
mod comparison;
mod containers;
mod duplicates;
mod group_counts;
mod icmp;
mod idle;
mod intervals;
mod liveness;
mod map;
mod microbursts;
mod mirror_gaps;
mod names;
mod orders;
mod originals;
mod past_log;
mod pauses;
mod plant;
mod profiles;
mod quotas;
mod rates;
mod recovery;
mod sequence;
mod session;
mod session_table;
mod shard;
mod shared;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod timeline;
mod topic_refs;
mod topics;
#[cfg(test)]
mod verdict_tests;
mod waiting_naks;

use std::time::Duration;

pub use comparison::{OriginalStatus, Recalled, Watched, digest};
pub use orders::{Order, Reply};
pub use plant::{Plant, Setup};
use sensor_ebpf::maps::Slot;
pub use shard::{Membership, Shard};
use shared::Shared;
pub use waiting_naks::WaitingNaks;

use crate::config::CoreConfig;
use crate::observation::{Note, Observation, Sink};
use crate::report::Report;
use crate::time::Time;

/// Sweeps come at multiples of this.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// All shards of an engine, on whichever threads. Each takes its packets, notes and orders in the
/// order of the calls.
pub trait Shards {
    fn deliver(&mut self, observation: &Observation<'_>);

    /// See [`Sink::observe_slots`].
    fn deliver_slots(&mut self, slots: &[Slot], first_frame: u64);

    fn note(&mut self, at: Time, note: Note);

    fn give(&mut self, order: Order);

    /// Waits for each shard's reply to the last order, and adds them in the order of the shards.
    fn collect(&mut self, replies: &mut Vec<Reply>);
}

/// A single shard, on the caller's thread.
pub struct OneShard {
    shard: Shard,
    reply: Option<Reply>,
}

impl Shards for OneShard {
    fn deliver_slots(&mut self, slots: &[Slot], first_frame: u64) {
        self.shard.deliver_slots(slots, |nth| first_frame + nth as u64);
    }

    #[inline(always)]
    fn deliver(&mut self, observation: &Observation<'_>) {
        self.shard.deliver(observation);
    }

    fn note(&mut self, at: Time, note: Note) {
        self.shard.note(at, note);
    }

    fn give(&mut self, order: Order) {
        self.reply = Some(self.shard.carry_out(order));
    }

    fn collect(&mut self, replies: &mut Vec<Reply>) {
        replies.extend(self.reply.take());
    }
}

/// Sweeps come at fixed steps of the stream's time, and each uses the replies to the sweep before.
/// So, below the limits, any number of shards gives the same report.
pub struct Engine<S = OneShard> {
    now: Time,
    next_sweep: Time,
    pub plant: Plant,
    pub shards: S,
    /// The last order has not had its replies collected.
    is_waiting: bool,
    replies: Vec<Reply>,
}

impl Engine {
    /// One shard, with [`Setup::for_daemon`].
    pub fn new(config: &CoreConfig) -> Self {
        Self::with_one_shard(&Setup::for_daemon(config))
    }

    /// One shard, with [`Setup::for_files`].
    pub fn keeping_ended(config: &CoreConfig) -> Self {
        Self::with_one_shard(&Setup::for_files(config))
    }

    pub fn with_one_shard(setup: &Setup) -> Self {
        let (plant, mut shards) = setup.build(1);
        Self::with_shards(plant, OneShard { shard: shards.remove(0), reply: None })
    }

    pub fn shard(&mut self) -> &mut Shard {
        &mut self.shards.shard
    }

    pub fn into_shard(self) -> Shard {
        self.shards.shard
    }
}

impl<S: Shards> Engine<S> {
    pub fn with_shards(plant: Plant, shards: S) -> Self {
        let (now, next_sweep, is_waiting, replies) = Default::default();
        Self { now, next_sweep, plant, shards, is_waiting, replies }
    }

    /// The capture has ended: answered losses are recovered.
    pub fn finish(&mut self) {
        for order in [Plant::order_counts, Plant::order_last_sweep, Plant::order_last_checks] {
            self.give(self.now, order);
        }
        self.collect();
    }

    /// Call at a stop before the end of the capture, so that the last minute's counts are kept.
    pub fn end_minute(&mut self) {
        self.give(self.now, |plant, at| plant.order_sweep(at).ending_minute());
    }

    /// Cheap for sessions that have not changed. `diagnosis::diagnose` adds the findings.
    pub fn snapshot(&mut self) -> Report {
        self.give(self.now, Plant::order_reports);
        self.collect();
        self.plant.report()
    }

    fn give(&mut self, at: Time, order: fn(&mut Plant, Time) -> Order) {
        self.collect();
        self.shards.give(order(&mut self.plant, at));
        self.is_waiting = true;
    }

    fn collect(&mut self) {
        if std::mem::take(&mut self.is_waiting) {
            self.shards.collect(&mut self.replies);
            self.plant.merge(self.replies.drain(..));
        }
    }

    #[cold]
    fn sweep_up_to(&mut self, now: Time) {
        self.plant.frames.begin(now);
        let at = now.rounded_down(SWEEP_INTERVAL).max(self.plant.minute_start(now));
        // A file has no sweeps between its frames, as a live sensor has. To get the same result,
        // sweep once just before the mirror would count as quiet.
        let before_quiet = self.plant.quiet_from() - Duration::from_nanos(1);
        if self.next_sweep < before_quiet && before_quiet < at {
            self.give(before_quiet, Plant::order_sweep);
        }
        self.give(at, Plant::order_sweep);
        self.next_sweep = self.plant.sweep_after(at);
    }
}

impl<S: Shards> Sink for Engine<S> {
    fn takes_slots(&self) -> bool {
        !self.plant.keeps_digests
    }

    fn observe_slots(&mut self, mut slots: &[Slot], mut frame: u64) {
        while let Some(first) = slots.first() {
            self.other_frames(Time(first.at), 1);
            let (mut latest, next_sweep) = (self.now.0, self.next_sweep.0);
            let in_step = slots[1..].iter().take_while(|slot| slot.at < next_sweep);
            let more = in_step.inspect(|slot| latest = latest.max(slot.at)).count();
            self.other_frames(Time(latest), more as u64);
            self.shards.deliver_slots(slots.split_off(..=more).unwrap_or_default(), frame);
            frame += 1 + more as u64;
        }
    }

    #[inline(always)]
    fn observe(&mut self, observation: &Observation<'_>) {
        self.other_frames(observation.at, 1);
        self.shards.deliver(observation);
    }

    #[inline(always)]
    fn other_frames(&mut self, at: Time, count: u64) {
        self.advance(at);
        self.plant.frames.count(self.now, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        // Do not advance the clock here: a sweep must know of a drop before it judges that time.
        self.shards.note(at.max(self.now), note);
    }

    #[inline(always)]
    fn advance(&mut self, now: Time) {
        if now >= self.next_sweep && now > self.now {
            self.sweep_up_to(now);
        }
        self.now = self.now.max(now);
    }
}
