//! The LBT-RM headers. There is no magic number, so every field with few legal values is tested.

use crate::frame::{Frame, be16, be32};
use crate::network::{Ipv4, Udp};
use crate::record::{Classified, Kind, SessionKey};

// The first byte: version 0 in the high nibble, and the type.
const DATA: u8 = 0;
const SM: u8 = 2;
const NAK: u8 = 3;
const NCF: u8 = 4;

const COMMON_LEN: usize = 8;
pub const DATA_LEN: usize = 20;
const SM_LEN: usize = 24;
const NAK_LEN: usize = 12;
const NCF_LEN: usize = 16;

const UNICAST_NAKS: u8 = 0x80;
const RETRANSMISSION: u8 = 0x20;
const FORMAT_SELECTIVE: u8 = 0;
const FORMAT_PARITY: u8 = 1;
const MAX_OPTIONS: usize = 4;

/// Why a datagram is not taken for LBT-RM.
#[derive(Clone, Copy)]
pub enum Mismatch {
    /// The datagram has no session id or port where LBT-RM has them.
    OtherProtocol,
    /// The datagram names a session, but breaks a rule of LBT-RM.
    Malformed,
    /// Too little of it was captured to tell.
    Truncated,
}

/// The header that all types share.
pub struct CommonHeader {
    version_and_type: u8,
    next_header: u8,
    pub unicast_port: u16,
    pub session_id: u32,
}

impl CommonHeader {
    #[inline(always)]
    pub fn read(frame: &impl Frame, udp: &Udp) -> Option<Self> {
        let header = frame.read::<COMMON_LEN>(udp.payload_at)?;
        Some(Self {
            version_and_type: header[0],
            next_header: header[1],
            unicast_port: be16::<2, _>(header),
            session_id: be32::<4, _>(header),
        })
    }

    #[inline(always)]
    fn names_session(&self) -> bool {
        self.unicast_port != 0 && self.session_id != 0
    }

    #[inline(always)]
    pub fn is_nak_to(&self, udp: &Udp) -> bool {
        self.names_session()
            && self.version_and_type == NAK
            && self.unicast_port == udp.destination_port
    }
}

/// Fills in `out` for a datagram that may be LBT-RM, and returns its kind.
#[inline(always)]
pub fn classify(
    frame: &impl Frame,
    ip: &Ipv4,
    udp: &Udp,
    out: &mut Classified,
) -> Result<Kind, Mismatch> {
    let Some(common) = CommonHeader::read(frame, udp) else {
        let could_be = ip.is_multicast() && udp.payload_len >= DATA_LEN && udp.fits(ip);
        return Err(if could_be { Mismatch::Truncated } else { Mismatch::OtherProtocol });
    };
    if !common.names_session() {
        return Err(Mismatch::OtherProtocol);
    }
    let record = &mut out.record;
    let source = if ip.is_multicast() {
        (record.peer_address, record.peer_port) = (ip.destination, udp.destination_port);
        ip.source
    } else if common.unicast_port == udp.destination_port {
        (record.peer_address, record.peer_port) = (ip.source, udp.source_port);
        ip.destination
    } else {
        // This also rejects LBT-RU, whose header has flags where LBT-RM has the port.
        return Err(Mismatch::OtherProtocol);
    };
    record.session = SessionKey::new(source, common.unicast_port, common.session_id);
    require(udp.fits(ip))?;
    let packet = Payload { frame, udp, next_header: common.next_header };
    match (common.version_and_type, ip.is_multicast()) {
        (DATA, true) => packet.data(out),
        (SM, true) => packet.session_message(out),
        (NCF, true) => packet.ncf(out),
        (NAK, false) => packet.nak(out),
        _ => Err(Mismatch::Malformed),
    }
}

#[inline(always)]
fn require(rule: bool) -> Result<(), Mismatch> {
    if rule { Ok(()) } else { Err(Mismatch::Malformed) }
}

struct Payload<'a, F> {
    frame: &'a F,
    udp: &'a Udp,
    next_header: u8,
}

impl<F: Frame> Payload<'_, F> {
    #[inline(always)]
    fn read<const N: usize>(&self, at: usize) -> Result<&[u8; N], Mismatch> {
        require(at + N <= self.udp.payload_len)?;
        self.frame.read(self.udp.payload_at + at).ok_or(Mismatch::Truncated)
    }

    /// Where the option headers that start at `at` in the payload end.
    #[inline(always)]
    fn skip_options(&self, mut at: usize) -> Result<usize, Mismatch> {
        let mut next = self.next_header;
        for _ in 0..MAX_OPTIONS {
            if next == 0 {
                break;
            }
            let option = self.read::<2>(at)?;
            require(option[1] >= 4)?;
            next = option[0];
            at += usize::from(option[1]);
        }
        require(next == 0 && at <= self.udp.payload_len).map(|()| at)
    }

    #[inline(always)]
    fn data(&self, out: &mut Classified) -> Result<Kind, Mismatch> {
        let header = self.read::<DATA_LEN>(0)?;
        let flags = header[16];
        set_window(be32::<8, _>(header), be32::<12, _>(header), flags, out)?;
        let messages_at = self.skip_options(DATA_LEN)?;
        out.body_at = self.udp.payload_at + messages_at;
        out.body_len = self.udp.payload_len - messages_at;
        Ok(data_kind(flags))
    }

    #[inline(always)]
    fn session_message(&self, out: &mut Classified) -> Result<Kind, Mismatch> {
        let header = self.read::<SM_LEN>(0)?;
        set_window(be32::<12, _>(header), be32::<16, _>(header), header[20], out)?;
        let exact = self.skip_options(SM_LEN)? == self.udp.payload_len;
        require(exact && be16::<22, _>(header) == 0).map(|()| Kind::SessionMessage)
    }

    #[inline(always)]
    fn nak(&self, out: &mut Classified) -> Result<Kind, Mismatch> {
        let header = self.read::<NAK_LEN>(0)?;
        self.list(NAK_LEN, be16::<8, _>(header), header[11] & 0x0f, out)?;
        Ok(Kind::Nak)
    }

    #[inline(always)]
    fn ncf(&self, out: &mut Classified) -> Result<Kind, Mismatch> {
        let header = self.read::<NCF_LEN>(0)?;
        out.record.trail = be32::<8, _>(header);
        out.record.reason = header[15] >> 4;
        self.list(NCF_LEN, be16::<12, _>(header), header[15] & 0x0f, out)?;
        Ok(Kind::Ncf)
    }

    /// Checks a NAK's or an NCF's list. Parity lists are ignored: their format is not published.
    #[inline(always)]
    fn list(
        &self,
        at: usize,
        entries: u16,
        format: u8,
        out: &mut Classified,
    ) -> Result<(), Mismatch> {
        let len = usize::from(entries) * 4;
        let end = at + len;
        // Options follow the list, which may reach beyond the readable bytes.
        let fills = match self.next_header {
            0 => end == self.udp.payload_len,
            _ => end + 4 <= self.udp.payload_len,
        };
        require(entries > 0 && fills && format <= FORMAT_PARITY)?;
        if format == FORMAT_SELECTIVE {
            out.record.entries = entries;
            out.body_at = self.udp.payload_at + at;
            out.body_len = len;
        }
        Ok(())
    }
}

#[inline(always)]
fn set_window(lead: u32, trail: u32, flags: u8, out: &mut Classified) -> Result<(), Mismatch> {
    out.record.sqn = lead;
    out.record.trail = trail;
    require(is_window(lead, trail, flags))
}

/// Whether the window is valid. Before the first DATA it is empty: the trail is the lead plus one.
#[inline(always)]
pub fn is_window(lead: u32, trail: u32, flags: u8) -> bool {
    flags & UNICAST_NAKS != 0 && lead.wrapping_sub(trail) as i32 >= -1
}

#[inline(always)]
pub fn data_kind(flags: u8) -> Kind {
    if flags & RETRANSMISSION == 0 { Kind::Original } else { Kind::Retransmission }
}
