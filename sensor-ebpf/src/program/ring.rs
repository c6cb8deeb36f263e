//! The writing end of the rings. Each has one writer, its CPU, so there is no lock.

use core::arch::asm;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use sensor_ebpf::maps::{Cursors, Slot};
use sensor_ebpf::{Classified, FastPathData, Filter, Frame, Kind, flag};

use crate::barrier::{opaque, reload};
use crate::xdp_frame::XdpFrame;
use crate::{SETTINGS, mem};

// The loader sets both sizes.
#[map]
static CURSORS: Array<Cursors> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static SLOTS: Array<Slot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// As [`push`], but fills the slot straight from the frame. Returns the kind to count.
#[inline(always)]
pub fn push_fast_path(number: u64, data: &FastPathData<'_>, filter: &Filter) -> Option<Kind> {
    let ring = RingWriter::open(number as u32)?;
    // SAFETY: this is the only call for this packet.
    let slot = unsafe { ring.reserve(Slot::BODY) }?;
    data.fill(&mut slot.record);
    (slot.body_len, slot.captured) = (data.body_len() as u16, Slot::BODY as u16);
    mem::copy(data.body_start()?, &mut slot.body);
    if !filter.admits_multicast(&slot.record) {
        return Some(Kind::Other);
    }
    slot.at = now();
    ring.publish(1);
    Some(data.kind())
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// Writes a packet to ring `number`. `None` if there is no room for all of it.
#[inline(always)]
pub fn push(number: u64, packet: &XdpFrame, found: &Classified) -> Option<()> {
    let ring = RingWriter::open(number as u32)?;
    let is_whole =
        found.record.kind().needs_whole_body() || found.record.flags & flag::RAW_FRAGMENT != 0;
    // A first IP fragment ends before its body does.
    let held = found.body_len.min(found.end.saturating_sub(found.body_at));
    // Most packets are copied without a helper call. The `u8` gives the verifier a bound.
    if !is_whole
        && held >= Slot::BODY
        && let Ok(body_at) = u8::try_from(found.body_at)
        && let Some(body) = packet.read(opaque(body_at.into()) & 0xff)
    {
        // SAFETY: this branch returns, so this is the only call for this packet.
        let slot = unsafe { ring.begin(found, Slot::BODY) }?;
        mem::copy(body, &mut slot.body);
        ring.publish(1);
        return Some(());
    }
    let captured = held.min(if is_whole { Slot::MAX_CAPTURED } else { Slot::BODY });
    // SAFETY: this is the only call for this packet.
    let slot = unsafe { ring.begin(found, captured) }?;
    ring.copy_body(slot, packet, found.body_at)
}

struct RingWriter {
    cursors: *mut Cursors,
    first_slot: u32,
    slots: u32,
    written: u64,
}

#[expect(clippy::mut_from_ref, reason = "the slots are in a map, not in `self`")]
impl RingWriter {
    #[inline(always)]
    fn open(number: u32) -> Option<RingWriter> {
        let cursors = CURSORS.get_ptr_mut(number)?;
        let slots = SETTINGS.load().ring_slots;
        // SAFETY: the pointer is to a map value, and only this CPU writes the field.
        let written = unsafe { (*cursors).written };
        Some(RingWriter { cursors, first_slot: number * slots, slots, written })
    }

    /// The slot that is `ahead` slots after the write position.
    #[inline(always)]
    fn slot(&self, ahead: usize) -> Option<*mut Slot> {
        let position = (self.written + ahead as u64) as u32;
        SLOTS.get_ptr_mut(self.first_slot + (position & (self.slots - 1)))
    }

    /// A packet's first slot, if there is room for all of it.
    /// # Safety
    /// Call this once for each packet: a second call before `publish` returns the same slot.
    #[inline(always)]
    unsafe fn reserve(&self, captured: usize) -> Option<&mut Slot> {
        // SAFETY: `read` is an aligned word in a map value. The caller writes to the slot only if
        // the check of `read` below passes, so even arm64 cannot write before this load.
        let read = unsafe { (&raw const (*self.cursors).read).read_volatile() };
        if self.written - read + Slot::span(captured) as u64 > u64::from(self.slots) {
            return None;
        }
        // SAFETY: the reader is done with this slot, and will not look again until `publish`.
        Some(unsafe { &mut *self.slot(0)? })
    }

    /// Checks for room, and fills in the packet's first slot, except for the body.
    /// # Safety
    /// The same as for [`Self::reserve`].
    #[inline(always)]
    unsafe fn begin(&self, found: &Classified, captured: usize) -> Option<&mut Slot> {
        // SAFETY: the caller makes the same promise.
        let slot = unsafe { self.reserve(captured) }?;
        slot.at = now();
        slot.record = found.record;
        slot.body_len = found.body_len as u16;
        slot.captured = captured as u16;
        Some(slot)
    }

    /// Copies a body of any length with `bpf_xdp_load_bytes`, and publishes the packet.
    #[inline(always)]
    fn copy_body(&self, first: &mut Slot, packet: &XdpFrame, body_at: usize) -> Option<()> {
        let first = reload(first);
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
