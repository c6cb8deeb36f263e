//! The writing end of the rings. Each has one writer, its CPU, so there is no lock.

use core::arch::asm;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use sensor_ebpf::maps::{Cursors, Slot};
use sensor_ebpf::{Classified, Filter, Frame, Kind, PlainData, flag};

use crate::barrier::{afresh, opaque};
use crate::packet::Packet;
use crate::{SETTINGS, words};

// The loader sets both sizes.
#[map]
static CURSORS: Array<Cursors> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static SLOTS: Array<Slot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// As [`push`], straight from the frame into the slot. Gives the kind to count it as.
#[inline(always)]
pub fn push_plain(number: u64, plain: &PlainData<'_>, filter: &Filter) -> Option<Kind> {
    let mut ring = Ring::open(number as u32)?;
    let slot = ring.reserve(Slot::BODY)?;
    plain.fill(&mut slot.record);
    (slot.body_len, slot.captured) = (plain.body_len() as u16, Slot::BODY as u16);
    words::copy(plain.body_start()?, &mut slot.body);
    if !filter.admits_multicast(&slot.record) {
        return Some(Kind::Other);
    }
    slot.at = now();
    ring.publish(1);
    Some(plain.kind())
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// Hands a packet up through ring `number`. `None` if there is no room for all of it.
#[inline(always)]
pub fn push(number: u64, packet: &Packet, found: &Classified) -> Option<()> {
    let mut ring = Ring::open(number as u32)?;
    let is_whole = found.record.kind().goes_up_whole() || found.record.flags & flag::PIECE != 0;
    // A first IP fragment ends before its body does.
    let held = found.body_len.min(found.end.saturating_sub(found.body_at));
    // The usual packet needs no helper. Its offset is a `u8` to give the verifier a bound.
    if !is_whole
        && held >= Slot::BODY
        && let Ok(body_at) = u8::try_from(found.body_at)
        && let Some(body) = packet.read(opaque(body_at.into()) & 0xff)
    {
        let slot = ring.begin(found, Slot::BODY)?;
        words::copy(body, &mut slot.body);
        ring.publish(1);
        return Some(());
    }
    let captured = held.min(if is_whole { Slot::MAX_CAPTURED } else { Slot::BODY });
    ring.push_with_helper(found, captured, packet)
}

struct Ring {
    cursors: *mut Cursors,
    first_slot: u32,
    slots: u32,
    written: u64,
}

impl Ring {
    #[inline(always)]
    fn open(number: u32) -> Option<Ring> {
        let cursors = CURSORS.get_ptr_mut(number)?;
        let slots = SETTINGS.load().ring_slots;
        // SAFETY: the pointer is to a map value, and only this CPU writes the field.
        let written = unsafe { (*cursors).written };
        Some(Ring { cursors, first_slot: number * slots, slots, written })
    }

    /// The slot that lies `ahead` of the last one published.
    #[inline(always)]
    fn slot(&self, ahead: usize) -> Option<*mut Slot> {
        let position = (self.written + ahead as u64) as u32;
        SLOTS.get_ptr_mut(self.first_slot + (position & (self.slots - 1)))
    }

    /// A packet's first slot, if there is room for all of it.
    #[inline(always)]
    fn reserve(&mut self, captured: usize) -> Option<&mut Slot> {
        // SAFETY: an aligned word of a map value. The stores below depend on a branch on it,
        // which keeps them after this load on arm64 too.
        let read = unsafe { (&raw const (*self.cursors).read).read_volatile() };
        if self.written - read + Slot::span(captured) as u64 > u64::from(self.slots) {
            return None;
        }
        // SAFETY: the reader is done with this slot, and will not look again until `publish`.
        Some(unsafe { &mut *self.slot(0)? })
    }

    /// Checks for room, and fills in the packet's first slot but for its body.
    #[inline(always)]
    fn begin(&mut self, found: &Classified, captured: usize) -> Option<&mut Slot> {
        let slot = self.reserve(captured)?;
        slot.at = now();
        slot.record = found.record;
        slot.body_len = found.body_len as u16;
        slot.captured = captured as u16;
        Some(slot)
    }

    /// Copies a body of any length, and publishes the packet.
    #[inline(always)]
    fn push_with_helper(&mut self, found: &Classified, len: usize, packet: &Packet) -> Option<()> {
        let (first, body_at) = (self.begin(found, len)?, found.body_at);
        let first = afresh(first);
        let captured = usize::from(first.captured);
        if opaque(captured) > 0 {
            packet.copy(body_at, captured, &mut first.body)?;
        }
        for following in 0..Slot::MAX_FOLLOWING {
            let done = Slot::BODY + following * Slot::SIZE;
            if done >= opaque(captured) {
                break;
            }
            // SAFETY: as in `reserve`, which found room for every slot of the packet.
            let bytes = unsafe { &mut *self.slot(1 + following)?.cast::<[u8; Slot::SIZE]>() };
            packet.copy(body_at + done, captured - done, bytes)?;
        }
        self.publish(Slot::span(captured));
        Some(())
    }

    /// BPF has no fence, nor a store-release before Linux 6.15. An exchange is fully ordered on
    /// every architecture, and as assembly it cannot be weakened for its unused result.
    #[inline(always)]
    fn publish(&self, slots: usize) {
        // SAFETY: an aligned word of a map value.
        unsafe {
            asm!(
                "{value} = xchg_64({cursor} + 0, {value})",
                cursor = in(reg) &raw mut (*self.cursors).written,
                value = inout(reg) self.written + slots as u64 => _,
                options(nostack),
            );
        }
    }
}
