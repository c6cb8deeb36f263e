//! Remembers the time, length and topics of recent originals, for all of a shard's sessions.
//!
//! The store is a queue of blocks, each for 64 sequence numbers of one session. The oldest block is
//! reused. So a jump in the sequence numbers costs only one block.

mod index;
#[cfg(test)]
mod tests;

pub use index::{Lookup, OriginalIndex};

use super::topic_refs::TopicRefs;
use crate::prefetch;
use crate::time::Time;

pub const BLOCK_LEN: u64 = 64;
/// Memory is allocated for this many blocks at a time.
const CHUNK_BLOCKS: u64 = 64;

type PerEntry<T> = [T; BLOCK_LEN as usize];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Original {
    /// Kept to the microsecond.
    pub at: Time,
    pub len: u16,
    pub digest: Option<u32>,
    pub topic_refs: TopicRefs,
}

/// What else happened to a sequence number.
#[derive(Clone, Copy)]
pub enum RepairFlag {
    Naked,
    Resent,
}

/// It is nine cache lines long. With eight, sessions that send in step would all write to the same
/// few sets of the cache.
#[repr(C, align(64))]
struct Block {
    /// The low 48 bits of each original's time in microseconds, above its length.
    entries: PerEntry<u64>,
    /// A bit for each of its entries that holds an original.
    seen: u64,
    /// For each [`RepairFlag`], a bit for each entry that has it.
    repairs: [u64; 2],
    /// The topic of the first entry. If there is no list, each further entry has the next message
    /// of the same topic.
    first_topic: TopicRefs,
    topics: Option<Box<PerEntry<TopicRefs>>>,
    digests: Option<Box<PerEntry<u32>>>,
}

type Chunk = [Block; CHUNK_BLOCKS as usize];

/// A place in the store: the low bits of its block's serial number, and its place in the block.
#[derive(Clone, Copy, Default)]
pub struct Entry(u32);

impl Entry {
    #[inline(always)]
    fn new(serial: u64, sqn: u64) -> Self {
        Self((serial * BLOCK_LEN + sqn % BLOCK_LEN) as u32)
    }

    #[inline(always)]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    #[inline(always)]
    pub fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }

    #[inline(always)]
    fn place(self) -> usize {
        self.0 as usize % BLOCK_LEN as usize
    }
}

pub struct OriginalStore {
    /// A circle by serial number. Its length is a power of two.
    chunks: Vec<Option<Box<Chunk>>>,
    /// The chunk that was emptied last, for the next that is needed.
    spare: Option<Box<Chunk>>,
    /// The serial numbers of the oldest block that is held, and of the next block.
    oldest: u64,
    next: u64,
    /// The same range as the first entry and a count, which is quicker to test.
    held: (Entry, u32),
    max_blocks: u64,
    /// A recent time, in microseconds, which gives the entries' times their high bits.
    recent: u64,
}

fn blocks_for(datagrams: usize) -> u64 {
    (datagrams as u64).div_ceil(BLOCK_LEN)
}

/// How many blocks each shard may hold. The busy shards share what the others leave.
pub fn share(datagrams: usize, held: &[u64]) -> u64 {
    let (all, even) = (blocks_for(datagrams), blocks_for(datagrams) / held.len() as u64);
    let below_even = || held.iter().filter(|&&blocks| blocks < even);
    match (held.len() - below_even().count()) as u64 {
        0 => even,
        busy => (all - below_even().sum::<u64>()) / busy,
    }
}

impl OriginalStore {
    pub fn new(datagrams: usize, shards: u32) -> Self {
        let chunks = (blocks_for(datagrams) / CHUNK_BLOCKS + 2).next_power_of_two();
        let chunks = (0..chunks).map(|_| None).collect();
        // Serial number 0 stands for no block.
        let (spare, held, max_blocks, recent) = Default::default();
        let mut store = Self { chunks, spare, oldest: 1, next: 1, held, max_blocks, recent };
        store.limit(blocks_for(datagrams) / u64::from(shards));
        store
    }

    #[inline(always)]
    pub fn blocks(&self) -> u64 {
        self.next - self.oldest
    }

    /// `max_blocks` must come from [`share`].
    pub fn limit(&mut self, max_blocks: u64) {
        self.max_blocks = max_blocks.max(2);
        while self.blocks() > self.max_blocks {
            self.forget_oldest();
        }
    }

    fn note_held(&mut self) {
        self.held = (Entry::new(self.oldest, 0), (self.blocks() * BLOCK_LEN) as u32);
    }

    fn forget_oldest(&mut self) {
        self.oldest += 1;
        self.note_held();
        if self.oldest.is_multiple_of(CHUNK_BLOCKS) {
            let index = self.chunk_index(Entry::new(self.oldest - 1, 0));
            self.spare = self.chunks[index].take();
        }
    }

    /// Returns the new block's serial number.
    fn allocate(&mut self) -> u64 {
        if self.blocks() == self.max_blocks {
            self.forget_oldest();
        }
        let (entry, serial) = (Entry::new(self.next, 0), self.next);
        let index = self.chunk_index(entry);
        self.chunks[index].get_or_insert_with(|| self.spare.take().unwrap_or_else(new_chunk));
        let block = self.block_mut(entry);
        (block.seen, block.repairs, block.first_topic, block.topics, block.digests) =
            Default::default();
        self.next += 1;
        self.note_held();
        serial
    }

    #[inline(always)]
    fn holds(&self, serial: u64) -> bool {
        serial >= self.oldest
    }

    #[inline(always)]
    pub fn holds_entry(&self, entry: Entry) -> bool {
        let (first, count) = self.held;
        entry.0.wrapping_sub(first.0) < count
    }

    #[inline(always)]
    fn chunk_index(&self, entry: Entry) -> usize {
        (entry.0 as usize / (CHUNK_BLOCKS * BLOCK_LEN) as usize) & (self.chunks.len() - 1)
    }

    #[inline(always)]
    fn chunk(&self, entry: Entry) -> &Chunk {
        self.chunks[self.chunk_index(entry)].as_ref().expect("the store holds the entry")
    }

    #[inline(always)]
    fn chunk_mut(&mut self, entry: Entry) -> &mut Chunk {
        let index = self.chunk_index(entry);
        self.chunks[index].as_mut().expect("the store holds the entry")
    }

    #[inline(always)]
    fn block(&self, entry: Entry) -> &Block {
        &self.chunk(entry)[(u64::from(entry.0) / BLOCK_LEN % CHUNK_BLOCKS) as usize]
    }

    #[inline(always)]
    fn block_mut(&mut self, entry: Entry) -> &mut Block {
        &mut self.chunk_mut(entry)[(u64::from(entry.0) / BLOCK_LEN % CHUNK_BLOCKS) as usize]
    }

    #[inline(always)]
    pub fn set_time_and_len(&mut self, entry: Entry, at: Time, len: u16) {
        let packed = &mut self.block_mut(entry).entries[entry.place()];
        *packed = (at.0 / 1_000) << 16 | u64::from(len);
        prefetch::line(std::ptr::from_ref(packed).wrapping_add(1));
    }

    /// Gives the block a list of topics, if it has none yet.
    #[inline(always)]
    pub fn set_topics(&mut self, entry: Entry, topic_refs: TopicRefs) {
        let Block { first_topic, topics, .. } = self.block_mut(entry);
        let list = || Box::new(std::array::from_fn(|place| first_topic.later(place as u32)));
        topics.get_or_insert_with(list)[entry.place()] = topic_refs;
    }

    #[inline(never)]
    pub fn set_digest(&mut self, entry: Entry, digest: u32) {
        self.block_mut(entry).digests.get_or_insert_with(|| Box::new([0; _]))[entry.place()] =
            digest;
    }

    #[inline(always)]
    fn time_and_len(&self, entry: Entry) -> (Time, u16) {
        let packed = self.block(entry).entries[entry.place()];
        let micros = self.recent.saturating_add_signed(self.after_recent(packed));
        (Time(micros.saturating_mul(1_000)), packed as u16)
    }

    /// In microseconds.
    #[inline(always)]
    fn after_recent(&self, packed: u64) -> i64 {
        packed.wrapping_sub(self.recent << 16) as i64 >> 16
    }

    #[inline(always)]
    fn original(&self, entry: Entry) -> Original {
        let ((at, len), block, place) =
            (self.time_and_len(entry), self.block(entry), entry.place());
        let digest = block.digests.as_ref().map(|digests| digests[place]).filter(|&it| it != 0);
        let listed = block.topics.as_ref().map(|topics| topics[place]);
        Original {
            at,
            len,
            digest,
            topic_refs: listed.unwrap_or(block.first_topic.later(place as u32)),
        }
    }
}

fn new_chunk() -> Box<Chunk> {
    let block = || {
        let (seen, repairs, first_topic, topics, digests) = Default::default();
        Block { entries: [0; _], seen, repairs, first_topic, topics, digests }
    };
    let blocks: Box<[Block]> = std::iter::repeat_with(block).take(CHUNK_BLOCKS as usize).collect();
    blocks.try_into().ok().expect("it has that length")
}
