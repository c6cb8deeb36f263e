//! A copy of a frame's start, for a frame whose headers are not all in its first buffer.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use sensor_ebpf::Frame;

use crate::barrier::{opaque, reload};
use crate::xdp_frame::XdpFrame;

/// A power of two, so that a mask can bound an offset.
const LEN: usize = 2048;
/// Room for the longest read at the last offset.
const SLACK: usize = 128;

#[map]
static COPIES: PerCpuArray<[u8; LEN + SLACK]> = PerCpuArray::with_max_entries(1, 0);

pub struct CopiedFrame<'a> {
    bytes: &'a [u8; LEN + SLACK],
    wire_len: usize,
}

impl CopiedFrame<'_> {
    #[inline(always)]
    pub fn of(frame: &XdpFrame) -> Option<Self> {
        // SAFETY: the value is this CPU's own, and XDP programs do not nest.
        let bytes = unsafe { &mut *COPIES.get_ptr_mut(0)? };
        let wire_len = frame.wire_len();
        frame.copy(0, wire_len, bytes)?;
        Some(Self { bytes, wire_len })
    }
}

impl Frame for CopiedFrame<'_> {
    #[inline(always)]
    fn read<const N: usize>(&self, offset: usize) -> Option<&[u8; N]> {
        const { assert!(N <= SLACK) };
        if offset >= LEN || offset + N > self.wire_len {
            return None;
        }
        self.bytes[opaque(offset) & (LEN - 1)..].first_chunk()
    }

    #[inline(always)]
    fn wire_len(&self) -> usize {
        self.wire_len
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
