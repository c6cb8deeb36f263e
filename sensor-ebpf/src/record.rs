//! What the classifier says about a packet. Integers are in host order.

use bytemuck::{Pod, Zeroable};

use crate::not_understood::NotUnderstood;
use crate::stamp::StampHeaders;

/// The identity of a transport session.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct SessionKey {
    /// The source's IPv4 address.
    pub address: u32,
    /// Never 0 on the wire. It is 0 for an ICMP error that does not quote the LBT-RM header.
    pub id: u32,
    /// Where the source listens for NAKs.
    pub port: u16,
    padding: u16,
}

impl SessionKey {
    #[inline(always)]
    pub const fn new(address: u32, port: u16, id: u32) -> Self {
        Self { address, id, port, padding: 0 }
    }

    /// Which of `shards` owns the session. The id is left out, so that a restart and an ICMP error
    /// go to the same shard. The default key, which names no session, goes to shard 0.
    #[inline(always)]
    pub const fn shard(self, shards: u32) -> u32 {
        let endpoint = (self.address as u64) << 16 | self.port as u64;
        (((endpoint.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * shards as u64) >> 32) as u32
    }
}

impl core::hash::Hash for SessionKey {
    #[inline]
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.address) << 32 | u64::from(self.id));
        state.write_u16(self.port);
    }
}

/// The classes of frame. The first five are LBT-RM packets.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Original,
    Retransmission,
    SessionMessage,
    Nak,
    Ncf,
    /// An ICMP error, port unreachable or administratively prohibited, that may quote a NAK.
    Unreachable,
    /// Topic resolution (LBMR) with queries or advertisements. Its body is the whole UDP payload.
    Resolution,
    /// Its body is the whole IGMP message.
    Igmp,
    /// Breaks a rule of LBT-RM. It counts as malformed if its session is known, else as other.
    Suspect,
    Other,
}

impl Kind {
    pub const ALL: [Kind; 10] = [
        Kind::Original,
        Kind::Retransmission,
        Kind::SessionMessage,
        Kind::Nak,
        Kind::Ncf,
        Kind::Unreachable,
        Kind::Resolution,
        Kind::Igmp,
        Kind::Suspect,
        Kind::Other,
    ];

    /// How many kinds, from the first, are LBT-RM packets.
    pub const LBTRM: usize = 5;

    /// Whether the XDP program copies the whole body to the ring, and not just its start.
    #[inline(always)]
    pub fn needs_whole_body(self) -> bool {
        matches!(self, Kind::Nak | Kind::Ncf | Kind::Resolution | Kind::Igmp)
    }
}

/// Bits of [`Record::flags`].
pub mod flag {
    /// The datagram was split into IP fragments.
    pub const FRAGMENTED: u8 = 1;
    /// There is no record, because the headers were not all captured.
    pub const TRUNCATED: u8 = 2;
    /// In a ring: the body is an IP fragment with its header, which the daemon must reassemble.
    pub const RAW_FRAGMENT: u8 = 4;
    /// In a ring: the captured bytes end with a [`RawStamp`](crate::RawStamp).
    pub const STAMPED: u8 = 8;
}

/// The ICMP code with which a host answers a packet to a closed port.
pub const PORT_UNREACHABLE: u8 = 3;

/// The fixed-size facts of one packet.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Record {
    pub session: SessionKey,
    /// The multicast group; for a NAK or the error that quotes one, the receiver.
    pub peer_address: u32,
    /// DATA: its sequence number. SM: the lead. ICMP, IGMP and resolution: the sender's address.
    pub sqn: u32,
    /// The oldest datagram that the source can resend. Not in a NAK. Resolution: the sender's port.
    pub trail: u32,
    pub peer_port: u16,
    /// The length of the UDP payload or the IGMP message by its header, whatever was captured.
    pub payload_len: u16,
    /// A mirror's duplicate has the same IP id. A packet that was sent again has a new one.
    pub ip_id: u16,
    /// The innermost VLAN id, or 0.
    pub vlan: u16,
    /// NAK and NCF: the number of list entries.
    pub entries: u16,
    kind: u8,
    pub flags: u8,
    /// NCF: the reason code. ICMP: the code.
    pub reason: u8,
    padding: [u8; 3],
}

impl Record {
    #[inline(always)]
    pub fn kind(&self) -> Kind {
        // The verifier cannot bound what comes out of a table.
        match self.kind & 15 {
            0 => Kind::Original,
            1 => Kind::Retransmission,
            2 => Kind::SessionMessage,
            3 => Kind::Nak,
            4 => Kind::Ncf,
            5 => Kind::Unreachable,
            6 => Kind::Resolution,
            7 => Kind::Igmp,
            8 => Kind::Suspect,
            _ => Kind::Other,
        }
    }

    #[inline(always)]
    pub fn set_kind(&mut self, kind: Kind) {
        self.kind = kind as u8;
    }
}

/// A frame's record, and where its body lies: the messages of DATA, the list of a NAK or an NCF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Classified {
    pub record: Record,
    pub body_at: usize,
    /// The length of the whole body, which may go past `end` and past the captured bytes.
    pub body_len: usize,
    /// Where the packet's own bytes end, and padding or a trailer may begin.
    pub end: usize,
    /// The innermost IPv4 header.
    pub ip_at: usize,
    /// Filled in even if the frame gives no record.
    pub fragment: IpFragment,
    pub stamps: StampHeaders,
    /// For a frame that gives no record.
    pub not_understood: NotUnderstood,
    padding: u32,
}

/// The frame's outermost IP fragment, if it is one of UDP or GRE.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct IpFragment {
    /// The offset of the fragment's IPv4 header.
    pub at: usize,
    /// The length, with the IPv4 header. It is 0 if the frame is not a fragment. It is also 0 for
    /// multicast, because the first fragment is enough to follow a session.
    pub len: usize,
    /// As [`Classified::end`].
    pub end: usize,
    /// Identifies the datagram: source, destination, and the IP id with the protocol.
    pub datagram: [u32; 3],
    pub offset: u32,
}

impl IpFragment {
    #[inline(always)]
    pub fn is_multicast(&self) -> bool {
        crate::network::is_multicast(self.datagram[1])
    }
}

impl Classified {
    /// The `end` of a frame that has no IPv4 header.
    pub const NO_END: usize = u32::MAX as usize;

    /// As much of the body as `frame` holds.
    #[inline]
    pub fn body<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        let end = (self.body_at + self.body_len).min(self.end).min(frame.len());
        frame.get(self.body_at..end).unwrap_or_default()
    }

    /// Whether the tunnel's packet was fragmented, and not the packet inside it.
    #[inline(always)]
    pub fn fragment_is_of_tunnel(&self) -> bool {
        self.fragment.at != self.ip_at
    }
}
