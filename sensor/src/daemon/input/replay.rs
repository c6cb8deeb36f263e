//! Replays frames that have their own timestamps. Snapshots are taken by capture time, so the
//! alerts are the same at any speed.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use sensor_core::engine::{Engine, Plant, Setup};
use sensor_core::observation::Sink;
use sensor_core::report::Report;
use sensor_core::time::Time;

use super::{EngineParts, INTERVAL, PacketInput, Progress, RecordingSink, RunningInput};
use crate::capture::file::Files;
use crate::daemon::affinity;
use crate::daemon::health::Health;
use crate::daemon::questions::QuestionQueue;
use crate::shards::{self, ShardThreads};

/// Ends an interval even if the capture's timestamps do not advance.
const MAX_FRAMES_PER_INTERVAL: usize = 1 << 20;

/// At full speed, snapshots get rarer during a gap in the traffic: an interval is at least the gap
/// so far divided by this. Otherwise one wrong timestamp could cause years of empty snapshots.
const GAP_DIVISOR: u32 = 1024;

pub trait TimedFrames: Send + 'static {
    /// What to report while frames remain.
    const PROGRESS: Progress;

    /// The time of the next frame. None after the last frame.
    fn next_time(&mut self) -> Result<Option<Time>>;

    fn feed_one(&mut self, sink: &mut impl Sink) -> Result<()>;

    /// Whether `next_time` waits for another program, which may be quiet for any time.
    fn is_pipe(&self) -> bool {
        false
    }
}

impl TimedFrames for Files {
    const PROGRESS: Progress = Progress::Reading;

    fn next_time(&mut self) -> Result<Option<Time>> {
        Files::next_time(self)
    }

    fn feed_one(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.feed(sink, 1).map(drop)
    }

    fn is_pipe(&self) -> bool {
        self.progress().total.is_none()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Speed {
    Full,
    RealTime,
}

pub struct Replay<F> {
    frames: F,
    speed: Speed,
    /// The first frame's time, and when it was read.
    start: Option<(Time, Instant)>,
    last_frame: Time,
    last_snapshot: Time,
}

impl<F: TimedFrames> Replay<F> {
    pub fn new(frames: F, speed: Speed) -> Self {
        Self { frames, speed, start: None, last_frame: Time(0), last_snapshot: Time(0) }
    }

    fn snapshot_due(&self) -> Time {
        let gap = match self.speed {
            Speed::Full => self.last_snapshot.since(self.last_frame),
            Speed::RealTime => Default::default(),
        };
        self.last_snapshot + INTERVAL.max(gap / GAP_DIVISOR)
    }

    fn wait_for(&self, time: Time) {
        if let (Speed::RealTime, Some((first, started))) = (self.speed, self.start) {
            std::thread::sleep(time.since(first).saturating_sub(started.elapsed()));
        }
    }

    /// Feeds frames until the next snapshot is due.
    fn feed_interval(&mut self, sink: &mut impl Sink, health: &Health) -> Result<Progress> {
        let is_pipe = self.frames.is_pipe();
        for _ in 0..MAX_FRAMES_PER_INTERVAL {
            let next = match is_pipe {
                true => health.while_waiting(|| self.frames.next_time()),
                false => self.frames.next_time(),
            };
            let Some(next) = next? else {
                // Read once more, because a reader reports a truncated last frame only when asked
                // for it.
                self.frames.feed_one(sink)?;
                return Ok(Progress::Ended);
            };
            if self.start.is_none() {
                self.start = Some((next, Instant::now()));
                self.last_snapshot = next;
                self.last_frame = next;
            }
            let due = self.snapshot_due();
            self.wait_for(next.min(due));
            if next > due {
                sink.advance(due);
                self.last_snapshot = due;
                break;
            }
            self.frames.feed_one(sink)?;
            self.last_frame = next;
            // After a long gap the last snapshot may be days old. Skip ahead, so that those days
            // are not covered again in short intervals.
            self.last_snapshot = self.last_snapshot.max(next - INTERVAL);
        }
        Ok(F::PROGRESS)
    }
}

impl<F: TimedFrames> PacketInput for Replay<F> {
    fn has_whole_frames(&self) -> bool {
        true
    }

    fn start(self: Box<Self>, parts: EngineParts) -> Result<Box<dyn RunningInput>> {
        let config = &parts.shared.published.settings().config;
        let count = config.threads().unwrap_or_else(shards::default_count);
        tracing::info!("packet threads: {count}");
        let mut engine =
            ShardThreads::engine(&Setup::for_daemon(&config.core()).with_past(), count)?;
        engine.shards.for_each(|_, shard| parts.restore_topics(shard));
        // The shards' threads have started, so they do not inherit this.
        config.capture.cpu.map_or(Ok(()), affinity::pin)?;
        Ok(Box::new(RunningReplay {
            replay: *self,
            sink: RecordingSink::new(engine, parts.frame_writer),
            questions: parts.shared.questions.open(count),
            health: Arc::clone(&parts.shared.published.health),
        }))
    }
}

/// The sensing thread reads the frames itself, since a replay loses none while it does other work.
struct RunningReplay<F> {
    replay: Replay<F>,
    sink: RecordingSink<Engine<ShardThreads>>,
    questions: Vec<QuestionQueue>,
    health: Arc<Health>,
}

impl<F> RunningReplay<F> {
    fn report(&mut self) -> Report {
        let report = self.sink.next.snapshot();
        self.sink.flush_frames(report.now);
        report
    }
}

impl<F: TimedFrames> RunningInput for RunningReplay<F> {
    fn next_report(&mut self) -> Result<(Report, Progress)> {
        let progress = self.replay.feed_interval(&mut self.sink, &self.health)?;
        if progress == Progress::Ended {
            self.sink.next.finish();
        }
        let report = self.report();
        self.answer_questions();
        Ok((report, progress))
    }

    fn last_report(&mut self) -> Result<Report> {
        self.sink.next.end_minute();
        Ok(self.report())
    }

    fn plant(&mut self) -> &mut Plant {
        &mut self.sink.next.plant
    }

    fn answer_questions(&mut self) {
        self.sink.next.shards.for_each(|number, shard| self.questions[number].answer_all(shard));
    }
}
