//! Reads and classifies on a thread of its own, so that the engine has a core and a cache to itself.

use std::sync::mpsc::{self, Receiver, SyncSender};

use anyhow::{Context, Result};
use sensor_ebpf::Record;

use super::{Files, Progress};
use crate::capture::{Note, Observation, Sink};
use crate::time::Time;

/// Waking a thread costs as much as a thousand frames.
const FRAMES_PER_BATCH: usize = 1 << 13;
const BYTES_PER_BATCH: usize = 1 << 20;
const FRAMES_PER_STEP: usize = 1 << 10;
const BATCHES_AHEAD: usize = 4;

/// An observation, whose body lies in the batch.
struct Packet {
    at: Time,
    frame: u64,
    record: Record,
    captured: u16,
    body_len: u16,
}

enum Call {
    OtherFrames(Time, u64),
    Note(Time, Note),
    Advance(Time),
}

/// What a sink was told, to be told to another.
#[derive(Default)]
struct Batch {
    packets: Vec<Packet>,
    bodies: Vec<u8>,
    /// Each with the number of packets before it.
    calls: Vec<(usize, Call)>,
}

impl Sink for Batch {
    #[inline(always)]
    fn observe(&mut self, observation: &Observation<'_>) {
        let Observation { at, frame, record, body, body_len } = *observation;
        // No body is longer than an IP packet.
        let captured = body.len() as u16;
        self.packets.push(Packet { at, frame, record, captured, body_len: body_len as u16 });
        self.bodies.extend_from_slice(&body[..captured.into()]);
    }

    fn other_frames(&mut self, at: Time, count: u64) {
        self.calls.push((self.packets.len(), Call::OtherFrames(at, count)));
    }

    fn note(&mut self, at: Time, note: Note) {
        self.calls.push((self.packets.len(), Call::Note(at, note)));
    }

    fn advance(&mut self, now: Time) {
        self.calls.push((self.packets.len(), Call::Advance(now)));
    }
}

impl Batch {
    fn is_full(&self) -> bool {
        self.packets.len() + self.calls.len() >= FRAMES_PER_BATCH
            || self.bodies.len() >= BYTES_PER_BATCH
    }

    /// Leaves it empty.
    fn replay(&mut self, sink: &mut impl Sink) {
        let (mut told, mut bodies) = (0, &self.bodies[..]);
        let calls = self.calls.drain(..).map(|(before, call)| (before, Some(call)));
        for (before, call) in calls.chain([(self.packets.len(), None)]) {
            for &Packet { at, frame, record, captured, body_len } in &self.packets[told..before] {
                let body;
                (body, bodies) = bodies.split_at(captured.into());
                sink.observe(&Observation { at, frame, record, body, body_len: body_len.into() });
            }
            told = before;
            match call {
                Some(Call::OtherFrames(at, count)) => sink.other_frames(at, count),
                Some(Call::Note(at, note)) => sink.note(at, note),
                Some(Call::Advance(now)) => sink.advance(now),
                None => {}
            }
        }
        self.packets.clear();
        self.bodies.clear();
    }
}

/// A batch, how far the input has been read, and whether more is to come.
type Delivery = (Batch, Progress, Result<bool>);

pub struct ReadAhead {
    full: Receiver<Delivery>,
    empty: SyncSender<Batch>,
    progress: Progress,
}

impl ReadAhead {
    pub fn start(mut files: Files) -> Result<ReadAhead> {
        let (deliver, full) = mpsc::sync_channel(BATCHES_AHEAD);
        let (empty, reusable) = mpsc::sync_channel::<Batch>(BATCHES_AHEAD);
        let progress = files.progress();
        let read = move || {
            loop {
                let mut batch = reusable.try_recv().unwrap_or_default();
                let mut more = Ok(true);
                while matches!(more, Ok(true)) && !batch.is_full() {
                    more = files.feed(&mut batch, FRAMES_PER_STEP);
                }
                let is_last = !matches!(more, Ok(true));
                if deliver.send((batch, files.progress(), more)).is_err() || is_last {
                    return;
                }
            }
        };
        std::thread::Builder::new()
            .name("reading".to_owned())
            .spawn(read)
            .context("cannot start the reading thread")?;
        Ok(ReadAhead { full, empty, progress })
    }

    /// Hands on some thousands of frames. False once the input has ended.
    pub fn feed(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let (mut batch, progress, more) =
            self.full.recv().context("the reading thread has failed")?;
        batch.replay(sink);
        self.progress = progress;
        let _ = self.empty.try_send(batch);
        more
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }
}
