//! A frame in the kernel, read in the ways that the verifier can follow.

use aya_ebpf::Global;
use aya_ebpf::bindings::xdp_md;
use aya_ebpf::programs::XdpContext;
use sensor_ebpf::Frame;

use crate::barrier::{opaque, reload};
use crate::kernel;

/// No driver here leaves the first buffer empty, so tests force that.
#[unsafe(no_mangle)]
static EMPTY_FIRST_BUFFER: Global<u32> = Global::new(0);

/// A first buffer of this length holds all headers.
const FULL_BUFFER_LEN: usize = 1500;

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

    /// Whether headers may lie beyond the first buffer. mlx5 leaves it empty above an MTU of 3,498.
    #[inline(always)]
    pub fn lacks_headers(&self) -> bool {
        let first_len = self.first_len();
        first_len < FULL_BUFFER_LEN && first_len < self.wire_len()
    }

    #[inline(always)]
    fn first_len(&self) -> usize {
        if EMPTY_FIRST_BUFFER.load() == 0 { self.end - self.start } else { 0 }
    }

    /// Copies `len` bytes from any of the frame's buffers, or as many as fit.
    #[inline(always)]
    pub fn copy<const N: usize>(&self, offset: usize, len: usize, to: &mut [u8; N]) -> Option<()> {
        // Older verifiers learn that a length is positive only from an addition.
        let last = opaque(len.wrapping_sub(1));
        let len = opaque(last.min(N - 1)) + 1;
        // SAFETY: the context is the program's, and `to` has room for `len` bytes.
        unsafe { kernel::load_bytes(self.context, offset, to.as_mut_ptr(), len) }
    }
}

impl Frame for XdpFrame {
    #[inline(always)]
    fn read<const N: usize>(&self, offset: usize) -> Option<&[u8; N]> {
        let at = opaque(self.start + offset);
        if EMPTY_FIRST_BUFFER.load() != 0 || opaque(at + N) > self.end {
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
    fn load<const N: usize>(&self, offset: usize, to: &mut [u8; N]) -> Option<()> {
        self.copy(offset, N, to)
    }

    #[inline(always)]
    fn wire_len(&self) -> usize {
        // SAFETY: the context is the one that the program was called with.
        unsafe { kernel::frame_len(self.context) }
    }

    #[inline(always)]
    fn reaches(&self, len: usize) -> bool {
        len <= self.first_len() || len <= self.wire_len()
    }

    #[inline(always)]
    fn reload<'a, T>(&self, value: &'a mut T) -> &'a mut T {
        reload(value)
    }

    #[inline(always)]
    fn opaque(&self, value: usize) -> usize {
        opaque(value)
    }
}
