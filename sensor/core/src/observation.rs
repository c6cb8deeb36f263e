//! The input of the engine: classified packets and notes, and the trait that receives them.

use std::net::SocketAddrV4;

use sensor_ebpf::maps::{Missed, Slot};
use sensor_ebpf::{Kind, Link, NotUnderstood, Record, SessionKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::report::Timestamps;
use crate::time::{Time, WallOffset};
use crate::wire::{lbmc, lbmr};

/// A set of shards is one 64-bit word.
pub const MAX_SHARDS: usize = 64;

/// These packets, and the sessions that are prefetched for them, must stay in the nearest cache.
pub const SLOTS_AT_ONCE: usize = 64;

/// Room for the packets of one call of [`Sink::observe_slots`].
#[repr(align(64))]
pub struct SlotBatch(pub [Slot; SLOTS_AT_ONCE]);

impl Default for SlotBatch {
    fn default() -> Self {
        Self([Slot::default(); _])
    }
}

/// One classified packet.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub at: Time,
    /// The frame's number in its file, from 1, as Wireshark counts. 0 when live.
    pub frame: u64,
    pub record: &'a Record,
    /// As much as was captured of the messages of DATA, or of the list of a NAK or an NCF.
    pub body: &'a [u8],
    /// The length of the whole body.
    pub body_len: usize,
}

impl<'a> Observation<'a> {
    /// The slot's time must be on the capture's timeline, and its body must fit in it.
    #[inline(always)]
    pub fn of_slot(slot: &'a Slot, frame: u64) -> Self {
        let (at, body) = (Time(slot.at), &slot.body[..Slot::BODY.min(slot.captured.into())]);
        Self { at, frame, record: &slot.record, body, body_len: slot.body_len.into() }
    }

    /// A slot with all but the body's bytes, which the caller stores.
    #[inline(always)]
    pub fn slot_without_body(&self) -> Slot {
        // No body is longer than an IP packet.
        let (captured, body_len) = (self.body.len() as u16, self.body_len as u16);
        Slot { at: self.at.0, record: *self.record, body_len, captured, body: [0; _] }
    }

    /// Whether this is DATA with one message and no optional header. The engine then reads only the
    /// message's header, unless it keeps digests.
    #[inline(always)]
    pub fn has_lone_message(&self) -> bool {
        matches!(self.record.kind(), Kind::Original | Kind::Retransmission)
            && lbmc::single(self.body, self.body_len).is_some()
    }

    /// The sequence numbers that a NAK or an NCF lists, as far as they were captured.
    pub fn listed(&self) -> impl Iterator<Item = u32> + '_ {
        self.body.as_chunks().0.iter().copied().map(u32::from_be_bytes)
    }

    /// The shards that need the packet, in rising order. Topic resolution goes to shard 0, which
    /// counts it, and to the shard of each session that it names.
    #[inline]
    pub fn shards(&self, shards: u32) -> impl Iterator<Item = usize> + use<> {
        let mut set = 1_u64 << self.record.session.shard(shards);
        if self.record.kind() == Kind::Resolution {
            lbmr::parse(self.body).for_each(|it| set |= 1 << it.session.shard(shards));
        }
        std::iter::from_fn(move || {
            let lowest = (set != 0).then(|| set.trailing_zeros() as usize);
            set &= set.wrapping_sub(1);
            lowest
        })
    }
}

/// The source's address, and the port that takes its NAKs.
pub fn endpoint(key: SessionKey) -> SocketAddrV4 {
    SocketAddrV4::new(key.address.into(), key.port)
}

/// The group; for a NAK or the error that quotes one, the receiver.
#[inline]
pub fn peer(record: &Record) -> SocketAddrV4 {
    SocketAddrV4::new(record.peer_address.into(), record.peer_port)
}

/// What a capture knows besides its packets.
#[derive(Clone, Debug)]
pub enum Note {
    /// The sensor lost this many frames, shortly before the note's time. 0 frames means that an
    /// outage which was noted earlier still goes on.
    Dropped {
        stage: DropStage,
        frames: u64,
    },
    /// Packets of a session that the kernel counted but could not hand up, since the last such note.
    Missed {
        session: SessionKey,
        traffic: Traffic,
    },
    /// An interface's carrier came or went.
    Link {
        interface: String,
        up: bool,
    },
    /// The wall clock stepped.
    WallClock(WallOffset),
    Warning(Warning),
    /// The card received this many more frames damaged. It goes to one shard only.
    CrcErrors(u64),
    /// The commonest header that the classifier cannot read, and its frames so far.
    NotUnderstood(NotUnderstood, u64),
    /// The totals so far.
    Timestamps(Box<Timestamps>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// By [`Kind`].
    pub packets: [u64; Kind::LBTRM],
    /// UDP payload, by [`Kind`].
    pub bytes: [u64; Kind::LBTRM],
    pub nak_entries: u64,
    /// By the reason code in the NCF.
    pub ncf_entries: [u64; Missed::NCF_REASONS],
}

/// A reason to read the report with care.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    pub code: WarningCode,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WarningCode {
    TruncatedFile,
    NoLbtrm,
    SensorDropped,
    LimitReached,
    Duplicates,
    NoNaksVisible,
    NoDataVisible,
    MirrorLoss,
    ShortSnaplen,
    TimeWentBack,
    TopicIdleNotJudged,
    TimestampsMissing,
    MapIncomplete,
}

/// Where the sensor itself lost something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DropStage {
    /// The network card, before the XDP program.
    Nic,
    /// A ring or an AF_XDP socket between the kernel and the daemon.
    Ring,
    /// A full table in the engine.
    Limits,
}

names!(DropStage: Nic = "nic", Ring = "ring", Limits = "limits");

/// Takes a capture's stream. Times may run backwards by a little, as queues are merged.
pub trait Sink {
    /// A frame as it was captured, before anything is made of it. Plain XDP has none.
    #[inline]
    fn frame(&mut self, _at: Time, _link: Link, _bytes: &[u8], _wire_len: usize) {}

    /// One frame that the classifier made a record of.
    fn observe(&mut self, observation: &Observation<'_>);

    /// Whether a file's frames may be cut down to slots. The sink then gets no [`Self::frame`] for
    /// them, and only the header of a lone message.
    #[inline]
    fn takes_slots(&self) -> bool {
        false
    }

    /// The packets of consecutive frames, each in one slot. A loop for each step of the work is
    /// much faster than all steps for each packet. `first_frame` is 0 when live.
    fn observe_slots(&mut self, slots: &[Slot], first_frame: u64) {
        observe_each(self, slots, first_frame);
    }

    /// Frames that gave no observation, dropped ones included.
    fn other_frames(&mut self, at: Time, count: u64);

    fn note(&mut self, at: Time, note: Note);

    /// Nothing older than `now` is still to come. A live capture calls this even when idle.
    fn advance(&mut self, now: Time);
}

#[inline(never)]
pub fn observe_each(sink: &mut (impl Sink + ?Sized), slots: &[Slot], first_frame: u64) {
    for (nth, slot) in slots.iter().enumerate() {
        sink.observe(&Observation::of_slot(slot, frame_number(first_frame, nth)));
    }
}

/// Live frames have no numbers.
#[inline(always)]
pub fn frame_number(first_frame: u64, nth: usize) -> u64 {
    if first_frame == 0 { 0 } else { first_frame + nth as u64 }
}

/// Classifies one Ethernet frame into `sink`, with no filter and no memory of fragments.
#[inline]
pub fn observe_frame(sink: &mut impl Sink, at: Time, frame: u64, bytes: &[u8], wire_len: usize) {
    sink.frame(at, Link::Ethernet, bytes, wire_len);
    let Some(found) = sensor_ebpf::classify(&(bytes, wire_len)) else {
        return sink.other_frames(at, 1);
    };
    let body = found.body(bytes);
    sink.observe(&Observation { at, frame, record: &found.record, body, body_len: found.body_len });
}
