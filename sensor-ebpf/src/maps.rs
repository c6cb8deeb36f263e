//! The memory that the XDP program and the daemon share.

use bytemuck::{Pod, Zeroable};

use crate::record::{Classified, Kind, Record};

/// The names in the built object.
pub mod name {
    pub const PROGRAM: &str = "lbt_sensor";
    /// The program that redirects to AF_XDP sockets.
    pub const AF_XDP_PROGRAM: &str = "lbt_af_xdp";
    /// The global [`Settings`](super::Settings).
    pub const SETTINGS: &str = "SETTINGS";
    /// The global [`Filter`](crate::Filter).
    pub const FILTER: &str = "FILTER";
    /// A global `u32`: 0 if redirected frames go without a [`Timestamp`](super::Timestamp).
    pub const STAMPS: &str = "STAMPS";
    /// A per-CPU array of one [`CpuState`](super::Cpu).
    pub const CPUS: &str = "CPUS";
    /// A mappable array with the [`Cursors`](super::Cursors) of each ring.
    pub const CURSORS: &str = "CURSORS";
    /// A mappable array with the [`Slot`](super::Slot)s of all rings, one ring after another.
    pub const SLOTS: &str = "SLOTS";
    /// A per-CPU hash from each confirmed session to its [`Missed`](super::Missed).
    pub const SESSIONS: &str = "SESSIONS";
    /// A hash from an interface's index to its [`SocketRange`](super::Port).
    pub const PORTS: &str = "PORTS";
    /// The AF_XDP sockets of all interfaces.
    pub const SOCKETS: &str = "SOCKETS";
}

/// Fixed at load time, so the verifier removes the branches that they rule out.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    /// The slots in one ring: a power of two.
    pub ring_slots: u32,
    /// The XDP action for every frame.
    pub verdict: u32,
}

/// The XDP program's counters and working memory, one for each CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CpuState {
    /// The ring that this CPU writes, or [`CpuState::NO_RING`].
    pub ring: u64,
    /// Frames by [`Kind`], without `fragments`. A filtered frame counts as [`Kind::Other`].
    pub frames: [u64; Kind::ALL.len()],
    /// Frames of [`Kind::Suspect`] from no confirmed session. They are not sent to the daemon.
    pub unknown_suspects: u64,
    /// Records that the ring had no room for.
    pub dropped: u64,
    /// IP fragments that were chosen for reassembly in the daemon.
    pub fragments: u64,
    /// Frames of [`Kind::Other`] with [`TRUNCATED`](crate::flag::CUT_SHORT).
    pub truncated: u64,
    /// An [`IpFragment::datagram`](crate::IpFragment::datagram) to ignore. The last word is
    /// padding.
    pub ignored_datagram: [u32; 4],
    /// The classifier's output for the current frame.
    pub scratch: Classified,
    /// The socket for the frame in `scratch`, or [`CpuState::NO_SOCKET`].
    pub socket: u64,
    /// Frames that were meant for a socket, and went to the ring instead.
    pub bypassed: u64,
}

impl CpuState {
    /// For a CPU that was offline when the rings were made.
    pub const NO_RING: u64 = u32::MAX as u64;
    pub const NO_SOCKET: u64 = u32::MAX as u64;
}

/// An interface's AF_XDP sockets: one for each receive queue, in order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SocketRange {
    pub first_socket: u32,
    pub queues: u32,
    pub max_frame_len: u32,
}

/// The XDP metadata before a redirected frame. The complement shows that the program wrote it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Timestamp {
    at: u64,
    complement: u64,
}

impl Timestamp {
    #[inline(always)]
    pub fn new(at: u64) -> Timestamp {
        Timestamp { at, complement: !at }
    }

    /// Nanoseconds of `CLOCK_MONOTONIC`, if the program wrote these bytes.
    #[inline(always)]
    pub fn at(self) -> Option<u64> {
        (self.complement == !self.at).then_some(self.at)
    }
}

/// How many slots of a ring have ever been written and read. The padding keeps the two counters in
/// separate cache lines, because different CPUs write them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cursors {
    pub written: u64,
    gap: [u64; 15],
    pub read: u64,
    padding: [u64; 15],
}

/// One packet, in one cache line. A body longer than [`Slot::BODY`] goes on in the next slots,
/// which hold nothing else.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Slot {
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub at: u64,
    pub record: Record,
    /// The length of the whole body.
    pub body_len: u16,
    /// How much of it was copied.
    pub captured: u16,
    pub body: [u8; Slot::BODY],
}

impl Slot {
    pub const SIZE: usize = 64;
    /// Enough for the header of the first message in DATA.
    pub const BODY: usize = 12;
    /// The most slots that follow a packet's first: more than any Ethernet frame holds.
    pub const MAX_FOLLOWING: usize = 256;
    pub const MAX_CAPTURED: usize = Slot::BODY + Slot::MAX_FOLLOWING * Slot::SIZE;

    /// The slots that a packet takes when `captured` bytes of its body go with it.
    #[inline(always)]
    pub const fn span(captured: usize) -> usize {
        (captured + 2 * Slot::SIZE - Slot::BODY - 1) / Slot::SIZE
    }
}

const _: () = assert!(size_of::<Slot>() == Slot::SIZE);

/// Counts a session's packets that were dropped because the ring was full. There is one for each
/// session and CPU, so the slow counters have 32 bits to save memory. All counters wrap.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Missed {
    /// UDP payload, by [`Kind`].
    pub bytes: [u64; Kind::LBTRM],
    /// By [`Kind`].
    pub packets: [u32; Kind::LBTRM],
    /// By reason code. One with no published meaning counts as 0, "no retry".
    pub ncf_entries: [u32; Missed::NCF_REASONS],
    pub nak_entries: u32,
}

impl Missed {
    pub const NCF_REASONS: usize = 4;

    #[inline(always)]
    pub fn count(&mut self, record: &Record) {
        let kind = record.kind();
        let index = kind as usize;
        if index >= Kind::LBTRM {
            return;
        }
        self.packets[index] = self.packets[index].wrapping_add(1);
        self.bytes[index] = self.bytes[index].wrapping_add(record.payload_len.into());
        let entries = match kind {
            Kind::Nak => &mut self.nak_entries,
            Kind::Ncf => {
                let reason = usize::from(record.reason);
                &mut self.ncf_entries[if reason < Self::NCF_REASONS { reason } else { 0 }]
            }
            _ => return,
        };
        *entries = entries.wrapping_add(record.entries.into());
    }
}
