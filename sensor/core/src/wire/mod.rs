//! The wire formats inside LBT-RM and beside it. The LBT-RM headers are in `sensor-ebpf`.

pub mod igmp;
pub mod lbmc;
pub mod lbmr;

/// A header of `LEN` bytes in network byte order. The length is checked once, in [`View::at`].
/// A field outside the header fails to compile, so reading a field cannot panic.
#[derive(Clone, Copy)]
struct View<'a, const LEN: usize>(&'a [u8; LEN]);

impl<'a, const LEN: usize> View<'a, LEN> {
    #[inline]
    fn at(bytes: &'a [u8], offset: usize) -> Option<Self> {
        bytes.get(offset..)?.first_chunk().map(Self)
    }

    #[inline]
    fn field<const AT: usize, const N: usize>(self) -> [u8; N] {
        const { assert!(AT + N <= LEN) };
        let mut field = [0; N];
        field.copy_from_slice(&self.0[AT..AT + N]);
        field
    }

    #[inline]
    fn u8<const AT: usize>(self) -> u8 {
        u8::from_be_bytes(self.field::<AT, 1>())
    }

    #[inline]
    fn u16<const AT: usize>(self) -> u16 {
        u16::from_be_bytes(self.field::<AT, 2>())
    }

    #[inline]
    fn u32<const AT: usize>(self) -> u32 {
        u32::from_be_bytes(self.field::<AT, 4>())
    }
}
