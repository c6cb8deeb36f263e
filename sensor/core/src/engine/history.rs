//! Remembers the time, length and topics of recent originals, for all sessions in one fixed store.
//!
//! The store is a ring of blocks, each for 64 sequence numbers of one session. The oldest block is
//! reused. So nothing is ever freed, and a jump in the sequence numbers costs only one block.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};

use super::cargo::Cargo;
use super::reserve::Reserve;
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
    pub cargo: Cargo,
}

/// An original in 16 bytes. Few captures have digests, so those are stored in the block.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Entry {
    /// The low 48 bits of the time in microseconds, above the length.
    time_and_len: u64,
    cargo: Cargo,
}

/// What else happened to a sequence number.
#[derive(Clone, Copy)]
pub enum Repair {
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

pub struct History {
    blocks: Vec<Block>,
    /// The entries of each block. They are separate, so that reusing a block touches little memory.
    entries: Reserve<[Entry; BLOCK_LEN as usize]>,
    capacity: u64,
    handed_out: u64,
    /// A recent time, in microseconds, which gives the entries' times their high bits.
    recent: u64,
}

#[derive(Clone, Copy, Default)]
struct Lease {
    /// The block's first sequence number, divided by `BLOCK_LEN`.
    number: u64,
    slot: usize,
    /// The block is reused when the store has allocated more blocks than this.
    good_through: u64,
}

impl History {
    pub fn new(datagrams: usize) -> Self {
        let capacity = (datagrams as u64).div_ceil(BLOCK_LEN).max(2);
        let entries = Reserve::new(capacity as usize);
        Self { blocks: Vec::new(), entries, capacity, handed_out: 0, recent: 0 }
    }

    fn lease(&mut self, number: u64) -> Lease {
        let slot = (self.handed_out % self.capacity) as usize;
        match self.blocks.get_mut(slot) {
            Some(block) => *block = Block::default(),
            None => {
                self.blocks.push(Block::default());
                self.entries.reach(slot);
            }
        }
        let good_through = self.handed_out + self.capacity;
        self.handed_out += 1;
        Lease { number, slot, good_through }
    }

    #[inline]
    fn holds(&self, lease: &Lease) -> bool {
        self.handed_out <= lease.good_through
    }

    fn original(&self, slot: usize, index: u32) -> Original {
        let Entry { time_and_len, cargo } = self.entries.items()[slot][index as usize];
        let ahead = (time_and_len & !0xffff).wrapping_sub(self.recent << 16) as i64 >> 16;
        Original {
            at: Time(self.recent.saturating_add_signed(ahead).saturating_mul(1_000)),
            len: time_and_len as u16,
            digest: self.blocks[slot]
                .digests
                .as_ref()
                .map(|digests| digests[index as usize])
                .filter(|&digest| digest != 0),
            cargo,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Recall {
    Seen(Original),
    Unseen,
    Forgotten,
}

/// The blocks of the store that belong to one session.
#[derive(Default)]
#[repr(C)]
pub struct Track {
    /// The block last written, which the next original most likely belongs in.
    current: Lease,
    /// The current block's `seen` bits. They are written back when another block becomes current.
    current_seen: u64,
    /// In order of sequence numbers.
    leases: VecDeque<Lease>,
    forgotten_below: u64,
}

impl Track {
    #[inline(always)]
    pub fn record(&mut self, history: &mut History, sqn: u64, original: Original) {
        let number = sqn / BLOCK_LEN;
        if self.current.number != number || !history.holds(&self.current) {
            self.change_block(history, sqn, original.at);
        }
        let (entries, index) =
            (&mut history.entries.items_mut()[self.current.slot], (sqn % BLOCK_LEN) as usize);
        self.current_seen |= 1 << index;
        let time_and_len = (original.at.0 / 1_000) << 16 | u64::from(original.len);
        entries[index] = Entry { time_and_len, cargo: original.cargo };
        prefetch::line(entries.as_ptr().wrapping_add(index + 1));
        if let Some(digest) = original.digest {
            history.blocks[self.current.slot].digests.get_or_insert_with(|| Box::new([0; _]))
                [index] = digest;
        }
    }

    #[inline(never)]
    fn change_block(&mut self, history: &mut History, sqn: u64, now: Time) {
        if self.current_seen != 0 && history.holds(&self.current) {
            history.blocks[self.current.slot].seen = self.current_seen;
        }
        history.recent = now.0 / 1_000;
        self.current = self.lease_for(history, sqn);
        self.current_seen = history.blocks[self.current.slot].seen;
    }

    /// The block's slot, unless it has been overwritten, and its `seen` bits.
    fn block(&self, history: &History, lease: &Lease) -> Option<(usize, u64)> {
        let is_current = lease.good_through == self.current.good_through;
        let seen = || if is_current { self.current_seen } else { history.blocks[lease.slot].seen };
        history.holds(lease).then(|| (lease.slot, seen()))
    }

    /// Prefetches what `change_block` will read.
    pub fn prefetch(&self, history: &History) {
        prefetch::ends(&self.leases);
        prefetch::line(history.blocks.as_ptr().wrapping_add(self.current.slot));
    }

    /// The caller must check that `sqn` is not forgotten.
    pub fn note_repair(&mut self, history: &mut History, sqn: u64, repair: Repair) {
        let lease = self.lease_for(history, sqn);
        history.blocks[lease.slot].repairs[repair as usize] |= 1 << (sqn % BLOCK_LEN);
    }

    /// Whether `sqn` was NAKed, and whether it was resent.
    pub fn repairs(&self, history: &History, sqn: u64) -> [bool; 2] {
        let block = self.lease_of(sqn).and_then(|lease| self.block(history, lease));
        block
            .map_or([0; 2], |(slot, _)| history.blocks[slot].repairs)
            .map(|bits| bits >> (sqn % BLOCK_LEN) & 1 == 1)
    }

    /// Sequence numbers below the result may have been forgotten.
    pub fn remembered_from(&self, history: &History) -> u64 {
        let overwritten = self.leases.iter().take_while(|lease| !history.holds(lease)).last();
        overwritten.map_or(0, |lease| (lease.number + 1) * BLOCK_LEN).max(self.forgotten_below)
    }

    fn lease_of(&self, sqn: u64) -> Option<&Lease> {
        self.leases
            .get(self.position(sqn / BLOCK_LEN))
            .filter(|lease| lease.number == sqn / BLOCK_LEN)
    }

    /// Drops the references to blocks that the store has reused.
    pub fn trim(&mut self, history: &History) {
        while let Some(oldest) = self.leases.pop_front_if(|lease| !history.holds(lease)) {
            self.forgotten_below = self.forgotten_below.max((oldest.number + 1) * BLOCK_LEN);
        }
        if self.leases.capacity() > 4 * (self.leases.len() + 4) {
            self.leases.shrink_to(2 * self.leases.len());
        }
    }

    #[inline(always)]
    fn lease_for(&mut self, history: &mut History, sqn: u64) -> Lease {
        let number = sqn / BLOCK_LEN;
        self.trim(history);
        // If this block was forgotten, it is valid again from this original on.
        self.forgotten_below = self.forgotten_below.min(sqn);
        let position = self.position(number);
        match self.leases.get_mut(position).filter(|lease| lease.number == number) {
            Some(lease) if history.holds(lease) => *lease,
            overwritten => {
                let lease = history.lease(number);
                match overwritten {
                    Some(overwritten) => *overwritten = lease,
                    None => self.leases.insert(position, lease),
                }
                lease
            }
        }
    }

    /// Where the block of that number is, or would be.
    fn position(&self, number: u64) -> usize {
        let behind = self.leases.back().and_then(|newest| newest.number.checked_sub(number));
        let Some(behind) = behind else { return self.leases.len() };
        // Blocks are usually consecutive, so guess first: a binary search misses the cache often.
        (self.leases.len() - 1)
            .checked_sub(behind as usize)
            .filter(|&guess| self.leases[guess].number == number)
            .unwrap_or_else(|| self.leases.partition_point(|lease| lease.number < number))
    }

    pub fn recall(&self, history: &History, sqn: u64) -> Recall {
        let index = (sqn % BLOCK_LEN) as u32;
        match self.lease_of(sqn).map(|lease| self.block(history, lease)) {
            Some(Some((slot, seen))) if seen >> index & 1 == 1 => {
                Recall::Seen(history.original(slot, index))
            }
            Some(None) => Recall::Forgotten,
            _ if sqn < self.forgotten_below => Recall::Forgotten,
            _ => Recall::Unseen,
        }
    }

    /// The first original seen after `sqn`, unless one between may have been forgotten.
    pub fn next_after(&self, history: &History, sqn: u64) -> Option<Original> {
        let next = sqn + 1;
        if next < self.forgotten_below {
            return None;
        }
        for lease in self.leases.range(self.position(next / BLOCK_LEN)..).take(MAX_BLOCKS_SEARCHED)
        {
            let (slot, seen) = self.block(history, lease)?;
            let skipped = next.saturating_sub(lease.number * BLOCK_LEN);
            let later = seen >> skipped << skipped;
            if later != 0 {
                return Some(history.original(slot, later.trailing_zeros()));
            }
        }
        None
    }

    /// When the originals before and after `sqn` passed, as far as that is known.
    pub fn seen_around(&self, history: &History, sqn: u64) -> (Option<Time>, Option<Time>) {
        let mut earlier =
            self.leases.range(..self.position(sqn / BLOCK_LEN + 1)).rev().take(MAX_BLOCKS_SEARCHED);
        let before = earlier.find_map(|lease| {
            let (slot, seen) = self.block(history, lease)?;
            let below = (sqn - lease.number * BLOCK_LEN).min(BLOCK_LEN);
            let bits = seen & !u64::MAX.unbounded_shl(below as u32);
            bits.checked_ilog2().map(|index| history.original(slot, index).at)
        });
        (before, self.next_after(history, sqn).map(|original| original.at))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn agrees_with_a_plain_map_while_there_is_room() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut history, mut track) = (History::new(1 << 20), Track::default());
        let mut plain = BTreeMap::new();
        for at in (0..2_000).map(|micros| Time(1_700_000_000_000_000_000 + micros * 1_000)) {
            let sqn = random.u64(1_000..30_000);
            track.record(&mut history, sqn, Original { at, ..Original::default() });
            plain.insert(sqn, at);
        }
        for sqn in 900..30_100 {
            let seen = plain
                .get(&sqn)
                .map_or(Recall::Unseen, |&at| Recall::Seen(Original { at, ..Original::default() }));
            assert_eq!(track.recall(&history, sqn), seen);
            let next = plain.range(sqn + 1..).next().map(|(_, &at)| at);
            let before = plain.range(..sqn).next_back().map(|(_, &at)| at);
            assert_eq!(track.seen_around(&history, sqn), (before, next));
        }
    }

    #[test]
    fn a_busy_session_makes_another_forget_but_never_misremember() {
        let mut history = History::new(256);
        let (mut slow, mut busy) = (Track::default(), Track::default());
        slow.record(&mut history, 1_000, Original::default());
        for sqn in 64..10_000 {
            busy.record(&mut history, sqn, Original::default());
        }
        assert_eq!(history.blocks.len(), 4);
        assert!(matches!(slow.recall(&history, 1_000), Recall::Forgotten));
        assert!(slow.next_after(&history, 999).is_none());
        assert!(matches!(busy.recall(&history, 100), Recall::Forgotten));
        assert!(matches!(busy.recall(&history, 9_999), Recall::Seen(_)));
        slow.record(&mut history, 1_001, Original::default());
        assert!(matches!(slow.recall(&history, 1_000), Recall::Forgotten));
        assert!(matches!(slow.recall(&history, 1_001), Recall::Seen(_)));
    }
}
