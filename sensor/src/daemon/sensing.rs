//! The thread that runs the capture, the engine and the alerts.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use sensor_core::diagnosis::alerts::{Alert, Alerts};
use sensor_core::engine::Engine;
use sensor_core::report::{Report, Session};
use tokio::sync::mpsc;
use tracing::info;

use super::board::{Snapshot, Status};
use super::logging::{self, EventLog};
use super::settings::Settings;
use super::source::{Intake, Progress, Source};
use super::{Shared, affinity};
use crate::history::Remembered;
use crate::recorder::{AlertLinks, FrameWriter};

/// How long the reading of a file, which loses nothing by it, waits for the history or the log.
const FILE_PATIENCE: Duration = Duration::from_secs(5);

const STOP_CHECK: Duration = Duration::from_millis(100);

/// A handle on the sensing thread.
pub struct Sensing {
    stopping: Arc<AtomicBool>,
    /// Closes when the thread has ended, and has let go of its source.
    errors: mpsc::Receiver<Error>,
}

impl Sensing {
    pub fn start(
        source: Box<dyn Source>,
        remembered: Remembered,
        shared: Arc<Shared>,
    ) -> Result<Sensing> {
        let (report_error, errors) = mpsc::channel(1);
        let sensing = Sensing { stopping: Arc::default(), errors };
        let stopping = sensing.stopping.clone();
        let frame_writer = shared.recorder.start(source.has_whole_frames())?;
        let work = move || {
            let sense = || Sensor::new(remembered, frame_writer, &shared).run(source, &stopping);
            let outcome = catch_unwind(AssertUnwindSafe(sense))
                .unwrap_or_else(|_| {
                    Err(anyhow!("the sensing thread panicked; this is a bug, please report it with the lines above"))
                });
            if let Err(error) = outcome {
                shared.board.fail();
                let _ = report_error.try_send(error);
            }
        };
        std::thread::Builder::new()
            .name("sensing".to_owned())
            .spawn(work)
            .context("cannot start the sensing thread")?;
        Ok(sensing)
    }

    /// Waits for the thread to fail. The end of a file is no failure.
    pub async fn failure(&mut self) -> Error {
        match self.errors.recv().await {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }

    pub async fn stop(mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        while self.errors.recv().await.is_some() {}
    }
}

struct Sensor<'a> {
    shared: &'a Shared,
    settings: Arc<Settings>,
    intake: Intake,
    links: AlertLinks,
    alerts: Alerts,
    listed: Arc<[Alert]>,
    log: EventLog,
    snapshots: u64,
}

impl<'a> Sensor<'a> {
    fn new(remembered: Remembered, frame_writer: Option<FrameWriter>, shared: &'a Shared) -> Self {
        let settings = shared.board.settings();
        let mut engine = Engine::new(&settings.config.core());
        for (source, index, name) in remembered.topics {
            engine.learn_topic(source, index, &name);
        }
        let mut alerts = Alerts::new(&settings.config.core());
        alerts.reconfigure(&settings.config.core(), settings.inventory.clone());
        let links = AlertLinks::new(&remembered.firing);
        alerts.restore(remembered.firing);
        Sensor {
            shared,
            settings,
            intake: Intake { engine, frame_writer, errands: shared.errands.clone() },
            links,
            alerts,
            listed: Arc::default(),
            log: EventLog::default(),
            snapshots: 0,
        }
    }

    fn run(mut self, mut source: Box<dyn Source>, stopping: &AtomicBool) -> Result<()> {
        self.settings.config.capture.cpu.map_or(Ok(()), affinity::pin)?;
        while !stopping.load(Ordering::Relaxed) {
            let progress = source.feed_interval(&mut self.intake)?;
            self.follow_settings();
            self.intake.run_errands(Duration::ZERO);
            match progress {
                Progress::Watching => self.shared.board.post(self.take_stock(false), Status::Ready),
                Progress::Reading => {
                    self.shared.board.post(self.take_stock(false), Status::Starting);
                    self.shared.archive.make_room(FILE_PATIENCE);
                    self.shared.recorder.flush(FILE_PATIENCE);
                }
                Progress::Ended => {
                    self.finish();
                    while !stopping.load(Ordering::Relaxed) {
                        self.intake.run_errands(STOP_CHECK);
                    }
                    return Ok(());
                }
            }
        }
        self.take_stock(true);
        Ok(())
    }

    fn follow_settings(&mut self) {
        let settings = self.shared.board.settings();
        if !Arc::ptr_eq(&settings, &self.settings) {
            self.intake.engine.reconfigure(&settings.config.core());
            self.alerts.reconfigure(&settings.config.core(), settings.inventory.clone());
            self.settings = settings;
        }
    }

    /// Takes a snapshot, and hands what has happened to the log, the history and the notifier.
    fn take_stock(&mut self, is_last: bool) -> Arc<Snapshot> {
        let report = self.intake.engine.snapshot();
        self.alerts.history_failing(self.shared.archive.failure());
        let mut changes = self.alerts.evaluate(&report);
        let mut listed = self.alerts.list_if_changed();
        self.record(&report, &mut changes, listed.as_deref_mut(), is_last);
        if let Some(listed) = listed {
            self.shared.notifier.update(&listed);
            self.listed = listed.into();
        }
        let mut events = self.intake.engine.take_events();
        self.log.happenings(report.now, &events, &changes);
        self.log.warnings(&report.capture.warnings, is_last);
        events.extend(changes.iter().map(Alert::event));

        self.snapshots += 1;
        let snapshot = Arc::new(Snapshot {
            number: self.snapshots,
            is_last,
            report,
            alerts: self.listed.clone(),
            alerts_omitted: self.alerts.turned_away(),
            settings: self.settings.clone(),
            diagnosed: Default::default(),
        });
        let mut ended = self.intake.engine.take_ended();
        if is_last {
            ended.extend(lately_exited(&snapshot.report).cloned());
        }
        self.shared.archive.record(&snapshot, events, changes, ended);
        snapshot
    }

    /// Has the recorder freeze what led to each new alert, and links the alerts to their recordings.
    fn record(
        &mut self,
        report: &Report,
        changes: &mut [Alert],
        all: Option<&mut [Alert]>,
        is_last: bool,
    ) {
        let Some(frame_writer) = &mut self.intake.frame_writer else { return };
        frame_writer.advance(report.now, report.clock);
        let base = self.settings.config.notify.external_url.as_ref().map(|url| url.reveal());
        let base = base.as_deref().unwrap_or_default().trim_end_matches('/');
        if let Some(all) = all {
            self.links.follow(&self.shared.recorder, base, changes, all);
        }
        if is_last {
            frame_writer.end();
        }
    }

    /// Whoever waits for readiness then finds the whole capture in the history and the log.
    fn finish(&mut self) {
        self.intake.engine.finish();
        let snapshot = self.take_stock(true);
        self.log.end_period();
        let frames = snapshot.report.capture.frames;
        info!("read {frames} frames; the clock has stopped, and the daemon goes on serving");
        self.shared.archive.flush(FILE_PATIENCE);
        self.shared.recorder.flush(FILE_PATIENCE);
        logging::flush(super::EXIT_GRACE);
        self.shared.board.post(snapshot, Status::Ready);
    }
}

/// The engine hands a session over once it has come to rest, which these may not have yet.
fn lately_exited(report: &Report) -> impl Iterator<Item = &Arc<Session>> {
    const LATELY: Duration = Duration::from_secs(300);
    let sessions = report.sessions.iter();
    sessions.filter(|it| it.exit.is_some() && report.now.since(it.found_absent) < LATELY)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::archive::Archive;
    use crate::notify::Notifier;

    struct Broken(fn() -> Result<Progress>);

    impl Source for Broken {
        fn feed_interval(&mut self, _: &mut Intake) -> Result<Progress> {
            self.0()
        }
    }

    async fn failure_of(source: Broken) -> String {
        let shared = Arc::new(Shared {
            board: Default::default(),
            archive: Archive::new(false),
            notifier: Notifier::new(&Default::default()).unwrap(),
            recorder: Default::default(),
            counts: Default::default(),
            errands: Default::default(),
        });
        let mut sensing =
            Sensing::start(Box::new(source), Remembered::default(), shared.clone()).unwrap();
        let error = sensing.failure().await;
        assert_eq!(shared.board.status(), Status::Failed);
        error.to_string()
    }

    #[tokio::test]
    async fn an_error_or_a_panic_is_a_failure() {
        assert_eq!(failure_of(Broken(|| Err(anyhow!("unplugged")))).await, "unplugged");
        assert!(failure_of(Broken(|| panic!("on purpose"))).await.contains("panicked"));
    }
}
