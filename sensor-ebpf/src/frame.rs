//! Bounds-checked access to a frame, wherever its bytes are.

/// No IP header may begin later. The verifier needs a bound, and this one also works as a mask.
pub(crate) const MAX_OFFSET: usize = 0x3ff;

/// The bytes of one frame. Fewer may be readable than were on the wire.
pub trait Frame {
    /// The `N` bytes at `offset`, if all of them are readable.
    fn read<const N: usize>(&self, offset: usize) -> Option<&[u8; N]>;

    /// As [`Self::read`], but for any offset. In the kernel, `read` sees only a frame's start.
    #[inline(always)]
    fn load<const N: usize>(&self, offset: usize, to: &mut [u8; N]) -> Option<()> {
        self.read(offset).map(|bytes| *to = *bytes)
    }

    /// The frame's length on the wire.
    fn wire_len(&self) -> usize;

    /// Whether the frame was at least `len` bytes long. The kernel can often tell more cheaply.
    #[inline(always)]
    fn reaches(&self, len: usize) -> bool {
        len <= self.wire_len()
    }

    /// Call this where branches of the parser join. In the kernel it forces `value` to be read from
    /// memory again, so that the verifier checks the following code once, not once per branch.
    #[inline(always)]
    fn reload<'a, T>(&self, value: &'a mut T) -> &'a mut T {
        value
    }

    /// Call this on a loop's counter. In the kernel it keeps the loop from being unrolled.
    #[inline(always)]
    fn opaque(&self, value: usize) -> usize {
        value
    }
}

/// A frame that is cut at `end`, so that padding or a trailer is not read as packet data.
pub(crate) struct Bounded<'a, F> {
    pub frame: &'a F,
    pub end: usize,
}

impl<F: Frame> Frame for Bounded<'_, F> {
    #[inline(always)]
    fn read<const N: usize>(&self, offset: usize) -> Option<&[u8; N]> {
        if offset + N > self.end { None } else { self.frame.read(offset) }
    }

    #[inline(always)]
    fn wire_len(&self) -> usize {
        self.frame.wire_len().min(self.end)
    }

    #[inline(always)]
    fn reload<'a, T>(&self, value: &'a mut T) -> &'a mut T {
        self.frame.reload(value)
    }

    #[inline(always)]
    fn opaque(&self, value: usize) -> usize {
        self.frame.opaque(value)
    }
}

/// Captured bytes, and the length on the wire.
impl Frame for (&[u8], usize) {
    #[inline(always)]
    fn read<const N: usize>(&self, offset: usize) -> Option<&[u8; N]> {
        self.0.get(offset..)?.first_chunk()
    }

    #[inline(always)]
    fn wire_len(&self) -> usize {
        self.1
    }
}

/// The big-endian 16-bit field at `AT`. A field outside the header does not compile.
#[inline(always)]
pub(crate) fn be16<const AT: usize, const N: usize>(header: &[u8; N]) -> u16 {
    const { assert!(AT + 2 <= N) };
    u16::from_be_bytes([header[AT], header[AT + 1]])
}

/// The big-endian 32-bit field at `AT`.
#[inline(always)]
pub(crate) fn be32<const AT: usize, const N: usize>(header: &[u8; N]) -> u32 {
    const { assert!(AT + 4 <= N) };
    u32::from_be_bytes([header[AT], header[AT + 1], header[AT + 2], header[AT + 3]])
}
