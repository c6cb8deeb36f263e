//! The pool of chunks that all rings share. The readers put back the chunks that they have read.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_RB_FORCE_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf, Stack};
use sensor_ebpf::maps::{Counter, PoolCounters, PoolLimits};

use crate::barrier::{opaque, opaque_global};
use crate::kernel;

#[unsafe(no_mangle)]
static POOL_LIMITS: PoolLimits = PoolLimits { total: 1, shared: 1, reserved: 0, wake_at: 1 };

/// The loader sets the size. A stack gives out the chunk that is most likely still in a cache.
#[map]
static FREE_CHUNKS: Stack<u32> = Stack::with_max_entries(1, 0);
#[map]
static POOL: Array<PoolCounters> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// The loader rounds the size up to a page.
#[map]
static WAKE: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Counts one more full chunk for `shard`, and returns the first slot of an empty one.
#[inline(always)]
pub fn take_chunk(shard: u32) -> Option<u32> {
    let (pool, limits) = (POOL.get_ptr_mut(0)?, opaque_global(&POOL_LIMITS));
    let index = opaque(shard as usize) % PoolCounters::SHARDS;
    // SAFETY: both are in a map value.
    let (own, all) = unsafe { (&raw mut (*pool).full_by_shard[index], &raw mut (*pool).full) };
    // This comes first, so that CPUs do not contend for the stack's lock while they drop packets.
    // SAFETY: aligned words of a map value.
    if !unsafe { limits.allows(read(own), read(all)) } {
        return None;
    }
    let chunk = FREE_CHUNKS.pop().ok()??;
    // SAFETY: as above.
    let full = unsafe {
        increment(all);
        increment(own)
    };
    if full & u64::from(limits.wake_at - 1) == 0 {
        // If the buffer is full, the readers have a wake-up waiting already.
        let _ = WAKE.output::<u32>(shard, BPF_RB_FORCE_WAKEUP.into());
    }
    Some(chunk)
}

#[inline(always)]
pub fn count_fragment() {
    if let Some(pool) = POOL.get_ptr_mut(0) {
        // SAFETY: the counter is in a map value.
        unsafe { increment(&raw mut (*pool).fragments) };
    }
}

/// # Safety
/// `counter` must be in a map value.
#[inline(always)]
unsafe fn read(counter: *mut Counter) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { (&raw const (*counter).value).read_volatile() }
}

/// Returns the new value.
/// # Safety
/// `counter` must be in a map value.
#[inline(always)]
unsafe fn increment(counter: *mut Counter) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { kernel::increment(&raw mut (*counter).value) }
}
