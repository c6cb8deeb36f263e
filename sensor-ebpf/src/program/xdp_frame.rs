//! A frame in the kernel, read in the ways that the verifier can follow.

use aya_ebpf::bindings::xdp_md;
use aya_ebpf::helpers::generated::{bpf_xdp_get_buff_len, bpf_xdp_load_bytes};
use aya_ebpf::programs::XdpContext;
use sensor_ebpf::Frame;

use crate::barrier::{opaque, reload};

pub struct XdpFrame {
    context: *mut xdp_md,
    /// The bounds of the first buffer. A jumbo frame has further buffers.
    start: usize,
    end: usize,
}

impl XdpFrame {
    #[inline(always)]
    pub fn new(context: &XdpContext) -> Self {
        Self {
            context: context.ctx,
            start: opaque(context.data()),
            end: opaque(context.data_end()),
        }
    }

    /// Copies `len` bytes from any of the frame's buffers, or as many as fit.
    #[inline(always)]
    pub fn copy<const N: usize>(&self, offset: usize, len: usize, to: &mut [u8; N]) -> Option<()> {
        // Older verifiers learn that a length is positive only from an addition.
        let last = opaque(len.wrapping_sub(1));
        let len = opaque(last.min(N - 1)) + 1;
        let to = to.as_mut_ptr().cast();
        // SAFETY: `to` has room for `len` bytes, and the helper checks the frame's side.
        (unsafe { bpf_xdp_load_bytes(self.context, offset as u32, to, len as u32) } == 0)
            .then_some(())
    }
}

impl Frame for XdpFrame {
    #[inline(always)]
    fn read<const N: usize>(&self, offset: usize) -> Option<&[u8; N]> {
        let at = opaque(self.start + offset);
        if opaque(at + N) > self.end {
            return None;
        }
        // SAFETY: the bytes lie in the first buffer, which is never at address 0, and which
        // nothing changes while the program runs.
        unsafe {
            core::hint::assert_unchecked(at != 0);
            Some(&*(at as *const [u8; N]))
        }
    }

    #[inline(always)]
    fn wire_len(&self) -> usize {
        // SAFETY: the context is the one that the program was called with.
        unsafe { bpf_xdp_get_buff_len(self.context) as usize }
    }

    #[inline(always)]
    fn reaches(&self, len: usize) -> bool {
        len <= self.end - self.start || len <= self.wire_len()
    }

    #[inline(always)]
    fn reload<'a, T>(&self, value: &'a mut T) -> &'a mut T {
        reload(value)
    }
}
