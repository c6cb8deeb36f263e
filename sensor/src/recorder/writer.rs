//! Copies frames into the recorder's ring. It takes the lock once for a block, not for each frame.

use std::sync::Arc;

use sensor_core::time::{Time, WallOffset};
use sensor_ebpf::maps::Slot;
use sensor_ebpf::{Classified, Ipv4, Kind, Link, classify_into};

use super::Recorder;
use super::ring::FrameBlock;
use crate::capture::pcapng_writer::{ETHERNET_HEADER, EnhancedPacket};

const BLOCK_BYTES: usize = 64 << 10;
/// An ICMP header, and the IP and UDP headers that it quotes.
const MIN_QUOTE_LEN: usize = 8 + 20 + 8;

pub struct FrameWriter {
    recorder: Arc<Recorder>,
    /// The block that is being filled.
    bytes: Vec<u8>,
    frames: u64,
    first: Time,
    last: Time,
    /// The frames that the sensor has dropped since the last recorded one.
    dropped: u64,
    clock: WallOffset,
}

impl FrameWriter {
    pub(super) fn new(recorder: Arc<Recorder>) -> FrameWriter {
        let (bytes, first, last, clock) = Default::default();
        FrameWriter { recorder, bytes, frames: 0, first, last, dropped: 0, clock }
    }

    pub fn record(&mut self, at: Time, link: Link, bytes: &[u8], wire_len: usize) {
        let headers_only = self.recorder.config.headers_only;
        let kept = if headers_only { headers_len(link, bytes, wire_len) } else { bytes.len() };
        let (time, bytes) = (self.clock.wall(at), &bytes[..kept.min(bytes.len())]);
        let dropped = std::mem::take(&mut self.dropped);
        let packet = EnhancedPacket { dropped, ..EnhancedPacket::new(time, link, bytes, wire_len) };
        packet.append_to(&mut self.bytes);
        if self.frames == 0 {
            self.first = at;
        }
        (self.frames, self.last) = (self.frames + 1, at);
        if self.bytes.len() >= BLOCK_BYTES {
            self.flush_block();
        }
    }

    pub fn dropped(&mut self, frames: u64) {
        self.dropped = self.dropped.saturating_add(frames);
    }

    /// Call this once every frame up to `now` has been recorded.
    pub fn advance(&mut self, now: Time, clock: WallOffset) {
        self.flush_block();
        self.clock = clock;
        let ring = &mut self.recorder.state().ring;
        ring.advance(now, clock);
        if !ring.finished.is_empty() {
            self.recorder.changed.notify_all();
        }
    }

    fn flush_block(&mut self) {
        if self.frames > 0 {
            let (frames, bytes) = (std::mem::take(&mut self.frames), Arc::from(&self.bytes[..]));
            self.bytes.clear();
            let block = FrameBlock { first: self.first, last: self.last, frames, bytes };
            self.recorder.state().ring.push(block);
        }
    }
}

/// How many bytes at the start of a frame are headers, with no application data.
fn headers_len(link: Link, bytes: &[u8], wire_len: usize) -> usize {
    let (frame, mut found) = ((bytes, wire_len), Classified::default());
    let kind = classify_into(&frame, link, &mut found).map(|()| found.record.kind());
    match kind {
        // The first message's header names its topic.
        Some(Kind::Original | Kind::Retransmission) => found.body_at + Slot::BODY,
        Some(Kind::SessionMessage | Kind::Nak | Kind::Ncf | Kind::Resolution | Kind::Igmp) => {
            found.end
        }
        // The ICMP error quotes a NAK, which has no application data.
        Some(Kind::Unreachable) if found.record.session.id != 0 => found.end,
        _ => {
            let has_ip = found.ip_at > 0 || matches!(link, Link::Ip);
            let ip = Ipv4::parse(&frame, found.ip_at).filter(|_| has_ip);
            let quote = if kind == Some(Kind::Unreachable) { MIN_QUOTE_LEN } else { 0 };
            ip.map_or(ETHERNET_HEADER.len(), |ip| ip.payload_at + quote)
        }
    }
}
