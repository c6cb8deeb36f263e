//! For a kernel with frames in several buffers, their helpers, and atomic exchanges.

use core::arch::asm;

use aya_ebpf::bindings::xdp_md;
use aya_ebpf::helpers::generated::{bpf_xdp_get_buff_len, bpf_xdp_load_bytes};

pub const HAS_FRAGS: bool = true;

/// # Safety
/// `context` must be the program's.
#[inline(always)]
pub unsafe fn frame_len(context: *mut xdp_md) -> usize {
    // SAFETY: the caller's promise.
    unsafe { bpf_xdp_get_buff_len(context) as usize }
}

/// # Safety
/// `context` must be the program's, and `to` must have room for `len` bytes.
#[inline(always)]
pub unsafe fn load_bytes(context: *mut xdp_md, at: usize, to: *mut u8, len: usize) -> Option<()> {
    // SAFETY: the caller's promise. The helper checks the frame's side.
    (unsafe { bpf_xdp_load_bytes(context, at as u32, to.cast(), len as u32) } == 0).then_some(())
}

/// BPF has no fence, nor a store-release before Linux 6.15. An exchange is fully ordered on every
/// architecture, and as assembly it cannot be weakened for its unused result.
/// # Safety
/// `word` must be an aligned word of a map value.
#[inline(always)]
pub unsafe fn store_release(word: *mut u64, value: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "{value} = xchg_64({word} + 0, {value})",
            word = in(reg) word,
            value = inout(reg) value => _,
            options(nostack),
        );
    }
}

/// Returns the new value. Rust has no atomic addition for BPF.
/// # Safety
/// `word` must be an aligned word of a map value.
#[inline(always)]
pub unsafe fn increment(word: *mut u64) -> u64 {
    let mut value = 1_u64;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "{value} = atomic_fetch_add((u64 *)({word} + 0), {value})",
            word = in(reg) word,
            value = inout(reg) value,
            options(nostack),
        );
    }
    value + 1
}
