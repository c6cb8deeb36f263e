//! Counts how full each limited table is over all shards, and how much a shard has turned away.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::config::Limits;

/// Losses come too often to update a shared count for each, so a shard reserves up to this many.
const MAX_BATCH: usize = 256;

/// What each of the [`tables`] has turned away.
pub type Refusals = [u64; 6];

/// The key under `[limits]`, what the table turns away, and the limit.
pub fn tables(limits: &Limits) -> [(&'static str, &'static str, usize); 6] {
    [
        ("sessions", "packets", limits.sessions),
        ("receivers", "NAKs", limits.receivers),
        ("receivers_per_session", "NAKs", limits.receivers_per_session),
        ("pending_losses", "NAKed sequence numbers", limits.pending_losses),
        ("topics", "messages and advertisements", limits.topics),
        // Every topic can raise an event at the same moment.
        ("topics", "events", limits.topics.max(1 << 18)),
    ]
}

/// Has a cache line to itself, since all shards read it.
#[derive(Default)]
#[repr(align(64))]
struct SharedCount(AtomicUsize);

/// One shard's view of a limit. Its clones share the limit.
#[derive(Clone)]
pub struct Quota {
    pub limit: usize,
    /// The places that all shards have reserved.
    reserved: Arc<SharedCount>,
    /// Those that this shard has reserved and does not use.
    spare: usize,
    batch: usize,
    turned_away: u64,
}

impl Quota {
    fn new(limit: usize) -> Self {
        Self { limit, reserved: Arc::default(), spare: 0, batch: 1, turned_away: 0 }
    }

    /// The spare places of all shards together stay below a thirtieth of the limit.
    fn in_batches(self, shards: usize) -> Self {
        Self { batch: (self.limit / (64 * shards)).clamp(1, MAX_BATCH), ..self }
    }

    /// By all shards. Other shards' spare places count as used.
    #[inline(always)]
    pub fn used(&self) -> usize {
        self.reserved.0.load(Relaxed) - self.spare
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.used() >= self.limit
    }

    /// Takes one place if there is one.
    #[inline(always)]
    pub fn take(&mut self) -> bool {
        self.take_below(self.limit)
    }

    #[inline(always)]
    fn take_below(&mut self, limit: usize) -> bool {
        let is_free = self.used() < limit && (self.spare > 0 || self.reserve(limit));
        self.spare -= usize::from(is_free);
        is_free
    }

    /// Takes a place even if the table is full. The caller frees places as soon as it can.
    #[inline(always)]
    pub fn force_take(&mut self) {
        if self.spare > 0 || self.reserve(usize::MAX) {
            self.spare -= 1;
        }
    }

    #[cold]
    fn reserve(&mut self, limit: usize) -> bool {
        let more = |reserved: usize| self.batch.min(limit.saturating_sub(reserved));
        let add = |reserved| (more(reserved) > 0).then(|| reserved + more(reserved));
        self.spare += self.reserved.0.try_update(Relaxed, Relaxed, add).map_or(0, more);
        self.spare > 0
    }

    #[inline(always)]
    pub fn release(&mut self, places: usize) {
        self.spare += places;
        if self.spare >= 2 * self.batch - 1 {
            self.release_for_others(self.spare + 1 - self.batch);
            self.spare = self.batch - 1;
        }
    }

    /// Frees places that a clone of this quota took.
    pub fn release_for_others(&self, places: usize) {
        self.reserved.0.fetch_sub(places, Relaxed);
    }

    #[inline(always)]
    pub fn turn_away(&mut self, count: u64) {
        self.turned_away += count;
    }
}

#[derive(Clone)]
pub struct Quotas {
    pub sessions: Quota,
    /// The sessions that have ended, and so can be dropped to make room. This has no limit.
    pub ended_sessions: Quota,
    pub receivers: Quota,
    /// Only its limit is used here: each session counts its own receivers.
    pub receivers_per_session: Quota,
    pub pending_losses: Quota,
    pub topics: Quota,
    /// The topics that are idle, and so can be dropped to make room. This has no limit.
    pub idle_topics: Quota,
    /// Events that the daemon has not yet taken.
    pub events: Quota,
    /// Settled losses and `Repair` entries. When this is full, they are forgotten early.
    pub remembered: Quota,
}

impl Quotas {
    pub fn new(limits: &Limits, shards: usize) -> Self {
        let [sessions, receivers, receivers_per_session, pending_losses, topics, events] =
            tables(limits).map(|(_, _, limit)| Quota::new(limit));
        Self {
            sessions,
            ended_sessions: Quota::new(usize::MAX),
            receivers,
            receivers_per_session,
            pending_losses: pending_losses.in_batches(shards),
            topics,
            idle_topics: Quota::new(usize::MAX),
            events,
            remembered: Quota::new(limits.pending_losses.saturating_mul(2)).in_batches(shards),
        }
    }

    /// Also checks `remembered`: losses that settle at once would else fill that without bound.
    #[inline(always)]
    pub fn take_loss(&mut self) -> bool {
        let is_backlogged =
            self.remembered.used() >= self.remembered.limit + self.pending_losses.limit;
        let taken = !is_backlogged && self.pending_losses.take();
        self.pending_losses.turn_away(u64::from(!taken));
        taken
    }

    /// For a shard with no ended session of its own, when the table is full. The new session takes
    /// the place of one that has ended in another shard, which goes at the next sweep.
    pub fn take_ended_session(&mut self) -> bool {
        self.sessions.take_below(self.sessions.limit + self.ended_sessions.used())
    }

    /// In a full table a new topic takes the place of an idle one, which goes at the next sweep.
    pub fn take_topic(&mut self) -> bool {
        let taken = self.topics.take_below(self.topics.limit + self.idle_topics.used());
        self.topics.turn_away(u64::from(!taken));
        taken
    }

    /// What was turned away since the last call.
    pub fn take_refusals(&mut self) -> Refusals {
        let Self { sessions, receivers, pending_losses, topics, events, .. } = self;
        [sessions, receivers, &mut self.receivers_per_session, pending_losses, topics, events]
            .map(|quota| std::mem::take(&mut quota.turned_away))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_share_one_limit_and_can_use_nearly_all_of_it() {
        let mut shards = vec![Quota::new(10_000).in_batches(4); 4];
        let (mut random, mut held) = (fastrand::Rng::with_seed(8), [0; 4]);
        for _ in 0..100_000 {
            let shard = random.usize(..4);
            if random.u8(..3) == 0 && held[shard] > 0 {
                shards[shard].release(1);
                held[shard] -= 1;
            } else if shards[shard].take() {
                held[shard] += 1;
                assert!(held.iter().sum::<usize>() <= 10_000);
            } else {
                assert!(held.iter().sum::<usize>() > 10_000 - 10_000 / 30);
            }
        }
        assert!(held.iter().sum::<usize>() > 9_000);
    }
}
