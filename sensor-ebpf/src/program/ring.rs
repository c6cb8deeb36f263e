//! The writing end of the rings. Each has one writer, its CPU, so there is no lock.

use aya_ebpf::Global;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use sensor_ebpf::maps::{ChunkEnd, CpuState, Cursors, Slot};
use sensor_ebpf::{
    Classified, FastPathData, Filter, Frame, Kind, RawStamp, SessionKey, StampPlace, flag,
};

use crate::barrier::{opaque, reload};
use crate::xdp_frame::XdpFrame;
use crate::{SETTINGS, kernel, mem, pool};

#[unsafe(no_mangle)]
static STAMP_PLACE: Global<u32> = Global::new(0);

// The loader sets both sizes.
#[map]
static CURSORS: Array<Cursors> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static SLOTS: Array<Slot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// As [`push`], but fills the slot straight from the frame. Returns the kind to count, or `None` if
/// the chunk is full or the frame needs a stamp.
#[inline(always)]
pub fn push_fast_path(place: u64, data: &FastPathData<'_>, filter: &Filter) -> Option<Kind> {
    let ring = RingWriter::open(place, shard_of(|| data.session()))?;
    if stamp_place().is_some() || !ring.has_room(1) {
        return None;
    }
    // SAFETY: there is room, and this is the only call for this packet.
    let slot = unsafe { ring.first_slot() }?;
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
fn stamp_place() -> Option<StampPlace> {
    const ARISTA: u32 = StampPlace::AristaHeader as u32;
    const ERSPAN: u32 = StampPlace::ErspanHeader as u32;
    match STAMP_PLACE.load() {
        0 => None,
        ARISTA => Some(StampPlace::AristaHeader),
        ERSPAN => Some(StampPlace::ErspanHeader),
        _ => Some(StampPlace::Trailer),
    }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// Writes the packet in `cpu.scratch` to its ring. `None` if there is no room for all of it.
#[inline(always)]
pub fn push(packet: &XdpFrame, cpu: &mut CpuState) -> Option<()> {
    let shard = shard_of_found(&cpu.scratch);
    let ring = RingWriter::open(cpu.place, shard)?;
    if !ring.has_room(Slot::span(captured_len(&cpu.scratch)) + usize::from(stamp_place().is_some()))
    {
        ring.change_chunk(shard)?;
    }
    let cpu = reload(cpu);
    let found = &cpu.scratch;
    let ring = RingWriter::open(cpu.place, shard_of_found(found))?;
    let captured = captured_len(found);
    // SAFETY: an empty chunk has room for any packet. This is the only call for this packet.
    let slot = unsafe { ring.first_slot() }?;
    slot.at = now();
    slot.record = found.record;
    (slot.body_len, slot.captured) = (found.body_len as u16, captured as u16);
    // Most packets are copied without a helper call. The `u8` gives the verifier a bound.
    if captured == Slot::BODY
        && let Ok(body_at) = u8::try_from(found.body_at)
        && let Some(body) = packet.read(opaque(body_at.into()) & 0xff)
    {
        mem::copy(body, &mut slot.body);
    } else {
        ring.copy_body(slot, packet, found.body_at)?;
    }
    let slot = reload(slot);
    if let Some(place) = stamp_place() {
        ring.add_stamp(slot, place, packet, &reload(cpu).scratch)?;
    }
    ring.publish(Slot::span(slot.captured.into()));
    if is_raw_fragment(&reload(cpu).scratch) {
        pool::count_fragment();
    }
    Some(())
}

/// Counts the packet in `cpu.scratch` as dropped by its ring.
#[inline(always)]
pub fn count_drop(cpu: &CpuState) {
    if let Some(ring) = RingWriter::open(cpu.place, shard_of_found(&cpu.scratch)) {
        // SAFETY: an aligned word of a map value, which only this CPU writes.
        unsafe {
            let dropped = &raw mut (*ring.cursors).dropped.value;
            dropped.write_volatile(dropped.read() + 1);
        }
    }
}

/// With one shard, the verifier removes the hash.
#[inline(always)]
fn shard_of(session: impl FnOnce() -> SessionKey) -> u32 {
    let shards = SETTINGS.load().shards;
    if shards > 1 { opaque(session().shard(shards) as usize) as u32 } else { 0 }
}

/// Only a first fragment names its session, so shard 0 reassembles all of them.
#[inline(always)]
fn shard_of_found(found: &Classified) -> u32 {
    if is_raw_fragment(found) { 0 } else { shard_of(|| found.record.session) }
}

#[inline(always)]
fn is_raw_fragment(found: &Classified) -> bool {
    found.record.flags & flag::RAW_FRAGMENT != 0
}

/// How much of the body goes to the ring.
#[inline(always)]
fn captured_len(found: &Classified) -> usize {
    let is_whole = found.record.kind().needs_whole_body() || is_raw_fragment(found);
    // A first IP fragment ends before its body does.
    let held = found.body_len.min(found.end.saturating_sub(found.body_at));
    held.min(if is_whole { Slot::MAX_CAPTURED } else { Slot::BODY })
}

struct RingWriter {
    cursors: *mut Cursors,
    written: u64,
}

#[expect(clippy::mut_from_ref, reason = "the slots are in a map, not in `self`")]
impl RingWriter {
    /// `None` for [`CpuState::NO_RING`], which gives a number past the last ring.
    #[inline(always)]
    fn open(place: u64, shard: u32) -> Option<RingWriter> {
        let first = (place as u32).wrapping_mul(SETTINGS.load().shards);
        let cursors = CURSORS.get_ptr_mut(first.wrapping_add(shard))?;
        // SAFETY: the pointer is to a map value, and only this CPU writes the field.
        Some(RingWriter { cursors, written: unsafe { (*cursors).written.value } })
    }

    #[inline(always)]
    fn has_room(&self, slots: usize) -> bool {
        self.written + slots as u64 <= ChunkEnd::position(self.written)
    }

    /// The slot that is `ahead` slots after the write position.
    #[inline(always)]
    fn slot(&self, ahead: usize) -> Option<*mut Slot> {
        SLOTS.get_ptr_mut((self.written + ahead as u64) as u32)
    }

    /// # Safety
    /// The chunk must have room for the packet. Call this once for each packet: a second call
    /// before `publish` returns the same slot.
    #[inline(always)]
    unsafe fn first_slot(&self) -> Option<&mut Slot> {
        // SAFETY: the reader does not look at this slot until `publish`.
        Some(unsafe { &mut *self.slot(0)? })
    }

    /// Ends the chunk, and moves the ring to an empty one. `None` if the shard can have no more.
    #[inline(always)]
    fn change_chunk(self, shard: u32) -> Option<()> {
        let last = SLOTS.get_ptr_mut(ChunkEnd::position(self.written) as u32)?.cast::<ChunkEnd>();
        let next = pool::take_chunk(shard)?.into();
        // SAFETY: the reader does not look at this slot while the ring writes to its chunk.
        unsafe { ((*last).end, (*last).next) = (self.written, next) };
        self.move_to(next);
        Some(())
    }

    /// Copies a body of any length with a helper.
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
            // SAFETY: as in `first_slot`. The chunk has room for every slot of the packet.
            let bytes = unsafe { &mut *self.slot(1 + following)?.cast::<[u8; Slot::SIZE]>() };
            packet.copy(body_at + done, captured - done, bytes)?;
        }
        Some(())
    }

    /// Puts the stamp in the slot after the body.
    #[inline(always)]
    fn add_stamp(
        &self,
        first: &mut Slot,
        place: StampPlace,
        packet: &XdpFrame,
        found: &Classified,
    ) -> Option<()> {
        let captured = usize::from(first.captured);
        // SAFETY: as in `first_slot`. The chunk has room for this slot too.
        let stamp = unsafe { &mut *self.slot(Slot::span(captured))?.cast::<RawStamp>() };
        stamp.fill(place, packet, found);
        (stamp.captured, first.captured) = (first.captured, Slot::with_stamp(captured) as u16);
        first.record.flags |= flag::STAMPED;
        Some(())
    }

    #[inline(always)]
    fn publish(&self, slots: usize) {
        self.move_to(self.written + slots as u64);
    }

    #[inline(always)]
    fn move_to(&self, written: u64) {
        // SAFETY: an aligned word of a map value.
        unsafe { kernel::store_release(&raw mut (*self.cursors).written.value, written) }
    }
}
