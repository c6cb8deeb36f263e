//! The reading end of a ring: the chain of chunks that one CPU writes for one shard.
#![allow(unsafe_code, reason = "the memory is shared with the kernel")]

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sensor_ebpf::maps::{ChunkEnd, Slot};

use super::pool::Pool;

pub struct RingReader {
    pool: Arc<Pool>,
    number: usize,
    /// The slots from `read` up to `end` are published, and lie in one chunk.
    read: usize,
    end: usize,
    /// The first slot of the next chunk, if this one is full.
    next: Option<usize>,
    /// The kernel's position at the last refresh.
    written: usize,
    /// The first slot of each chunk that has been read, and must go back to the pool.
    pub finished: Vec<u32>,
}

impl RingReader {
    /// A ring must have only one reader.
    pub fn new(pool: Arc<Pool>, number: usize) -> RingReader {
        let read = number * ChunkEnd::SLOTS;
        RingReader { pool, number, read, end: read, next: None, written: read, finished: vec![] }
    }

    /// Finds the slots that the kernel has published.
    pub fn refresh(&mut self) {
        self.written = self.pool.written(self.number).load(Ordering::Acquire) as usize;
        self.find_end();
        self.consume(0);
    }

    /// The next packets, up to the end of their chunk.
    #[inline]
    pub fn unread(&self) -> &[Slot] {
        // SAFETY: the slots are published. Their chunk is finished only in `consume`, which needs
        // this borrow to end.
        unsafe { self.pool.slots(self.read..self.end) }
    }

    #[inline]
    pub fn consume(&mut self, slots: usize) {
        self.read += slots;
        while self.read == self.end
            && let Some(next) = self.next
        {
            self.finished.push((self.read - self.read % ChunkEnd::SLOTS) as u32);
            self.read = next;
            self.find_end();
        }
    }

    fn find_end(&mut self) {
        let last = ChunkEnd::position(self.read as u64);
        (self.end, self.next) = if last == ChunkEnd::position(self.written as u64) {
            (self.written, None)
        } else {
            // SAFETY: the kernel has left the chunk, and the chunk is not finished yet.
            let slot = unsafe { self.pool.slots(last as usize..last as usize + 1) };
            let chunk: ChunkEnd = bytemuck::cast(slot[0]);
            (chunk.end as usize, Some(chunk.next as usize))
        };
    }
}
