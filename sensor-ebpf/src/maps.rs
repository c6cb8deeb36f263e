//! The memory that the XDP program and the daemon share.

use bytemuck::{Pod, Zeroable};

use crate::not_understood::NotUnderstoodCounts;
use crate::record::{Classified, Kind, Record};

/// The names in the built object.
pub mod name {
    pub const PROGRAM: &str = "lbt_sensor";
    /// The program that redirects to AF_XDP sockets.
    pub const AF_XDP_PROGRAM: &str = "lbt_af_xdp";
    /// The global [`Settings`](super::Settings).
    pub const SETTINGS: &str = "SETTINGS";
    /// The global [`PoolLimits`](super::PoolLimits).
    pub const POOL_LIMITS: &str = "POOL_LIMITS";
    /// The global [`Filter`](crate::Filter).
    pub const FILTER: &str = "FILTER";
    /// A global `u32`: 0 if redirected frames go without a [`Timestamp`](super::Timestamp).
    pub const STAMPS: &str = "STAMPS";
    /// A global `u32`: the [`StampPlace`](crate::StampPlace) of the switch's timestamps, or 0.
    pub const STAMP_PLACE: &str = "STAMP_PLACE";
    /// A global `u32`. Tests set it to 1, to treat each frame's first buffer as empty.
    pub const EMPTY_FIRST_BUFFER: &str = "EMPTY_FIRST_BUFFER";
    /// A per-CPU array of one [`CpuState`](super::Cpu).
    pub const CPUS: &str = "CPUS";
    /// A mappable array with the [`Cursors`](super::Cursors) of each ring.
    pub const CURSORS: &str = "CURSORS";
    /// A mappable array with the [`Slot`](super::Slot)s of all chunks, one chunk after another.
    pub const SLOTS: &str = "SLOTS";
    /// A stack with the first slot of each chunk that no ring uses.
    pub const FREE_CHUNKS: &str = "FREE_CHUNKS";
    /// A mappable array of one [`PoolCounters`](super::PoolCounters).
    pub const POOL: &str = "POOL";
    /// A BPF ring buffer. The program writes to it to wake the readers.
    pub const WAKE: &str = "WAKE";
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
    /// Each CPU has this many rings, one for each shard.
    pub shards: u32,
    /// The XDP action for every frame.
    pub verdict: u32,
}

/// How the shards share the pool. All are numbers of full chunks that wait to be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct PoolLimits {
    /// The most for all shards together.
    pub total: u32,
    /// Once all shards together have this many, only a shard below `reserved` gets more.
    pub shared: u32,
    pub reserved: u32,
    /// A shard's reader is woken at each multiple of this. It is a power of two.
    pub wake_at: u32,
}

impl PoolLimits {
    /// Whether a shard with `own` full chunks may fill another, when all shards have `all`.
    #[inline(always)]
    pub fn allows(&self, own: u64, all: u64) -> bool {
        all < self.shared.into() || (own < self.reserved.into() && all < self.total.into())
    }
}

/// A word in a cache line of its own.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Counter {
    pub value: u64,
    padding: [u64; 7],
}

/// The counters that all CPUs and all readers change, with atomic additions.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PoolCounters {
    /// The full chunks that wait to be read.
    pub full: Counter,
    pub full_by_shard: [Counter; PoolCounters::SHARDS],
    /// The IP fragments that were ever written to a ring.
    pub fragments: Counter,
}

impl PoolCounters {
    pub const SHARDS: usize = 64;
}

/// The XDP program's counters and working memory, one for each CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CpuState {
    /// This CPU's place among those that have rings, or [`CpuState::NO_RING`]. Its ring for a
    /// shard has the number `place * shards + shard`.
    pub place: u64,
    /// Frames by [`Kind`], without `fragments`. A filtered frame counts as [`Kind::Other`].
    pub frames: [u64; Kind::ALL.len()],
    /// Frames of [`Kind::Suspect`] from no confirmed session. They are not sent to the daemon.
    pub unknown_suspects: u64,
    /// Records that this CPU's rings had no room for.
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
    pub not_understood: NotUnderstoodCounts,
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

/// The state of one ring. Only the ring's CPU writes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cursors {
    /// The slot that is written next. At the start, ring `n` writes to chunk `n`.
    pub written: Counter,
    /// The records that there was no room for.
    pub dropped: Counter,
}

/// A ring is a chain of chunks. A packet never spans two chunks. The last slot of a full chunk
/// holds this, and never a packet.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ChunkEnd {
    /// The slot after the chunk's last packet.
    pub end: u64,
    /// The first slot of the ring's next chunk.
    pub next: u64,
    padding: [u64; 6],
}

impl ChunkEnd {
    /// The slots in a chunk, its last included.
    pub const SLOTS: usize = 512;

    /// The last slot of the chunk that has `slot`.
    #[inline(always)]
    pub const fn position(slot: u64) -> u64 {
        slot | (ChunkEnd::SLOTS as u64 - 1)
    }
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

    /// The count of captured bytes that includes a stamp. The stamp has a slot of its own.
    #[inline(always)]
    pub const fn with_stamp(captured: usize) -> usize {
        Slot::BODY + (Slot::span(captured) - 1) * Slot::SIZE + size_of::<crate::RawStamp>()
    }

    /// The slots that a packet takes when `captured` bytes of its body go with it.
    #[inline(always)]
    pub const fn span(captured: usize) -> usize {
        (captured + 2 * Slot::SIZE - Slot::BODY - 1) / Slot::SIZE
    }
}

const _: () = assert!(size_of::<Slot>() == Slot::SIZE && size_of::<ChunkEnd>() == Slot::SIZE);
const _: () = assert!(Slot::span(Slot::with_stamp(Slot::MAX_CAPTURED)) < ChunkEnd::SLOTS);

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
