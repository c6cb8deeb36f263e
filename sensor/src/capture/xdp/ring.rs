//! The reading end of a ring that one CPU's XDP program writes.
#![allow(unsafe_code, reason = "the memory is shared with the kernel")]

use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::mman::ProtFlags;
use sensor_core::observation::LOOKAHEAD;
use sensor_core::prefetch;
use sensor_ebpf::Record;
use sensor_ebpf::maps::{Cursors, Slot};

use super::mapping::Mapping;

pub struct Ring {
    cursors: Arc<Mapping>,
    slots: Arc<Mapping>,
    number: usize,
    /// A power of two.
    len: usize,
    /// The slots from `read` up to `written` are the reader's.
    read: u64,
    written: u64,
    /// Room to put a body together that spans slots.
    joined: Vec<u8>,
}

impl Ring {
    /// Maps `count` rings of `len` slots each.
    pub fn map(
        cursors: BorrowedFd<'_>,
        slots: BorrowedFd<'_>,
        count: usize,
        len: usize,
    ) -> nix::Result<Vec<Ring>> {
        let writable = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let cursors = Arc::new(Mapping::of(cursors, count * size_of::<Cursors>(), writable)?);
        let slots = Arc::new(Mapping::of(slots, count * len * Slot::SIZE, ProtFlags::PROT_READ)?);
        let ring = |number| Ring {
            cursors: cursors.clone(),
            slots: slots.clone(),
            number,
            len,
            read: 0,
            written: 0,
            joined: Vec::new(),
        };
        Ok((0..count).map(ring).collect())
    }

    pub fn slots(&self) -> usize {
        self.len
    }

    /// Takes in what has been published, and gives the share of the ring that is in use.
    pub fn refresh(&mut self) -> f64 {
        self.written = self.cursor(offset_of!(Cursors, written)).load(Ordering::Acquire);
        (self.written - self.read) as f64 / self.len as f64
    }

    /// Gives the slots that have been taken back to the kernel.
    pub fn release(&mut self) {
        self.cursor(offset_of!(Cursors, read)).store(self.read, Ordering::Release);
    }

    /// The kernel's stamp on the next packet.
    #[inline]
    pub fn next_stamp(&self) -> Option<u64> {
        (self.read < self.written).then(|| self.slot(self.read).at)
    }

    /// What lies some slots on. It may be a part of a body, so it serves only as a hint.
    #[inline]
    pub fn look_ahead(&self) -> Option<&Record> {
        let ahead = |steps| self.read + steps * LOOKAHEAD as u64;
        prefetch::line_for_once(self.address(ahead(3)).as_ptr());
        (ahead(1) < self.written).then(|| &self.slot(ahead(1)).record)
    }

    /// The packet that [`Self::next_stamp`] has found, and its body.
    #[inline]
    pub fn take(&mut self) -> (&Slot, &[u8]) {
        assert!(self.read < self.written);
        let position = self.read;
        let captured = usize::from(self.slot(position).captured);
        self.read += Slot::span(captured) as u64;
        if captured <= Slot::BODY {
            let slot = self.slot(position);
            return (slot, &slot.body[..captured]);
        }
        self.join(position);
        (self.slot(position), &self.joined[..captured])
    }

    fn join(&mut self, first: u64) {
        let mut joined = std::mem::take(&mut self.joined);
        joined.clear();
        joined.extend_from_slice(&self.slot(first).body);
        for position in first + 1..self.read {
            joined.extend_from_slice(bytemuck::bytes_of(self.slot(position)));
        }
        self.joined = joined;
    }

    #[inline]
    fn slot(&self, position: u64) -> &Slot {
        // SAFETY: any bits are a `Slot`. Callers ask only for published slots, which the kernel
        // leaves alone until `release`, and that ends the borrow.
        unsafe { self.address(position).as_ref() }
    }

    #[inline]
    fn address(&self, position: u64) -> NonNull<Slot> {
        let index = self.number * self.len + (position as usize & (self.len - 1));
        // SAFETY: the index is inside the mapping.
        unsafe { self.slots.start.cast::<Slot>().add(index) }
    }

    fn cursor(&self, field: usize) -> &AtomicU64 {
        let offset = self.number * size_of::<Cursors>() + field;
        // SAFETY: an aligned word inside the mapping, which the kernel reads and writes whole.
        unsafe { self.cursors.start.byte_add(offset).cast().as_ref() }
    }
}
