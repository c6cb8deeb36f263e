//! From captured bytes to observations: what the XDP program does in the kernel, and the steps
//! that follow it, which need memory.

use std::time::Duration;

use sensor_core::observation::{Note, Observation, Sink};
use sensor_core::time::Time;
use sensor_ebpf::{Classified, Ipv4, Kind, Link, PlainData, Record, classify_into, flag};

use super::reassembly::{Arrival, Datagram, Reassembler};
use super::scope::Scope;
use crate::config::CaptureConfig;

/// Fragments leave back to back. Waiting longer would only make a NAK late.
const UNICAST_PATIENCE: Duration = Duration::from_millis(50);
/// Shorter than a receiver takes to NAK, so that DATA comes before the NAK for it.
const MULTICAST_PATIENCE: Duration = Duration::from_millis(10);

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

/// Accounts for each frame once: at once or, if it is a datagram's first fragment, a little later.
pub struct Decoder {
    scope: Scope,
    unicast: Reassembler,
    multicast: Reassembler,
    /// When either of them next has work.
    due: Time,
    /// The last multicast datagram whose first fragment was not held.
    ignored: [u32; 3],
    /// Frames that may be LBT-RM, but whose headers were cut off. They count as other frames.
    pub cut_short: u64,
    /// NAKs whose lists were cut off, so that some losses are not counted.
    pub cut_lists: u64,
}

/// Which fragments wait for the rest of their datagram.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    All,
    /// The rest of a multicast datagram has stayed in the kernel.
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
            scope: Scope::new(config),
            unicast: Reassembler::new(UNICAST_PATIENCE),
            multicast: Reassembler::new(MULTICAST_PATIENCE),
            due: Time::NEVER,
            ignored: [0; 3],
            cut_short: 0,
            cut_lists: 0,
        }
    }

    #[inline(always)]
    pub fn observe(&mut self, sink: &mut impl Sink, captured: CapturedFrame<'_>) {
        let CapturedFrame { at, number: frame, link, bytes, wire_len } = captured;
        self.expire(sink, at);
        sink.frame(at, link, bytes, wire_len);
        let view = (bytes, wire_len);
        let plain = if let Link::Ethernet = link { PlainData::find(&view) } else { None };
        let Some(plain) = plain else { return self.observe_slowly(sink, captured) };
        let mut record = Record::default();
        plain.fill(&mut record);
        let (rest, body_len) = (&bytes[PlainData::BODY_AT..], plain.body_len());
        let body = &rest[..body_len.min(rest.len())];
        self.filter(sink, &Observation { at, frame, record: &record, body, body_len });
    }

    /// A sink for what the XDP program hands up, which passes it on to `sink`.
    pub fn after_kernel<'a>(&'a mut self, sink: &'a mut impl Sink) -> impl Sink {
        AfterKernel { decoder: self, sink }
    }

    /// Datagrams whose other fragments are overdue count by their first.
    #[inline]
    pub fn expire(&mut self, sink: &mut impl Sink, now: Time) {
        if now >= self.due {
            self.multicast.expire(now);
            self.unicast.expire(now);
            self.observe_datagrams(sink, Hold::Nothing);
        }
    }

    /// The input has ended.
    pub fn finish(&mut self, sink: &mut impl Sink) {
        while self.due < Time::NEVER {
            self.expire(sink, Time::NEVER);
        }
    }

    #[inline(never)]
    fn observe_slowly(&mut self, sink: &mut impl Sink, captured: CapturedFrame<'_>) {
        let CapturedFrame { at, number: frame, link, bytes, wire_len } = captured;
        if self.decode(sink, Arrival { at, frame, vlan: 0 }, link, (bytes, wire_len), Hold::All, 0)
        {
            self.observe_datagrams(sink, Hold::All);
        }
    }

    /// Gives whether the packet went to a reassembler.
    fn decode(
        &mut self,
        sink: &mut impl Sink,
        arrival: Arrival,
        link: Link,
        captured: (&[u8], usize),
        hold: Hold,
        flags: u8,
    ) -> bool {
        let (Arrival { at, frame, vlan }, bytes) = (arrival, captured.0);
        let mut found = Classified::default();
        (found.record.vlan, found.record.flags) = (vlan, flags);
        let has_record = classify_into(&captured, link, &mut found).is_some();
        let Classified { record, piece, body_len, .. } = found;
        let packet = || bytes.get(piece.at..piece.end.min(bytes.len())).unwrap_or_default();
        let arrival = Arrival { vlan: record.vlan, ..arrival };
        if piece.len > 0 && hold != Hold::Nothing {
            offer(&mut self.unicast, sink, arrival, packet());
            return true;
        }
        if piece.is_multicast() && hold == Hold::All && self.wants(&found, has_record, packet()) {
            offer(&mut self.multicast, sink, arrival, packet());
            return true;
        }
        if has_record {
            let body = found.body(bytes);
            self.filter(sink, &Observation { at, frame, record: &record, body, body_len });
        } else {
            self.cut_short += u64::from(record.flags & flag::CUT_SHORT != 0);
            sink.other_frames(at, 1);
        }
        false
    }

    /// Whether there is more to learn by putting a multicast fragment together with the others.
    fn wants(&mut self, found: &Classified, has_record: bool, packet: &[u8]) -> bool {
        let is_intact =
            Ipv4::parse(&(packet, packet.len()), 0).is_some_and(|ip| ip.end() <= packet.len());
        if found.piece.offset != 0 {
            return is_intact && found.piece.datagram != self.ignored;
        }
        let is_wanted = is_intact && has_record && self.scope.filter.admits(&found.record);
        self.ignored = if is_wanted { [0; 3] } else { found.piece.datagram };
        is_wanted
    }

    /// A tunnel's datagram may hold a fragment in turn, and so lead to another.
    fn observe_datagrams(&mut self, sink: &mut impl Sink, hold: Hold) {
        loop {
            // Multicast counts as its first fragment does where nothing is put together.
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
            let hold = if completed.is_some() { hold } else { Hold::Nothing };
            for _ in 0..copies {
                self.decode(sink, arrival, Link::Ip, (&packet, len), hold, flags);
            }
        }
        self.due = self.unicast.due().min(self.multicast.due());
    }

    #[inline(always)]
    fn filter(&mut self, sink: &mut impl Sink, observation: &Observation<'_>) {
        if self.scope.filter.admits(observation.record) {
            self.pass_on(sink, observation);
        } else {
            sink.other_frames(observation.at, 1);
        }
    }

    #[inline(always)]
    fn pass_on(&mut self, sink: &mut impl Sink, observation: &Observation<'_>) {
        if !self.scope.follows(observation.record) {
            return sink.other_frames(observation.at, 1);
        }
        if observation.record.kind() == Kind::Nak && observation.body.len() < observation.body_len {
            self.cut_lists += 1;
        }
        sink.observe(observation);
    }
}

fn offer(reassembler: &mut Reassembler, sink: &mut impl Sink, arrival: Arrival, packet: &[u8]) {
    if !reassembler.offer(arrival, packet) {
        sink.other_frames(arrival.at, 1);
    }
}

struct AfterKernel<'a, S> {
    decoder: &'a mut Decoder,
    sink: &'a mut S,
}

impl<S: Sink> Sink for AfterKernel<'_, S> {
    /// Of a frame from an AF_XDP socket, the kernel has made no record.
    #[inline]
    fn frame(&mut self, at: Time, link: Link, bytes: &[u8], wire_len: usize) {
        self.decoder.observe(self.sink, CapturedFrame { at, number: 0, link, bytes, wire_len });
    }

    #[inline(always)]
    fn expect(&mut self, record: &Record) {
        self.sink.expect(record);
    }

    #[inline(always)]
    fn observe(&mut self, observation: &Observation<'_>) {
        let Observation { at, frame, record, body, .. } = *observation;
        self.decoder.expire(self.sink, at);
        if record.flags & flag::PIECE == 0 {
            return self.decoder.pass_on(self.sink, observation);
        }
        offer(&mut self.decoder.unicast, self.sink, Arrival { at, frame, vlan: record.vlan }, body);
        self.decoder.observe_datagrams(self.sink, Hold::Unicast);
    }

    fn other_frames(&mut self, at: Time, count: u64) {
        self.decoder.expire(self.sink, at);
        self.sink.other_frames(at, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        self.sink.note(at, note);
    }

    fn advance(&mut self, now: Time) {
        self.decoder.expire(self.sink, now);
        self.sink.advance(now);
    }
}
