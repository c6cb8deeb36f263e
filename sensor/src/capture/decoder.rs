//! From captured bytes to observations.

use super::{Sink, observe_frame};
use crate::config::CaptureConfig;
use crate::time::Time;

#[derive(Default)]
pub struct Decoder {
    framed: Vec<u8>,
}

impl Decoder {
    pub fn new(_: &CaptureConfig) -> Decoder {
        Decoder::default()
    }

    #[inline]
    pub fn observe_frame(
        &mut self,
        sink: &mut impl Sink,
        at: Time,
        frame: u64,
        bytes: &[u8],
        wire_len: usize,
    ) {
        observe_frame(sink, at, frame, bytes, wire_len);
    }

    pub fn observe_ip_packet(
        &mut self,
        sink: &mut impl Sink,
        at: Time,
        frame: u64,
        bytes: &[u8],
        wire_len: usize,
    ) {
        self.framed.clear();
        self.framed.extend([0; 12].iter().chain(&[8, 0]).chain(bytes));
        observe_frame(sink, at, frame, &self.framed, wire_len + 14);
    }

    pub fn finish(&mut self, _: &mut impl Sink) {}

    pub fn cut_short(&self) -> u64 {
        0
    }
}
