//! Where the merged frames leave: on a steady timeline, and through one decoder.

use std::time::Duration;

use sensor_core::observation::{Note, Observation, Sink};
use sensor_core::report::DropStage;
use sensor_core::report::{Warning, WarningCode};
use sensor_core::time::{Time, WallOffset, WallTime};
use sensor_ebpf::Kind;

use super::format::Frame;
use super::link::{Link, Start};
use crate::capture::Decoder;

/// A message's header, which names its topic.
const MESSAGE_HEADER_BYTES: usize = 12;

/// A frame whose turn has come.
pub struct Packet<'a> {
    pub file: &'a str,
    pub number: u64,
    pub frame: Frame,
    pub bytes: &'a [u8],
    /// How far its file's times may run back without the clock having stepped.
    pub disorder: Duration,
}

/// The same, on the steady timeline.
#[derive(Clone, Copy)]
struct Placed<'a> {
    at: Time,
    number: u64,
    link: Link,
    bytes: &'a [u8],
    wire_len: usize,
}

#[derive(Default)]
pub struct Outlet {
    pub decoder: Decoder,
    /// The latest timestamp since the clock last stepped back.
    reached: Time,
    /// All its steps together.
    stepped_nanos: u64,
    /// The codes that have been told, of those that are told once.
    told: Vec<WarningCode>,
}

impl Outlet {
    /// Where on the timeline the next frame falls.
    pub fn steady(&self, at: Time, disorder: Duration) -> Time {
        self.on_timeline(if at + disorder < self.reached { self.reached } else { at })
    }

    #[inline(always)]
    fn on_timeline(&self, stamp: Time) -> Time {
        Time(stamp.0.saturating_add(self.stepped_nanos))
    }

    #[inline(always)]
    pub fn deliver(&mut self, packet: Packet<'_>, sink: &mut impl Sink) {
        let Packet {
            file, number, frame: Frame { at, link, dropped, wire_len, .. }, bytes, ..
        } = packet;
        if at >= self.reached {
            self.reached = at;
        } else if at + packet.disorder < self.reached {
            self.step_back(at, file, number, sink);
        }
        if dropped > 0 {
            self.note_drops(dropped, sink);
        }
        let at = self.on_timeline(at);
        if bytes.len() < wire_len {
            self.decode_snapped(file, Placed { at, number, link, bytes, wire_len }, sink);
        } else {
            self.decode(Placed { at, number, link, bytes, wire_len: bytes.len() }, sink);
        }
    }

    #[inline(always)]
    fn decode(&mut self, packet: Placed<'_>, sink: &mut impl Sink) {
        let Placed { at, number, link, bytes, wire_len } = packet;
        match link.start(bytes) {
            Start::Ethernet(skip) if skip <= bytes.len() => {
                self.decoder.observe_frame(sink, at, number, &bytes[skip..], wire_len - skip);
            }
            Start::Ip(skip) if skip <= bytes.len() => {
                self.decoder.observe_ip_packet(sink, at, number, &bytes[skip..], wire_len - skip);
            }
            _ => sink.other_frames(at, 1),
        }
    }

    #[inline(never)]
    fn decode_snapped(&mut self, file: &str, packet: Placed<'_>, sink: &mut impl Sink) {
        let cut_before = self.decoder.cut_short();
        let mut watch = CutWatch { sink, lost: None };
        self.decode(packet, &mut watch);
        let headers = (self.decoder.cut_short() > cut_before).then_some("its headers");
        if let Some(lost) = headers.or(watch.lost) {
            let (number, kept) = (packet.number, packet.bytes.len());
            self.warn_once(WarningCode::ShortSnaplen, sink, || {
                format!(
                    "{file} keeps only {kept} bytes of frame {number}, which cuts off {lost}, so counts may be too low: capture whole frames, with `tcpdump -s 0`"
                )
            });
        }
    }

    #[cold]
    fn step_back(&mut self, to: Time, file: &str, number: u64, sink: &mut impl Sink) {
        let (from, step) = (WallTime(self.reached.0), self.reached.since(to));
        self.stepped_nanos = self.stepped_nanos.saturating_add(step.as_nanos() as u64);
        self.reached = to;
        let offset = i64::try_from(self.stepped_nanos).unwrap_or(i64::MAX);
        sink.note(self.now(), Note::WallClock(WallOffset(-offset)));
        self.warn_once(WarningCode::TimeWentBack, sink, || {
            format!(
                "time steps back by {:.3} s from {from}, at frame {number} of {file}. Durations leave the step out, and times are shown by the clock as it ran last: let the capturing host slew its clock",
                step.as_secs_f64()
            )
        });
    }

    #[cold]
    pub fn note_drops(&self, frames: u64, sink: &mut impl Sink) {
        sink.note(self.now(), Note::Dropped { stage: DropStage::Nic, frames });
    }

    pub fn warn(&self, warning: Warning, sink: &mut impl Sink) {
        sink.note(self.now(), Note::Warning(warning));
    }

    /// Warns of frames that were cut before the capture had them, which their records do not show.
    pub fn check_for_cuts(&mut self, sink: &mut impl Sink) {
        if self.decoder.cut_short() + self.decoder.cut_lists() > 0 {
            self.warn_once(WarningCode::ShortSnaplen, sink, || {
                "LBT-RM headers or NAK lists were cut off before they were captured, so counts may be too low: turn the mirror's truncation off".to_owned()
            });
        }
    }

    fn warn_once(
        &mut self,
        code: WarningCode,
        sink: &mut impl Sink,
        message: impl FnOnce() -> String,
    ) {
        if !self.told.contains(&code) {
            self.told.push(code);
            self.warn(Warning { code, message: message() }, sink);
        }
    }

    fn now(&self) -> Time {
        self.on_timeline(self.reached)
    }
}

/// Passes everything on, and notes if an observation lacks bytes that the engine reads.
struct CutWatch<'a, S> {
    sink: &'a mut S,
    lost: Option<&'static str>,
}

impl<S: Sink> Sink for CutWatch<'_, S> {
    fn frame(&mut self, at: Time, link: sensor_ebpf::Link, bytes: &[u8], wire_len: usize) {
        self.sink.frame(at, link, bytes, wire_len);
    }

    fn observe(&mut self, observation: &Observation<'_>) {
        let kept = observation.body.len();
        if kept < observation.body_len {
            self.lost = self.lost.or(match observation.record.kind() {
                Kind::Nak | Kind::Ncf => Some("its list of sequence numbers"),
                Kind::Resolution => Some("its topic names"),
                Kind::Original if kept < MESSAGE_HEADER_BYTES => Some("its topic"),
                _ => None,
            });
        }
        self.sink.observe(observation);
    }

    fn other_frames(&mut self, at: Time, count: u64) {
        self.sink.other_frames(at, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        self.sink.note(at, note);
    }

    fn advance(&mut self, now: Time) {
        self.sink.advance(now);
    }
}
