//! The blocks of the store that belong to one session.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::{BLOCK_LEN, Entry, Original, OriginalStore, RepairFlag};
use crate::engine::topic_refs::TopicRefs;
use crate::prefetch;
use crate::time::Time;

/// Bounds the search for a neighbouring original. A long gap that was NAKed has many empty blocks.
const MAX_BLOCKS_SEARCHED: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup {
    Seen(Original),
    Unseen,
    Forgotten,
}

#[derive(Clone, Copy, Default)]
struct BlockRef {
    /// The block's first sequence number, divided by `BLOCK_LEN`.
    number: u64,
    serial: u64,
}

impl BlockRef {
    #[inline(always)]
    fn entry(self, sqn: u64) -> Entry {
        Entry::new(self.serial, sqn)
    }
}

#[derive(Default)]
pub struct OriginalIndex {
    /// The block last written, which the next original most likely belongs in.
    current: BlockRef,
    /// The current block's `seen` bits. They are written back when another block becomes current.
    current_seen: u64,
    /// The current block's first topic. None if it has a list of topics.
    current_topic: Option<TopicRefs>,
    /// In order of sequence numbers.
    blocks: VecDeque<BlockRef>,
    forgotten_below: u64,
}

impl OriginalIndex {
    #[inline]
    pub fn record(&mut self, store: &mut OriginalStore, sqn: u64, original: Original) {
        if self.current.number != sqn / BLOCK_LEN || !store.holds(self.current.serial) {
            self.change_block(store, sqn, original.at);
        }
        let (entry, place) = (self.current.entry(sqn), (sqn % BLOCK_LEN) as u32);
        if self.current_seen == 0 {
            let first = original.topic_refs.later(place.wrapping_neg());
            (store.block_mut(entry).first_topic, self.current_topic) = (first, Some(first));
        } else if self.current_topic.is_none_or(|it| it.later(place) != original.topic_refs) {
            store.set_topics(entry, original.topic_refs);
            self.current_topic = None;
        }
        self.current_seen |= 1 << place;
        store.set_time_and_len(entry, original.at, original.len);
        original.digest.into_iter().for_each(|digest| store.set_digest(entry, digest));
    }

    fn change_block(&mut self, store: &mut OriginalStore, sqn: u64, now: Time) {
        if store.holds(self.current.serial) {
            store.block_mut(self.current.entry(0)).seen = self.current_seen;
        }
        store.recent = now.0 / 1_000;
        self.current = self.block_for(store, sqn);
        let block = store.block(self.current.entry(0));
        self.current_seen = block.seen;
        self.current_topic = block.topics.is_none().then_some(block.first_topic);
    }

    /// If `sqn` belongs in the current block: its entry, and the topic that it must have unless
    /// the block has a list. The caller writes the entries, and then calls [`Self::mark_seen`].
    #[inline]
    pub fn open_entry(
        &self,
        store: &OriginalStore,
        sqn: u64,
    ) -> Option<(Entry, Option<TopicRefs>)> {
        let topic = self.current_topic.map(|first| first.later((sqn % BLOCK_LEN) as u32));
        let is_current = self.current.number == sqn / BLOCK_LEN && store.holds(self.current.serial);
        is_current.then(|| (self.current.entry(sqn), topic))
    }

    /// The numbers must all be in the current block.
    #[inline]
    pub fn mark_seen(&mut self, first: u64, count: u32) {
        self.current_seen |= !u64::MAX.unbounded_shl(count) << (first % BLOCK_LEN);
    }

    /// None if the block has been reused.
    #[inline(always)]
    fn seen(&self, store: &OriginalStore, held: BlockRef) -> Option<u64> {
        let is_current = held.serial == self.current.serial;
        let seen = || if is_current { self.current_seen } else { store.block(held.entry(0)).seen };
        store.holds(held.serial).then(seen)
    }

    /// Prefetches what a change of block or a recent loss will read.
    #[inline]
    pub fn prefetch(&self, store: &OriginalStore) {
        prefetch::ends(&self.blocks);
        if store.holds(self.current.serial) {
            prefetch::line(&store.block(self.current.entry(0)).seen);
        }
    }

    /// The caller must check that `sqn` is not forgotten.
    pub fn note_repair(&mut self, store: &mut OriginalStore, sqn: u64, repair: RepairFlag) {
        let known = self.block_of(sqn).filter(|held| store.holds(held.serial));
        let held = known.unwrap_or_else(|| self.block_for(store, sqn));
        store.block_mut(held.entry(0)).repairs[repair as usize] |= 1 << (sqn % BLOCK_LEN);
    }

    /// Whether `sqn` was NAKed, and whether it was resent.
    pub fn repairs(&self, store: &OriginalStore, sqn: u64) -> [bool; 2] {
        let held = self.block_of(sqn).filter(|held| store.holds(held.serial));
        let repairs = held.map_or([0; 2], |held| store.block(held.entry(0)).repairs);
        repairs.map(|bits| bits >> (sqn % BLOCK_LEN) & 1 == 1)
    }

    /// Sequence numbers below the result may have been forgotten.
    pub fn remembered_from(&self, store: &OriginalStore) -> u64 {
        let overwritten = self.blocks.iter().take_while(|held| !store.holds(held.serial)).last();
        overwritten.map_or(0, |held| (held.number + 1) * BLOCK_LEN).max(self.forgotten_below)
    }

    #[inline(always)]
    fn block_of(&self, sqn: u64) -> Option<BlockRef> {
        let number = sqn / BLOCK_LEN;
        self.blocks.get(self.position(number)).copied().filter(|held| held.number == number)
    }

    /// Drops the references to blocks that the store has reused.
    pub fn trim(&mut self, store: &OriginalStore) {
        while let Some(oldest) = self.blocks.pop_front_if(|held| !store.holds(held.serial)) {
            self.forgotten_below = self.forgotten_below.max((oldest.number + 1) * BLOCK_LEN);
        }
        if self.blocks.capacity() > 4 * (self.blocks.len() + 4) {
            self.blocks.shrink_to(2 * self.blocks.len());
        }
    }

    fn block_for(&mut self, store: &mut OriginalStore, sqn: u64) -> BlockRef {
        let number = sqn / BLOCK_LEN;
        self.trim(store);
        // If this block was forgotten, it is valid again from this original on.
        self.forgotten_below = self.forgotten_below.min(sqn);
        let position = self.position(number);
        match self.blocks.get_mut(position).filter(|held| held.number == number) {
            Some(held) if store.holds(held.serial) => *held,
            overwritten => {
                let held = BlockRef { number, serial: store.allocate() };
                match overwritten {
                    Some(overwritten) => *overwritten = held,
                    None => self.blocks.insert(position, held),
                }
                held
            }
        }
    }

    /// Where the block of that number is, or would be.
    #[inline(always)]
    fn position(&self, number: u64) -> usize {
        let behind = self.blocks.back().and_then(|newest| newest.number.checked_sub(number));
        let Some(behind) = behind else { return self.blocks.len() };
        // Blocks are usually consecutive, so guess first: a binary search misses the cache often.
        (self.blocks.len() - 1)
            .checked_sub(behind as usize)
            .filter(|&guess| self.blocks[guess].number == number)
            .unwrap_or_else(|| self.blocks.partition_point(|held| held.number < number))
    }

    #[inline(always)]
    pub fn look_up(&self, store: &OriginalStore, sqn: u64) -> Lookup {
        match self.block_of(sqn).map(|held| (held, self.seen(store, held))) {
            Some((held, Some(seen))) if seen >> (sqn % BLOCK_LEN) & 1 == 1 => {
                Lookup::Seen(store.original(held.entry(sqn)))
            }
            Some((_, None)) => Lookup::Forgotten,
            _ if sqn < self.forgotten_below => Lookup::Forgotten,
            _ => Lookup::Unseen,
        }
    }

    /// When the first original after `sqn` passed, unless one between may have been forgotten.
    #[inline]
    pub fn next_after(&self, store: &OriginalStore, sqn: u64) -> Option<Time> {
        let next = sqn + 1;
        if next < self.forgotten_below {
            return None;
        }
        let first = self.position(next / BLOCK_LEN);
        for position in first..first + MAX_BLOCKS_SEARCHED {
            let held = *self.blocks.get(position)?;
            let skipped = next.saturating_sub(held.number * BLOCK_LEN);
            let later = self.seen(store, held)? >> skipped << skipped;
            if later != 0 {
                return Some(store.time_and_len(held.entry(later.trailing_zeros().into())).0);
            }
        }
        None
    }

    /// Gives the time in microseconds and the length of each original that is remembered.
    #[inline]
    pub fn for_each(
        &self,
        store: &OriginalStore,
        sqns: RangeInclusive<u64>,
        mut take: impl FnMut(u64, u16),
    ) {
        let (first, last) = sqns.into_inner();
        let blocks = self.blocks.range(self.position(first / BLOCK_LEN)..);
        for &held in blocks.take_while(|held| held.number <= last / BLOCK_LEN) {
            let start = held.number * BLOCK_LEN;
            let (skipped, end) = (first.saturating_sub(start), (last + 1 - start).min(BLOCK_LEN));
            let Some(seen) = self.seen(store, held) else { continue };
            let mut seen = seen >> skipped << skipped & !u64::MAX.unbounded_shl(end as u32);
            let entries = &store.block(held.entry(0)).entries;
            while seen != 0 {
                let packed = entries[seen.trailing_zeros() as usize];
                take(store.recent.wrapping_add_signed(store.after_recent(packed)), packed as u16);
                seen &= seen - 1;
            }
        }
    }

    /// When the originals before and after `sqn` passed, as far as that is known.
    pub fn seen_around(&self, store: &OriginalStore, sqn: u64) -> (Option<Time>, Option<Time>) {
        let mut earlier =
            self.blocks.range(..self.position(sqn / BLOCK_LEN + 1)).rev().take(MAX_BLOCKS_SEARCHED);
        let before = earlier.find_map(|&held| {
            let below = (sqn - held.number * BLOCK_LEN).min(BLOCK_LEN);
            let bits = self.seen(store, held)? & !u64::MAX.unbounded_shl(below as u32);
            bits.checked_ilog2().map(|place| store.time_and_len(held.entry(place.into())).0)
        });
        (before, self.next_after(store, sqn))
    }
}
