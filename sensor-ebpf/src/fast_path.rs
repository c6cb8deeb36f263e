//! The fast path for nearly every frame: untagged DATA with no options, whose fields all lie at
//! fixed offsets. Tests check that it agrees with [`classify`](crate::classify()).

use crate::ethernet;
use crate::frame::{Frame, be16, be32};
use crate::lbtrm::{self, DATA_LEN};
use crate::maps::Slot;
use crate::network::{FRAGMENT_OFFSET, MORE_FRAGMENTS, PROTOCOL_UDP, UDP_HEADER_LEN, is_multicast};
use crate::record::{Record, SessionKey};

pub(crate) const IP: usize = 14;
pub(crate) const UDP: usize = IP + 20;
const LBTRM: usize = UDP + UDP_HEADER_LEN;
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const LEN: usize = FastPathData::BODY_AT + Slot::BODY;

/// Whether the frame is a whole UDP datagram, with no tag and no IP option.
#[inline(always)]
pub(crate) fn is_untagged_udp<const N: usize>(head: &[u8; N]) -> bool {
    be16::<12, _>(head) == ethernet::IPV4
        && head[IP] == IPV4_WITHOUT_OPTIONS
        && head[IP + 9] == PROTOCOL_UDP
        && be16::<{ IP + 6 }, _>(head) & (MORE_FRAGMENTS | FRAGMENT_OFFSET) == 0
}

/// The headers of a fast-path frame, and the start of its body.
pub struct FastPathData<'a>(&'a [u8; LEN]);

impl<'a> FastPathData<'a> {
    pub const BODY_AT: usize = LBTRM + DATA_LEN;

    /// `None` means that the frame must go through the full classifier.
    #[inline(always)]
    pub fn find(frame: &'a impl Frame) -> Option<Self> {
        let head = frame.read::<LEN>(0)?;
        let ip_end = IP + usize::from(be16::<{ IP + 2 }, _>(head));
        let is_usual = is_untagged_udp(head)
            && is_multicast(be32::<{ IP + 16 }, _>(head))
            // Version, type and next header.
            && be16::<LBTRM, _>(head) == 0
            && be16::<{ LBTRM + 2 }, _>(head) != 0
            && be32::<{ LBTRM + 4 }, _>(head) != 0
            && lbtrm::is_window(
                be32::<{ LBTRM + 8 }, _>(head),
                be32::<{ LBTRM + 12 }, _>(head),
                head[LBTRM + 16],
            )
            && ip_end == UDP + usize::from(be16::<{ UDP + 4 }, _>(head))
            && ip_end >= LEN
            && frame.reaches(ip_end);
        is_usual.then_some(Self(head))
    }

    #[inline(always)]
    pub fn fill(&self, record: &mut Record) {
        let head = self.0;
        *record = Record::default();
        record.session = self.session();
        record.peer_address = be32::<{ IP + 16 }, _>(head);
        record.sqn = be32::<{ LBTRM + 8 }, _>(head);
        record.trail = be32::<{ LBTRM + 12 }, _>(head);
        record.peer_port = be16::<{ UDP + 2 }, _>(head);
        record.payload_len = be16::<{ UDP + 4 }, _>(head) - UDP_HEADER_LEN as u16;
        record.ip_id = be16::<{ IP + 4 }, _>(head);
        record.set_kind(self.kind());
    }

    #[inline(always)]
    pub fn session(&self) -> SessionKey {
        SessionKey::new(
            be32::<{ IP + 12 }, _>(self.0),
            be16::<{ LBTRM + 2 }, _>(self.0),
            be32::<{ LBTRM + 4 }, _>(self.0),
        )
    }

    #[inline(always)]
    pub fn kind(&self) -> crate::Kind {
        lbtrm::data_kind(self.0[LBTRM + 16])
    }

    #[inline(always)]
    pub fn body_len(&self) -> usize {
        usize::from(be16::<{ UDP + 4 }, _>(self.0)) - UDP_HEADER_LEN - DATA_LEN
    }

    #[inline(always)]
    pub fn body_start(&self) -> Option<&'a [u8; Slot::BODY]> {
        self.0.last_chunk()
    }
}
