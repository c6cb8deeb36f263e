//! Turns captured frames into observations: classifies, reassembles IP fragments and filters.

mod after_kernel;
mod times;

use std::time::Duration;

use sensor_core::observation::{Observation, Sink};
use sensor_core::report::Timestamps;
use sensor_core::time::Time;
use sensor_ebpf::maps::Slot;
use sensor_ebpf::{
    Classified, FastPathData, Ipv4, Kind, Link, NotUnderstood, NotUnderstoodCounts, Record,
    classify_into, classify_untagged, flag,
};

use super::reassembly::{Arrival, Datagram, Reassembler};
use super::session_filter::SessionFilter;
use super::switch_clock::{SwitchClock, UnusedStamps};
use crate::config::CaptureConfig;

/// A sender emits fragments back to back, so a longer wait would only delay the NAK.
const UNICAST_FRAGMENT_TIMEOUT: Duration = Duration::from_millis(50);
/// Shorter than a receiver's NAK delay, so that DATA reaches the engine before a NAK for it.
const MULTICAST_FRAGMENT_TIMEOUT: Duration = Duration::from_millis(10);
/// A shorter first fragment may end before LBT-RM's headers do. Only the whole datagram tells.
const MIN_TELLING_FRAGMENT: usize = 64;

#[derive(Clone, Copy)]
pub struct CapturedFrame<'a> {
    pub at: Time,
    /// The frame's number in its file, or 0 in live capture.
    pub number: u64,
    pub link: Link,
    pub bytes: &'a [u8],
    pub wire_len: usize,
}

impl CapturedFrame<'_> {
    /// A whole Ethernet frame from an interface.
    pub fn ethernet(at: Time, bytes: &[u8]) -> CapturedFrame<'_> {
        CapturedFrame { at, number: 0, link: Link::Ethernet, bytes, wire_len: bytes.len() }
    }
}

/// Reports each frame to the sink exactly once. A first IP fragment waits for the other fragments.
pub struct Decoder {
    sessions: SessionFilter,
    unicast: Reassembler,
    multicast: Reassembler,
    /// The earliest timeout of the two reassemblers.
    due: Time,
    /// The last multicast datagram that is not being reassembled. Its later fragments are skipped.
    ignored: [u32; 3],
    /// Frames that may be LBT-RM, but whose headers were cut off. They count as other frames.
    pub truncated: u64,
    /// NAKs whose lists were cut off, so that some losses are not counted.
    pub truncated_lists: u64,
    /// IP fragments that came through the XDP program's rings.
    pub raw_fragments: u64,
    /// None if the host's clock gives the times.
    clock: Option<SwitchClock>,
    unused_stamps: UnusedStamps,
    sent_timestamps: Timestamps,
    not_understood: NotUnderstoodCounts,
    /// Whether `not_understood` has changed since it was last sent.
    has_new_headers: bool,
}

/// Which fragments wait for the rest of their datagram.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reassemble {
    All,
    /// With plain XDP, the later fragments of multicast never leave the kernel.
    Unicast,
    Nothing,
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new(&CaptureConfig::default())
    }
}

impl Decoder {
    pub fn new(config: &CaptureConfig) -> Decoder {
        Decoder {
            sessions: SessionFilter::new(config),
            unicast: Reassembler::new(UNICAST_FRAGMENT_TIMEOUT),
            multicast: Reassembler::new(MULTICAST_FRAGMENT_TIMEOUT),
            due: Time::NEVER,
            ignored: [0; 3],
            truncated: 0,
            truncated_lists: 0,
            raw_fragments: 0,
            clock: config.timestamps.map(SwitchClock::new),
            unused_stamps: UnusedStamps::default(),
            sent_timestamps: Timestamps::default(),
            not_understood: NotUnderstoodCounts::default(),
            has_new_headers: false,
        }
    }

    #[inline(always)]
    pub fn observe(&mut self, sink: &mut impl Sink, mut captured: CapturedFrame<'_>) {
        if self.reads_stamps() {
            let Some(at) = self.read_stamps(sink, captured) else { return };
            captured.at = at;
        }
        let CapturedFrame { at, number: frame, link, bytes, wire_len } = captured;
        self.expire(sink, at);
        sink.frame(at, link, bytes, wire_len);
        let view = (bytes, wire_len);
        let data = if let Link::Ethernet = link { FastPathData::find(&view) } else { None };
        let Some(data) = data else { return self.observe_slow_path(sink, captured) };
        let mut record = Record::default();
        data.fill(&mut record);
        let (rest, body_len) = (&bytes[FastPathData::BODY_AT..], data.body_len());
        let body = &rest[..body_len.min(rest.len())];
        self.filter(sink, &Observation { at, frame, record: &record, body, body_len });
    }

    /// Frames before this time may go to [`Self::pack`] in place of [`Self::observe`].
    #[inline]
    pub fn packs_until(&self) -> Time {
        if self.sessions.has_no_filter() && !self.reads_stamps() {
            self.due
        } else {
            Time::default()
        }
    }

    #[inline(always)]
    fn reads_stamps(&self) -> bool {
        self.clock.is_some() || self.unused_stamps.is_looking()
    }

    /// Fills in all of `slot` but its time, if this whole Ethernet frame is a usual packet that
    /// fits in one. Otherwise returns false, and the frame must go to [`Self::observe`].
    #[inline(always)]
    pub fn pack(&self, bytes: &[u8], slot: &mut Slot) -> bool {
        let view = (bytes, bytes.len());
        let Some(data) = FastPathData::find(&view) else { return self.pack_list(bytes, slot) };
        let Some(&start) = data.body_start() else { return false };
        data.fill(&mut slot.record);
        (slot.body, slot.captured, slot.body_len) =
            (start, Slot::BODY as u16, data.body_len() as u16);
        Observation::of_slot(slot, 0).has_lone_message() && self.sessions.is_usual(&slot.record)
    }

    #[inline(never)]
    fn pack_list(&self, bytes: &[u8], slot: &mut Slot) -> bool {
        let Some(found) = classify_untagged(&(bytes, bytes.len())) else { return false };
        let (list, len) = (found.body(bytes), found.body_len);
        if !matches!(found.record.kind(), Kind::Nak | Kind::Ncf)
            || len > Slot::BODY
            || list.len() < len
        {
            return false;
        }
        let entries = slot.body.as_chunks_mut::<4>().0.iter_mut().zip(list.as_chunks().0);
        entries.for_each(|(copy, entry)| *copy = *entry);
        (slot.record, slot.captured, slot.body_len) = (found.record, len as u16, len as u16);
        self.sessions.is_usual(&found.record)
    }

    /// Passes on the sessions of all shards but the first. Their own decoders filter them.
    pub fn filter_only_first_shard(&mut self, shards: u32) {
        self.sessions.shards = shards;
    }

    /// Reports each datagram whose reassembly has timed out, with the bytes that did arrive.
    #[inline]
    pub fn expire(&mut self, sink: &mut impl Sink, now: Time) {
        if now >= self.due {
            self.multicast.expire(now);
            self.unicast.expire(now);
            self.observe_datagrams(sink, Reassemble::Nothing);
        }
    }

    /// Reports every incomplete datagram. Call it at the end of the input.
    pub fn finish(&mut self, sink: &mut impl Sink) {
        while self.due < Time::NEVER {
            self.expire(sink, Time::NEVER);
        }
    }

    #[inline(never)]
    fn observe_slow_path(&mut self, sink: &mut impl Sink, captured: CapturedFrame<'_>) {
        let CapturedFrame { at, number: frame, link, bytes, wire_len } = captured;
        if self.decode(
            sink,
            Arrival { at, frame, vlan: 0 },
            link,
            (bytes, wire_len),
            Reassemble::All,
            0,
        ) {
            self.observe_datagrams(sink, Reassemble::All);
        }
    }

    /// Returns whether the packet went to a reassembler.
    fn decode(
        &mut self,
        sink: &mut impl Sink,
        arrival: Arrival,
        link: Link,
        captured: (&[u8], usize),
        reassemble: Reassemble,
        flags: u8,
    ) -> bool {
        let (Arrival { at, frame, vlan }, bytes) = (arrival, captured.0);
        let mut found = Classified::default();
        (found.record.vlan, found.record.flags) = (vlan, flags);
        let has_record = classify_into(&captured, link, &mut found).is_some();
        let Classified { record, fragment, body_len, .. } = found;
        let packet = || bytes.get(fragment.at..fragment.end.min(bytes.len())).unwrap_or_default();
        let arrival = Arrival { vlan: record.vlan, ..arrival };
        if fragment.len > 0 && reassemble != Reassemble::Nothing {
            add_fragment(&mut self.unicast, sink, arrival, packet());
            return true;
        }
        if fragment.is_multicast()
            && reassemble == Reassemble::All
            && self.should_reassemble(&found, has_record, packet())
        {
            add_fragment(&mut self.multicast, sink, arrival, packet());
            return true;
        }
        if has_record {
            let body = found.body(bytes);
            self.filter(sink, &Observation { at, frame, record: &record, body, body_len });
        } else {
            self.truncated += u64::from(record.flags & flag::TRUNCATED != 0);
            self.not_understood.add(found.not_understood);
            self.has_new_headers |= found.not_understood != NotUnderstood::NOTHING;
            sink.other_frames(at, 1);
        }
        false
    }

    /// Whether a multicast fragment is complete and may belong to a datagram that the filter admits.
    fn should_reassemble(&mut self, found: &Classified, has_record: bool, packet: &[u8]) -> bool {
        let ip = Ipv4::parse(&(packet, packet.len()), 0).filter(|ip| ip.end() <= packet.len());
        if found.fragment.offset != 0 {
            return ip.is_some() && found.fragment.datagram != self.ignored;
        }
        let is_wanted = ip.is_some_and(|ip| match has_record {
            true => self.sessions.filter.admits(&found.record),
            false => ip.payload_len < MIN_TELLING_FRAGMENT,
        });
        self.ignored = if is_wanted { [0; 3] } else { found.fragment.datagram };
        is_wanted
    }

    /// Decodes the reassembled datagrams. One from a tunnel may itself contain a fragment.
    fn observe_datagrams(&mut self, sink: &mut impl Sink, reassemble: Reassemble) {
        loop {
            // Multicast takes the time of its first fragment, to match plain XDP, which sees only
            // that.
            let (datagram, arrival, flags) = if let Some(datagram) = self.multicast.take() {
                let arrival = datagram.first;
                (datagram, arrival, flag::FRAGMENTED)
            } else if let Some(datagram) = self.unicast.take() {
                let last = datagram.completed.unwrap_or(datagram.first);
                let arrival = Arrival { vlan: datagram.first.vlan, ..last };
                (datagram, arrival, 0)
            } else {
                break;
            };
            let Datagram { completed, packet, len, copies, .. } = datagram;
            let reassemble = if completed.is_some() { reassemble } else { Reassemble::Nothing };
            for _ in 0..copies {
                self.decode(sink, arrival, Link::Ip, (&packet, len), reassemble, flags);
            }
        }
        self.due = self.unicast.due().min(self.multicast.due());
    }

    #[inline(always)]
    fn filter(&mut self, sink: &mut impl Sink, observation: &Observation<'_>) {
        if self.sessions.filter.admits(observation.record) {
            self.filter_by_session(sink, observation);
        } else {
            sink.other_frames(observation.at, 1);
        }
    }

    #[inline(always)]
    fn filter_by_session(&mut self, sink: &mut impl Sink, observation: &Observation<'_>) {
        if !self.sessions.accepts(observation.record) {
            return sink.other_frames(observation.at, 1);
        }
        if observation.record.kind() == Kind::Nak && observation.body.len() < observation.body_len {
            self.truncated_lists += 1;
        }
        sink.observe(observation);
    }
}

fn add_fragment(
    reassembler: &mut Reassembler,
    sink: &mut impl Sink,
    arrival: Arrival,
    packet: &[u8],
) {
    if !reassembler.add_fragment(arrival, packet) {
        sink.other_frames(arrival.at, 1);
    }
}
