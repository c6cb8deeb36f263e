//! The LBT-RM headers. There is no magic number, so every field with few legal values is tested.

use crate::classify::Classified;
use crate::frame::{Frame, be16, be32};
use crate::network::{Ipv4, Udp};
use crate::record::{Kind, SessionKey};

// The first byte: version 0 in the high nibble, and the type.
const DATA: u8 = 0;
const SM: u8 = 2;
const NAK: u8 = 3;
const NCF: u8 = 4;

const COMMON_LEN: usize = 8;
const DATA_LEN: usize = 20;
const SM_LEN: usize = 24;
const NAK_LEN: usize = 12;
const NCF_LEN: usize = 16;

const UNICAST_NAKS: u8 = 0x80;
const RETRANSMISSION: u8 = 0x20;
const FORMAT_SELECTIVE: u8 = 0;
const FORMAT_PARITY: u8 = 1;
const MOST_OPTIONS: usize = 4;

/// The header that all types share.
pub struct Common {
    version_and_type: u8,
    next_header: u8,
    pub unicast_port: u16,
    pub session_id: u32,
}

impl Common {
    #[inline(always)]
    pub fn parse(frame: &impl Frame, udp: &Udp) -> Option<Self> {
        let header = frame.read::<COMMON_LEN>(udp.payload_at)?;
        let common = Self {
            version_and_type: header[0],
            next_header: header[1],
            unicast_port: be16::<2, _>(header),
            session_id: be32::<4, _>(header),
        };
        (common.unicast_port != 0 && common.session_id != 0).then_some(common)
    }

    #[inline(always)]
    pub fn is_nak_to(&self, udp: &Udp) -> bool {
        self.version_and_type == NAK && self.unicast_port == udp.destination_port
    }
}

/// Fills in `out` for a datagram that may be LBT-RM, and gives its kind.
#[inline(always)]
pub fn classify(frame: &impl Frame, ip: &Ipv4, udp: &Udp, out: &mut Classified) -> Option<Kind> {
    let common = Common::parse(frame, udp)?;
    let record = &mut out.record;
    let source = if ip.is_multicast() {
        (record.peer_address, record.peer_port) = (ip.destination, udp.destination_port);
        ip.source
    } else if common.unicast_port == udp.destination_port {
        (record.peer_address, record.peer_port) = (ip.source, udp.source_port);
        ip.destination
    } else {
        return None;
    };
    record.session = SessionKey::new(source, common.unicast_port, common.session_id);
    let packet = Packet { frame, udp, next_header: common.next_header };
    let kind = match (common.version_and_type, ip.is_multicast()) {
        _ if !udp.fits(frame, ip) => None,
        (DATA, true) => packet.data(out),
        (SM, true) => packet.session_message(out),
        (NCF, true) => packet.ncf(out),
        (NAK, false) => packet.nak(out),
        _ => None,
    };
    Some(kind.unwrap_or(Kind::Suspect))
}

struct Packet<'a, F> {
    frame: &'a F,
    udp: &'a Udp,
    next_header: u8,
}

impl<F: Frame> Packet<'_, F> {
    #[inline(always)]
    fn header<const N: usize>(&self) -> Option<&[u8; N]> {
        if self.udp.payload_len < N {
            return None;
        }
        self.frame.read(self.udp.payload_at)
    }

    /// Where the option headers that start at `at` in the payload end.
    #[inline(always)]
    fn skip_options(&self, mut at: usize) -> Option<usize> {
        let mut next = self.next_header;
        for _ in 0..MOST_OPTIONS {
            if next == 0 {
                break;
            }
            let option = self.frame.read::<2>(self.udp.payload_at + at)?;
            if option[1] < 4 {
                return None;
            }
            next = option[0];
            at += usize::from(option[1]);
        }
        (next == 0 && at <= self.udp.payload_len).then_some(at)
    }

    #[inline(always)]
    fn data(&self, out: &mut Classified) -> Option<Kind> {
        let header = self.header::<DATA_LEN>()?;
        let flags = header[16];
        window(be32::<8, _>(header), be32::<12, _>(header), flags, out)?;
        let messages_at = self.skip_options(DATA_LEN)?;
        out.body_at = self.udp.payload_at + messages_at;
        out.body_len = self.udp.payload_len - messages_at;
        Some(if flags & RETRANSMISSION == 0 { Kind::Original } else { Kind::Retransmission })
    }

    #[inline(always)]
    fn session_message(&self, out: &mut Classified) -> Option<Kind> {
        let header = self.header::<SM_LEN>()?;
        window(be32::<12, _>(header), be32::<16, _>(header), header[20], out)?;
        let exact = self.skip_options(SM_LEN)? == self.udp.payload_len;
        (exact && be16::<22, _>(header) == 0).then_some(Kind::SessionMessage)
    }

    #[inline(always)]
    fn nak(&self, out: &mut Classified) -> Option<Kind> {
        let header = self.header::<NAK_LEN>()?;
        self.list(NAK_LEN, be16::<8, _>(header), header[11] & 0x0f, out)?;
        Some(Kind::Nak)
    }

    #[inline(always)]
    fn ncf(&self, out: &mut Classified) -> Option<Kind> {
        let header = self.header::<NCF_LEN>()?;
        out.record.trail = be32::<8, _>(header);
        out.record.reason = header[15] >> 4;
        self.list(NCF_LEN, be16::<12, _>(header), header[15] & 0x0f, out)?;
        Some(Kind::Ncf)
    }

    /// A list must fill its packet. What parity entries mean is not published, so they are left out.
    #[inline(always)]
    fn list(&self, at: usize, entries: u16, format: u8, out: &mut Classified) -> Option<()> {
        let len = usize::from(entries) * 4;
        let end = at + len;
        // Options follow the list, which may reach beyond the readable bytes.
        let fills = match self.next_header {
            0 => end == self.udp.payload_len,
            _ => end + 4 <= self.udp.payload_len,
        };
        if entries == 0 || !fills || format > FORMAT_PARITY {
            return None;
        }
        if format == FORMAT_SELECTIVE {
            out.record.entries = entries;
            out.body_at = self.udp.payload_at + at;
            out.body_len = len;
        }
        Some(())
    }
}

/// The source's window. It is empty, with the trail one past the lead, before the first DATA.
#[inline(always)]
fn window(lead: u32, trail: u32, flags: u8, out: &mut Classified) -> Option<()> {
    out.record.sqn = lead;
    out.record.trail = trail;
    (flags & UNICAST_NAKS != 0 && lead.wrapping_sub(trail) as i32 >= -1).then_some(())
}
