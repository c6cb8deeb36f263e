//! Remembers the time, length and topics of recent originals, for all sessions in one fixed store.
//!
//! The store is a ring of blocks, each for 64 sequence numbers of one session. The oldest block is
//! reused. So nothing is ever freed, and a jump in the sequence numbers costs only one block.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};

use super::lazy_array::LazyArray;
use super::topic_refs::TopicRefs;
use crate::prefetch;
use crate::time::Time;

const BLOCK_LEN: u64 = 64;
/// Bounds the search for a neighbouring original. A long gap that was NAKed has many empty blocks.
const MAX_BLOCKS_SEARCHED: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Original {
    /// Kept to the microsecond.
    pub at: Time,
    pub len: u16,
    pub digest: Option<u32>,
    pub topic_refs: TopicRefs,
}

/// An original in 16 bytes. Few captures have digests, so those are stored in the block.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct PackedOriginal {
    /// The low 48 bits of the time in microseconds, above the length.
    time_and_len: u64,
    topic_refs: TopicRefs,
}

/// What else happened to a sequence number.
#[derive(Clone, Copy)]
pub enum RepairFlag {
    Naked,
    Resent,
}

#[derive(Default)]
struct Block {
    /// A bit for each of its entries that holds an original.
    seen: u64,
    /// For each [`RepairFlag`], a bit for each entry that has it.
    repairs: [u64; 2],
    digests: Option<Box<[u32; BLOCK_LEN as usize]>>,
}

pub struct OriginalStore {
    blocks: Vec<Block>,
    /// The entries of each block. They are separate, so that reusing a block touches little memory.
    entries: LazyArray<[PackedOriginal; BLOCK_LEN as usize]>,
    capacity: u64,
    allocated: u64,
    /// A recent time, in microseconds, which gives the entries' times their high bits.
    recent: u64,
}

#[derive(Clone, Copy, Default)]
struct BlockRef {
    /// The block's first sequence number, divided by `BLOCK_LEN`.
    number: u64,
    slot: usize,
    /// The block is reused when the store has allocated more blocks than this.
    valid_through: u64,
}

impl OriginalStore {
    pub fn new(datagrams: usize) -> Self {
        let capacity = (datagrams as u64).div_ceil(BLOCK_LEN).max(2);
        let entries = LazyArray::new(capacity as usize);
        Self { blocks: Vec::new(), entries, capacity, allocated: 0, recent: 0 }
    }

    fn allocate(&mut self, number: u64) -> BlockRef {
        let slot = (self.allocated % self.capacity) as usize;
        match self.blocks.get_mut(slot) {
            Some(block) => *block = Block::default(),
            None => {
                self.blocks.push(Block::default());
                self.entries.populate(slot);
            }
        }
        let valid_through = self.allocated + self.capacity;
        self.allocated += 1;
        BlockRef { number, slot, valid_through }
    }

    #[inline]
    fn holds(&self, held: &BlockRef) -> bool {
        self.allocated <= held.valid_through
    }

    fn original(&self, slot: usize, index: u32) -> Original {
        let PackedOriginal { time_and_len, topic_refs } =
            self.entries.items()[slot][index as usize];
        let ahead = (time_and_len & !0xffff).wrapping_sub(self.recent << 16) as i64 >> 16;
        let at = Time(self.recent.saturating_add_signed(ahead).saturating_mul(1_000));
        let digest = self.blocks[slot].digests.as_ref().map(|digests| digests[index as usize]);
        Original { at, len: time_and_len as u16, digest: digest.filter(|&it| it != 0), topic_refs }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup {
    Seen(Original),
    Unseen,
    Forgotten,
}

/// The blocks of the store that belong to one session.
#[derive(Default)]
#[repr(C)]
pub struct OriginalIndex {
    /// The block last written, which the next original most likely belongs in.
    current: BlockRef,
    /// The current block's `seen` bits. They are written back when another block becomes current.
    current_seen: u64,
    /// In order of sequence numbers.
    blocks: VecDeque<BlockRef>,
    forgotten_below: u64,
}

impl OriginalIndex {
    #[inline(always)]
    pub fn record(&mut self, store: &mut OriginalStore, sqn: u64, original: Original) {
        let number = sqn / BLOCK_LEN;
        if self.current.number != number || !store.holds(&self.current) {
            self.change_block(store, sqn, original.at);
        }
        let (entries, index) =
            (&mut store.entries.items_mut()[self.current.slot], (sqn % BLOCK_LEN) as usize);
        self.current_seen |= 1 << index;
        let time_and_len = (original.at.0 / 1_000) << 16 | u64::from(original.len);
        entries[index] = PackedOriginal { time_and_len, topic_refs: original.topic_refs };
        prefetch::line(entries.as_ptr().wrapping_add(index + 1));
        if let Some(digest) = original.digest {
            store.blocks[self.current.slot].digests.get_or_insert_with(|| Box::new([0; _]))
                [index] = digest;
        }
    }

    #[inline(never)]
    fn change_block(&mut self, store: &mut OriginalStore, sqn: u64, now: Time) {
        if self.current_seen != 0 && store.holds(&self.current) {
            store.blocks[self.current.slot].seen = self.current_seen;
        }
        store.recent = now.0 / 1_000;
        self.current = self.block_for(store, sqn);
        self.current_seen = store.blocks[self.current.slot].seen;
    }

    /// The block's slot, unless it has been overwritten, and its `seen` bits.
    fn block(&self, store: &OriginalStore, held: &BlockRef) -> Option<(usize, u64)> {
        let is_current = held.valid_through == self.current.valid_through;
        let seen = || if is_current { self.current_seen } else { store.blocks[held.slot].seen };
        store.holds(held).then(|| (held.slot, seen()))
    }

    /// Prefetches what `change_block` will read.
    pub fn prefetch(&self, store: &OriginalStore) {
        prefetch::ends(&self.blocks);
        prefetch::line(store.blocks.as_ptr().wrapping_add(self.current.slot));
    }

    /// The caller must check that `sqn` is not forgotten.
    pub fn note_repair(&mut self, store: &mut OriginalStore, sqn: u64, repair: RepairFlag) {
        let held = self.block_for(store, sqn);
        store.blocks[held.slot].repairs[repair as usize] |= 1 << (sqn % BLOCK_LEN);
    }

    /// Whether `sqn` was NAKed, and whether it was resent.
    pub fn repairs(&self, store: &OriginalStore, sqn: u64) -> [bool; 2] {
        let block = self.block_of(sqn).and_then(|held| self.block(store, held));
        block
            .map_or([0; 2], |(slot, _)| store.blocks[slot].repairs)
            .map(|bits| bits >> (sqn % BLOCK_LEN) & 1 == 1)
    }

    /// Sequence numbers below the result may have been forgotten.
    pub fn remembered_from(&self, store: &OriginalStore) -> u64 {
        let overwritten = self.blocks.iter().take_while(|held| !store.holds(held)).last();
        overwritten.map_or(0, |held| (held.number + 1) * BLOCK_LEN).max(self.forgotten_below)
    }

    fn block_of(&self, sqn: u64) -> Option<&BlockRef> {
        self.blocks
            .get(self.position(sqn / BLOCK_LEN))
            .filter(|held| held.number == sqn / BLOCK_LEN)
    }

    /// Drops the references to blocks that the store has reused.
    pub fn trim(&mut self, store: &OriginalStore) {
        while let Some(oldest) = self.blocks.pop_front_if(|held| !store.holds(held)) {
            self.forgotten_below = self.forgotten_below.max((oldest.number + 1) * BLOCK_LEN);
        }
        if self.blocks.capacity() > 4 * (self.blocks.len() + 4) {
            self.blocks.shrink_to(2 * self.blocks.len());
        }
    }

    #[inline(always)]
    fn block_for(&mut self, store: &mut OriginalStore, sqn: u64) -> BlockRef {
        let number = sqn / BLOCK_LEN;
        self.trim(store);
        // If this block was forgotten, it is valid again from this original on.
        self.forgotten_below = self.forgotten_below.min(sqn);
        let position = self.position(number);
        match self.blocks.get_mut(position).filter(|held| held.number == number) {
            Some(held) if store.holds(held) => *held,
            overwritten => {
                let held = store.allocate(number);
                match overwritten {
                    Some(overwritten) => *overwritten = held,
                    None => self.blocks.insert(position, held),
                }
                held
            }
        }
    }

    /// Where the block of that number is, or would be.
    fn position(&self, number: u64) -> usize {
        let behind = self.blocks.back().and_then(|newest| newest.number.checked_sub(number));
        let Some(behind) = behind else { return self.blocks.len() };
        // Blocks are usually consecutive, so guess first: a binary search misses the cache often.
        (self.blocks.len() - 1)
            .checked_sub(behind as usize)
            .filter(|&guess| self.blocks[guess].number == number)
            .unwrap_or_else(|| self.blocks.partition_point(|held| held.number < number))
    }

    pub fn look_up(&self, store: &OriginalStore, sqn: u64) -> Lookup {
        let index = (sqn % BLOCK_LEN) as u32;
        match self.block_of(sqn).map(|held| self.block(store, held)) {
            Some(Some((slot, seen))) if seen >> index & 1 == 1 => {
                Lookup::Seen(store.original(slot, index))
            }
            Some(None) => Lookup::Forgotten,
            _ if sqn < self.forgotten_below => Lookup::Forgotten,
            _ => Lookup::Unseen,
        }
    }

    /// The first original seen after `sqn`, unless one between may have been forgotten.
    pub fn next_after(&self, store: &OriginalStore, sqn: u64) -> Option<Original> {
        let next = sqn + 1;
        if next < self.forgotten_below {
            return None;
        }
        for held in self.blocks.range(self.position(next / BLOCK_LEN)..).take(MAX_BLOCKS_SEARCHED) {
            let (slot, seen) = self.block(store, held)?;
            let skipped = next.saturating_sub(held.number * BLOCK_LEN);
            let later = seen >> skipped << skipped;
            if later != 0 {
                return Some(store.original(slot, later.trailing_zeros()));
            }
        }
        None
    }

    /// When the originals before and after `sqn` passed, as far as that is known.
    pub fn seen_around(&self, store: &OriginalStore, sqn: u64) -> (Option<Time>, Option<Time>) {
        let mut earlier =
            self.blocks.range(..self.position(sqn / BLOCK_LEN + 1)).rev().take(MAX_BLOCKS_SEARCHED);
        let before = earlier.find_map(|held| {
            let (slot, seen) = self.block(store, held)?;
            let below = (sqn - held.number * BLOCK_LEN).min(BLOCK_LEN);
            let bits = seen & !u64::MAX.unbounded_shl(below as u32);
            bits.checked_ilog2().map(|index| store.original(slot, index).at)
        });
        (before, self.next_after(store, sqn).map(|original| original.at))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn agrees_with_a_plain_map_while_there_is_room() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut store, mut index) = (OriginalStore::new(1 << 20), OriginalIndex::default());
        let mut plain = BTreeMap::new();
        for at in (0..2_000).map(|micros| Time(1_700_000_000_000_000_000 + micros * 1_000)) {
            let sqn = random.u64(1_000..30_000);
            index.record(&mut store, sqn, Original { at, ..Original::default() });
            plain.insert(sqn, at);
        }
        for sqn in 900..30_100 {
            let seen = plain
                .get(&sqn)
                .map_or(Lookup::Unseen, |&at| Lookup::Seen(Original { at, ..Original::default() }));
            assert_eq!(index.look_up(&store, sqn), seen);
            let next = plain.range(sqn + 1..).next().map(|(_, &at)| at);
            let before = plain.range(..sqn).next_back().map(|(_, &at)| at);
            assert_eq!(index.seen_around(&store, sqn), (before, next));
        }
    }

    #[test]
    fn a_busy_session_makes_another_forget_but_never_misremember() {
        let mut store = OriginalStore::new(256);
        let (mut slow, mut busy) = (OriginalIndex::default(), OriginalIndex::default());
        slow.record(&mut store, 1_000, Original::default());
        for sqn in 64..10_000 {
            busy.record(&mut store, sqn, Original::default());
        }
        assert_eq!(store.blocks.len(), 4);
        assert!(matches!(slow.look_up(&store, 1_000), Lookup::Forgotten));
        assert!(slow.next_after(&store, 999).is_none());
        assert!(matches!(busy.look_up(&store, 100), Lookup::Forgotten));
        assert!(matches!(busy.look_up(&store, 9_999), Lookup::Seen(_)));
        slow.record(&mut store, 1_001, Original::default());
        assert!(matches!(slow.look_up(&store, 1_000), Lookup::Forgotten));
        assert!(matches!(slow.look_up(&store, 1_001), Lookup::Seen(_)));
    }
}
