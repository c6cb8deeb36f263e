//! Encodes a part as pcapng, with what is needed to read it alone.

use std::time::Duration;

use sensor_core::observation::Observation;
use sensor_core::time::{Time, WallTime};
use sensor_ebpf::{Classified, Link, classify_into};

use super::Part;
use super::survey::KeptFrame;
use crate::capture::pcapng_writer::{EnhancedPacket, file_header};

/// A silent source differs from a silent mirror only by the mirror's other frames. So after this
/// long without a frame, the file gets the time of one.
const MAX_SILENCE: Duration = Duration::from_secs(1);
const IS_A_PART: &str = "A part of a capture, from lbt-sensor analyze --write.";
const TIME_ONLY: &str = "Not of this part. It shows that the mirror carried frames.";

pub struct PartWriter {
    /// What has been encoded, until the caller takes it.
    pub bytes: Vec<u8>,
    last_written: WallTime,
    /// The time and length of the latest frame, if it was left out.
    left_out: Option<(WallTime, usize)>,
    dropped: u64,
    /// The multicast datagram whose first fragment was written last.
    datagram: [u32; 3],
}

impl PartWriter {
    pub fn new() -> Self {
        let (last_written, left_out, dropped, datagram) = Default::default();
        Self { bytes: file_header(IS_A_PART), last_written, left_out, dropped, datagram }
    }

    pub(super) fn add(&mut self, part: &Part, frame: EnhancedPacket<'_>, link: Link) {
        if self.belongs(part, &frame, link) {
            return self.write(frame);
        }
        self.left_out = Some((frame.at, frame.wire_len));
        if frame.at.since(self.last_written) >= MAX_SILENCE {
            self.finish();
        }
    }

    pub(super) fn add_moved(&mut self, now: WallTime, KeptFrame { at, bytes }: &KeptFrame) {
        let comment = &format!("Moved here from {at}, for its topic names.");
        self.write(EnhancedPacket {
            comment,
            ..EnhancedPacket::new(now, Link::Ethernet, bytes, bytes.len())
        });
    }

    pub(super) fn dropped(&mut self, frames: u64) {
        self.dropped = self.dropped.saturating_add(frames);
    }

    /// Writes the time of the last frame, if that was left out.
    pub fn finish(&mut self) {
        if let Some((at, wire_len)) = self.left_out {
            let empty = EnhancedPacket::new(at, Link::Ethernet, &[0; 14], wire_len.max(14));
            self.write(EnhancedPacket { comment: TIME_ONLY, ..empty });
        }
    }

    fn write(&mut self, frame: EnhancedPacket<'_>) {
        (self.last_written, self.left_out) = (frame.at, None);
        EnhancedPacket { dropped: std::mem::take(&mut self.dropped), ..frame }
            .append_to(&mut self.bytes);
    }

    /// Only the whole datagram tells whose a unicast fragment is, so all of those are kept.
    fn belongs(&mut self, part: &Part, frame: &EnhancedPacket<'_>, link: Link) -> bool {
        let ([prefix, bytes], mut found) = (frame.parts, Classified::default());
        let has_record =
            classify_into(&(bytes, frame.wire_len - prefix.len()), link, &mut found).is_some();
        let Classified { ref record, fragment, body_len, .. } = found;
        if part.sessions.is_none() || fragment.len > 0 {
            return true;
        } else if !has_record {
            return fragment.is_multicast() && fragment.datagram == self.datagram;
        }
        let belongs = part.has(&Observation {
            at: Time(0),
            frame: 0,
            record,
            body: found.body(bytes),
            body_len,
        });
        if belongs && fragment.is_multicast() {
            self.datagram = fragment.datagram;
        }
        belongs
    }
}
