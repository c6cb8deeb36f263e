//! For an older kernel. A frame has one buffer there, and the only atomic operation is an addition
//! with no result. Each function needs the same promises as its namesake in `frags.rs`.

use core::arch::asm;

use aya_ebpf::bindings::xdp_md;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::programs::XdpContext;

use crate::barrier::opaque;

pub const HAS_FRAGS: bool = false;

#[inline(always)]
pub unsafe fn frame_len(context: *mut xdp_md) -> usize {
    let context = XdpContext::new(context);
    opaque(context.data_end()) - opaque(context.data())
}

#[inline(always)]
pub unsafe fn load_bytes(context: *mut xdp_md, at: usize, to: *mut u8, len: usize) -> Option<()> {
    // The mask gives the verifier a bound. No frame is longer.
    let at = opaque(at) & 0xffff;
    // SAFETY: the caller's promise.
    (at + len <= unsafe { frame_len(context) }).then_some(())?;
    let from = opaque(XdpContext::new(context).data()) + at;
    // SAFETY: the caller's promise, and the bytes lie in the frame.
    (unsafe { bpf_probe_read_kernel(to.cast(), len as u32, from as *const _) } == 0).then_some(())
}

/// A plain store. x86-64 keeps stores in order, and the loader takes this program only there.
#[inline(always)]
pub unsafe fn store_release(word: *mut u64, value: u64) {
    // SAFETY: the caller's promise. As assembly, it stays after the stores before it.
    unsafe {
        asm!("*(u64 *)({word} + 0) = {value}", word = in(reg) word, value = in(reg) value, options(nostack));
    }
}

/// Another CPU may add before the result is read. A wake-up can then be missed, which only leaves
/// the reader to its next poll.
#[inline(always)]
pub unsafe fn increment(word: *mut u64) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        asm!("lock *(u64 *)({word} + 0) += {one}", word = in(reg) word, one = in(reg) 1_u64, options(nostack));
        word.read_volatile()
    }
}
