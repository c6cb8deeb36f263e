//! Finds the bytes of a switch's timestamp. The daemon reads them, since that takes the frames
//! before into account.

use bytemuck::{Pod, Zeroable};

use crate::frame::Frame;
use crate::record::Classified;

/// The old frame check sequence, and the shortest trailer after it.
const MIN_TRAILER_LEN: usize = 16;
/// The Ethernet header and an ARP packet. No frame that is worth a stamp is shorter.
const MIN_FRAME_LEN: usize = 42;

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StampPlace {
    AristaHeader = 1,
    ErspanHeader,
    Trailer,
}

/// The offsets of the innermost headers with a timestamp. 0 without such a header.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct StampHeaders {
    pub arista_at: u16,
    pub erspan_at: u16,
    /// The address of the device that sent the ERSPAN packet.
    pub erspan_sender: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RawStamp {
    /// The start of the header, or the end of the frame.
    pub bytes: [u8; RawStamp::LEN],
    pub erspan_sender: u32,
    /// 0 if the frame has no stamp.
    pub is_present: u16,
    /// In a ring: how much of the packet's body was copied.
    pub captured: u16,
}

impl RawStamp {
    pub const LEN: usize = 20;

    /// `found` is what the classifier made of the frame, with a record or without.
    #[inline(always)]
    pub fn fill(&mut self, place: StampPlace, frame: &impl Frame, found: &Classified) {
        let header = |at: u16| (at > 0).then_some(usize::from(at));
        let at = match place {
            StampPlace::AristaHeader => header(found.stamps.arista_at),
            StampPlace::ErspanHeader => header(found.stamps.erspan_at),
            StampPlace::Trailer => {
                let len = frame.wire_len();
                let end = if found.end == Classified::NO_END { 0 } else { found.end };
                (end.max(MIN_FRAME_LEN) + MIN_TRAILER_LEN <= len).then(|| len - Self::LEN)
            }
        };
        self.is_present = at.and_then(|at| frame.load(at, &mut self.bytes)).is_some().into();
        self.erspan_sender = found.stamps.erspan_sender;
    }
}
