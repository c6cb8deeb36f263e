//! The reading end of a ring that one CPU's XDP program writes.
#![allow(unsafe_code, reason = "the memory is shared with the kernel")]

use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use sensor_core::observation::LOOKAHEAD;
use sensor_core::prefetch;
use sensor_ebpf::Record;
use sensor_ebpf::maps::{Cursors, Slot};

pub struct RingReader {
    cursors: Arc<MmapRaw>,
    slots: Arc<MmapRaw>,
    number: usize,
    len: usize,
    /// The kernel does not write the slots from `read` up to `written`.
    read: u64,
    written: u64,
}

impl RingReader {
    /// Maps `count` rings of `len` slots each.
    pub fn map(
        cursors: BorrowedFd,
        slots: BorrowedFd,
        count: usize,
        len: usize,
    ) -> io::Result<Vec<Self>> {
        assert!(len.is_power_of_two());
        let cursors = MmapOptions::new().len(count * size_of::<Cursors>()).map_raw(&cursors)?;
        let slots = MmapOptions::new().len(count * len * Slot::SIZE).map_raw_read_only(&slots)?;
        let shared = std::iter::repeat_n((Arc::new(cursors), Arc::new(slots)), count).enumerate();
        let ring =
            |(number, (cursors, slots))| Self { cursors, slots, number, len, read: 0, written: 0 };
        Ok(shared.map(ring).collect())
    }

    pub fn capacity(&self) -> usize {
        self.len
    }

    /// Finds the slots that the kernel has published. Returns the share of the ring that is in use.
    pub fn refresh(&mut self) -> f64 {
        self.written = self.cursor::<{ offset_of!(Cursors, written) }>().load(Ordering::Acquire);
        (self.written - self.read) as f64 / self.len as f64
    }

    /// Lets the kernel reuse the slots that have been read.
    pub fn release(&mut self) {
        self.cursor::<{ offset_of!(Cursors, read) }>().store(self.read, Ordering::Release);
    }

    #[inline]
    pub fn next_timestamp(&self) -> Option<u64> {
        self.slot(0).map(|slot| slot.at)
    }

    /// A record some slots ahead, for prefetching only: that slot may hold body bytes instead.
    #[inline]
    pub fn look_ahead(&self) -> Option<&Record> {
        prefetch::line_for_once(self.address(3 * LOOKAHEAD));
        self.slot(LOOKAHEAD).map(|slot| &slot.record)
    }

    /// The next packet and its body. A body that spans slots is copied into `joined`.
    #[inline]
    pub fn peek<'a>(&'a self, joined: &'a mut Vec<u8>) -> (&'a Slot, &'a [u8]) {
        let first = self.slot(0).expect("the caller has seen the packet's timestamp");
        let captured = usize::from(first.captured);
        if captured <= Slot::BODY {
            return (first, &first.body[..captured]);
        }
        first.body[..].clone_into(joined);
        for slot in (1..Slot::span(captured)).map_while(|ahead| self.slot(ahead)) {
            joined.extend_from_slice(bytemuck::bytes_of(slot));
        }
        (first, &joined[..captured])
    }

    /// Moves past the next packet.
    #[inline]
    pub fn advance(&mut self) {
        self.read += self.slot(0).map_or(0, |slot| Slot::span(slot.captured.into())) as u64;
    }

    /// The slot that is `ahead` slots after the read position, if the kernel has published it.
    #[inline]
    fn slot(&self, ahead: usize) -> Option<&Slot> {
        // SAFETY: the address is inside the mapping, and any bits are a valid `Slot`. The kernel
        // does not write a published slot until `release`, which needs this borrow to end.
        (self.read + (ahead as u64) < self.written).then(|| unsafe { &*self.address(ahead) })
    }

    #[inline]
    fn address(&self, ahead: usize) -> *const Slot {
        let index = self.number * self.len + ((self.read as usize + ahead) & (self.len - 1));
        self.slots.as_ptr().cast::<Slot>().wrapping_add(index)
    }

    fn cursor<const FIELD: usize>(&self) -> &AtomicU64 {
        const { assert!(FIELD.is_multiple_of(8) && FIELD < size_of::<Cursors>()) };
        let offset = self.number * size_of::<Cursors>() + FIELD;
        // SAFETY: the word is aligned and inside the mapping. The kernel accesses it atomically.
        unsafe { AtomicU64::from_ptr(self.cursors.as_mut_ptr().add(offset).cast()) }
    }
}
