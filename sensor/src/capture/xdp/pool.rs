//! The pool of chunks that all rings share: its size, its limits and its mapped memory.
#![allow(unsafe_code, reason = "the memory is shared with the kernel")]

use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use sensor_core::observation::MAX_SHARDS;
use sensor_ebpf::maps::{ChunkEnd, Counter, Cursors, PoolCounters, PoolLimits, Slot};

const CHUNK_BYTES: usize = ChunkEnd::SLOTS * Slot::SIZE;

const _: () = assert!(MAX_SHARDS <= PoolCounters::SHARDS);

#[derive(Clone, Copy, Debug)]
pub struct PoolSize {
    pub cpus: usize,
    pub shards: usize,
    pub limits: PoolLimits,
}

impl PoolSize {
    /// `budget` is for full chunks. Each ring also has the chunk that it writes to.
    pub fn new(budget: usize, cpus: usize, shards: usize) -> PoolSize {
        let total = (budget / CHUNK_BYTES).max(2 * shards);
        // A quarter is reserved, so that a reader that is stuck cannot stop the other shards.
        let each = (total / 4 / shards).max(1);
        let reserved = if shards > 1 { each } else { 0 };
        let limits = PoolLimits {
            total: total as u32,
            shared: (total - shards * reserved) as u32,
            reserved: reserved as u32,
            wake_at: 1 << (each / 2).max(1).ilog2(),
        };
        PoolSize { cpus, shards, limits }
    }

    pub fn rings(&self) -> usize {
        self.cpus * self.shards
    }

    /// With AF_XDP, the shards after the first have no rings.
    pub fn rings_of(&self, shard: usize) -> impl Iterator<Item = usize> + use<> {
        let end = if shard < self.shards { self.rings() } else { 0 };
        (shard..end).step_by(self.shards)
    }

    pub fn slots(&self) -> usize {
        (self.rings() + self.limits.total as usize) * ChunkEnd::SLOTS
    }

    /// The first slot of each chunk that no ring has at the start.
    pub fn free_chunks(&self) -> impl Iterator<Item = u32> + use<> {
        (self.rings() * ChunkEnd::SLOTS..self.slots()).step_by(ChunkEnd::SLOTS).map(|it| it as u32)
    }
}

pub struct Pool {
    pub size: PoolSize,
    cursors: MmapRaw,
    counters: MmapRaw,
    slots: MmapRaw,
}

impl Pool {
    /// Maps the three arrays, and gives each ring its first chunk. The program must not run yet.
    pub fn map(size: PoolSize, [cursors, counters, slots]: [BorrowedFd; 3]) -> io::Result<Pool> {
        let options = |len| MmapOptions::new().len(len).clone();
        let pool = Pool {
            size,
            cursors: options(size.rings() * size_of::<Cursors>()).map_raw(&cursors)?,
            counters: options(size_of::<PoolCounters>()).map_raw(&counters)?,
            slots: options(size.slots() * Slot::SIZE).map_raw_read_only(&slots)?,
        };
        for ring in 0..size.rings() {
            pool.written(ring).store((ring * ChunkEnd::SLOTS) as u64, Ordering::Release);
        }
        Ok(pool)
    }

    /// The slot that the kernel writes next in `ring`.
    pub fn written(&self, ring: usize) -> &AtomicU64 {
        word(&self.cursors, ring * size_of::<Cursors>() + offset_of!(Cursors, written))
    }

    /// The records that the rings of `shard` have ever dropped.
    pub fn dropped(&self, shard: usize) -> u64 {
        let offset = |ring| ring * size_of::<Cursors>() + offset_of!(Cursors, dropped);
        let dropped = |ring| word(&self.cursors, offset(ring)).load(Ordering::Acquire);
        self.size.rings_of(shard).map(dropped).sum()
    }

    /// The IP fragments that were ever written to a ring.
    pub fn fragments(&self) -> u64 {
        word(&self.counters, offset_of!(PoolCounters, fragments)).load(Ordering::Acquire)
    }

    /// The full chunks of `shard` that are not back in the pool.
    pub fn full_chunks(&self, shard: usize) -> u64 {
        self.full_counters(shard)[0].load(Ordering::Relaxed)
    }

    /// Whether `shard` has so many full chunks that its reader must not sleep.
    pub fn is_filling(&self, shard: usize) -> bool {
        self.full_chunks(shard) >= self.size.limits.wake_at.into()
    }

    /// Call this after the chunks are back on the kernel's stack.
    pub fn count_freed(&self, shard: usize, chunks: u64) {
        for counter in self.full_counters(shard) {
            counter.fetch_sub(chunks, Ordering::Release);
        }
    }

    /// The count of full chunks for `shard`, and that for all shards.
    pub fn full_counters(&self, shard: usize) -> [&AtomicU64; 2] {
        let own = offset_of!(PoolCounters, full_by_shard) + shard * size_of::<Counter>();
        [own, offset_of!(PoolCounters, full)].map(|offset| word(&self.counters, offset))
    }

    /// # Safety
    /// The kernel must have published the slots, and their chunk must not be freed while the
    /// slice lives.
    #[inline]
    pub unsafe fn slots(&self, range: Range<usize>) -> &[Slot] {
        assert!(range.start <= range.end && range.end <= self.slots.len() / Slot::SIZE);
        // SAFETY: the slots are inside the mapping, any bits are a valid `Slot`, and the caller
        // promises that the kernel does not write them.
        unsafe {
            std::slice::from_raw_parts(
                self.slots.as_ptr().cast::<Slot>().add(range.start),
                range.len(),
            )
        }
    }
}

fn word(mapping: &MmapRaw, offset: usize) -> &AtomicU64 {
    assert!(offset.is_multiple_of(8) && offset + 8 <= mapping.len());
    // SAFETY: the word is aligned and inside the mapping. The kernel accesses it as a whole.
    unsafe { AtomicU64::from_ptr(mapping.as_mut_ptr().add(offset).cast()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_do_not_depend_on_the_cpus() {
        for cpus in [1, 2, 64] {
            let size = PoolSize::new(8 << 20, cpus, 1);
            let expected = PoolLimits { total: 256, shared: 256, reserved: 0, wake_at: 32 };
            assert_eq!(size.limits, expected);
            assert_eq!(size.slots() * Slot::SIZE, (8 << 20) + cpus * (32 << 10));
            assert_eq!(size.free_chunks().count(), 256);
        }
    }

    #[test]
    fn shards_that_are_stuck_leave_chunks_for_every_other() {
        for (budget, shards, first, last) in [(8 << 20, 8, 192, 8), (64 << 10, 3, 3, 1)] {
            let (limits, mut all) = (PoolSize::new(budget, 64, shards).limits, 0);
            let mut fill = || {
                let own = (0..).find(|own| !limits.allows(*own, all + own)).unwrap();
                all += own;
                own
            };
            let taken: Vec<_> = (0..shards).map(|_| fill()).collect();
            assert_eq!(taken, [vec![first], vec![last; shards - 1]].concat());
            assert!(all <= limits.total.into() && u64::from(limits.wake_at) <= last);
        }
    }
}
