//! Passes an input's packets to the engine, and its whole frames to the recorder.

use std::sync::Arc;

use sensor_core::engine::Engine;
use sensor_core::observation::{Note, Observation, Sink};
use sensor_core::time::Time;
use sensor_ebpf::{Link, Record};

use crate::daemon::engine_queries::EngineQueries;
use crate::daemon::health::Health;
use crate::recorder::FrameWriter;

pub struct EngineSink {
    pub engine: Engine,
    pub frame_writer: Option<FrameWriter>,
    pub(in crate::daemon) engine_queries: Arc<EngineQueries>,
    pub(in crate::daemon) health: Arc<Health>,
}

impl Sink for EngineSink {
    #[inline]
    fn frame(&mut self, at: Time, link: Link, bytes: &[u8], wire_len: usize) {
        if let Some(frame_writer) = &mut self.frame_writer {
            frame_writer.record(at, link, bytes, wire_len);
        }
    }

    #[inline(always)]
    fn expect(&mut self, record: &Record) {
        self.engine.expect(record);
    }

    #[inline(always)]
    fn observe(&mut self, observation: &Observation<'_>) {
        self.engine.observe(observation);
    }

    #[inline]
    fn other_frames(&mut self, at: Time, count: u64) {
        self.engine.other_frames(at, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        if let (Note::Dropped { frames, .. }, Some(frame_writer)) = (&note, &mut self.frame_writer)
        {
            frame_writer.dropped(*frames);
        }
        self.engine.note(at, note);
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        self.engine.advance(now);
    }
}
