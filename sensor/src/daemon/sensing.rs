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

use super::history_writer::NewRecords;
use super::input::{EngineSink, PacketInput, Progress};
use super::logging::{self, EventLog};
use super::published::{Readiness, Snapshot};
use super::settings::DaemonSettings;
use super::{DaemonState, affinity};
use crate::history::RestoredState;
use crate::recorder::{AlertLinks, FrameWriter};

/// While it reads a file, the thread waits up to this long for the history and the recorder to
/// catch up. A file, unlike a live capture, loses no packets by waiting.
const FILE_TIMEOUT: Duration = Duration::from_secs(5);

const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct SensingThread {
    stopping: Arc<AtomicBool>,
    /// This channel closes when the thread has ended and has closed its input.
    errors: mpsc::Receiver<Error>,
}

impl SensingThread {
    pub fn start(
        mut input: Box<dyn PacketInput>,
        restored: RestoredState,
        shared: Arc<DaemonState>,
    ) -> Result<SensingThread> {
        let (report_error, errors) = mpsc::channel(1);
        let sensing = SensingThread { stopping: Arc::default(), errors };
        let stopping = sensing.stopping.clone();
        let frame_writer = shared.recorder.start(input.has_whole_frames())?;
        input.start()?;
        let work = move || {
            let sense = || SensingLoop::new(restored, frame_writer, &shared).run(input, &stopping);
            let outcome = catch_unwind(AssertUnwindSafe(sense))
                .unwrap_or_else(|_| {
                    Err(anyhow!("the sensing thread panicked; this is a bug, please report it with the lines above"))
                });
            if let Err(error) = outcome {
                shared.published.fail();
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

struct SensingLoop<'a> {
    shared: &'a DaemonState,
    settings: Arc<DaemonSettings>,
    sink: EngineSink,
    links: AlertLinks,
    alerts: Alerts,
    listed: Arc<[Alert]>,
    log: EventLog,
}

impl<'a> SensingLoop<'a> {
    fn new(
        restored: RestoredState,
        frame_writer: Option<FrameWriter>,
        shared: &'a DaemonState,
    ) -> Self {
        let settings = shared.published.settings();
        let mut engine = Engine::new(&settings.config.core());
        for (source, index, name) in restored.topics {
            engine.learn_topic(source, index, &name);
        }
        let mut alerts = Alerts::new(&settings.config.core());
        let links = AlertLinks::new(&restored.firing);
        alerts.restore(restored.firing);
        SensingLoop {
            shared,
            settings,
            sink: EngineSink {
                engine,
                frame_writer,
                engine_queries: shared.engine_queries.clone(),
                health: shared.published.health.clone(),
            },
            links,
            alerts,
            listed: Arc::default(),
            log: EventLog::default(),
        }
    }

    fn run(mut self, mut input: Box<dyn PacketInput>, stopping: &AtomicBool) -> Result<()> {
        self.settings.config.capture.cpu.map_or(Ok(()), affinity::pin)?;
        while !stopping.load(Ordering::Relaxed) {
            let progress = input.feed_interval(&mut self.sink)?;
            self.apply_new_settings();
            self.shared.engine_queries.run(&self.sink.engine, Duration::ZERO);
            match progress {
                Progress::Live => self.publish_snapshot(Readiness::Ready),
                Progress::Reading => {
                    self.publish_snapshot(Readiness::Starting);
                    self.shared.history.wait_for_room(FILE_TIMEOUT);
                    self.shared.recorder.flush(FILE_TIMEOUT);
                }
                Progress::Ended => {
                    self.finish();
                    while !stopping.load(Ordering::Relaxed) {
                        self.shared.engine_queries.run(&self.sink.engine, STOP_CHECK_INTERVAL);
                    }
                    return Ok(());
                }
            }
        }
        input.drain(&mut self.sink)?;
        self.take_snapshot(true);
        Ok(())
    }

    fn apply_new_settings(&mut self) {
        let settings = self.shared.published.settings();
        if !Arc::ptr_eq(&settings, &self.settings) {
            self.sink.engine.reconfigure(&settings.config.core());
            self.alerts.reconfigure(&settings.config.core());
            self.settings = settings;
        }
    }

    fn publish_snapshot(&mut self, status: Readiness) {
        self.shared.published.publish(self.take_snapshot(false), status);
    }

    /// Takes a snapshot and evaluates the alerts. Passes the results to the log, the history and
    /// the notifier. The caller publishes the snapshot for the server.
    fn take_snapshot(&mut self, is_last: bool) -> Arc<Snapshot> {
        let report = self.sink.engine.snapshot();
        let number = self.shared.published.snapshot().number + 1;
        let failure = self.shared.history.failure().or_else(|| self.shared.notifier.failure());
        self.alerts.history_failing(failure);
        let mut alert_changes = self.alerts.evaluate(&report);
        let mut listed = self.alerts.list_if_changed();
        if let Some(frame_writer) = &mut self.sink.frame_writer {
            frame_writer.advance(report.now, report.clock);
            if let Some(all) = &mut listed {
                // Start a recording for each new alert, and link the alerts to their recordings.
                let base = self.settings.config.notify.external_url.as_ref().map(|it| it.reveal());
                let base = base.as_deref().unwrap_or_default().trim_end_matches('/');
                self.links.follow(&self.shared.recorder, base, &mut alert_changes, all);
            }
            if is_last {
                frame_writer.end();
            }
        }
        if let Some(listed) = listed {
            self.shared.notifier.update(number, &alert_changes, &listed);
            self.listed = listed.into();
        }
        let mut events = self.sink.engine.take_events();
        self.log.events_and_alerts(report.now, &events, &alert_changes);
        self.log.warnings(&report.capture.warnings, is_last);
        events.extend(alert_changes.iter().map(Alert::event));

        let snapshot = Arc::new(Snapshot {
            number,
            is_last,
            report,
            alerts: self.listed.clone(),
            alerts_omitted: self.alerts.turned_away(),
            settings: self.settings.clone(),
            diagnosed: Default::default(),
        });
        let mut sessions = self.sink.engine.take_ended();
        if is_last {
            sessions.extend(recently_exited(&snapshot.report).cloned());
        }
        self.shared.history.record(&snapshot, NewRecords { events, alert_changes, sessions });
        snapshot
    }

    /// Handles the end of a file. The daemon reports ready only after the history and the log have
    /// everything, so a client that waits for `/readyz` finds it all.
    fn finish(&mut self) {
        self.sink.engine.finish();
        let snapshot = self.take_snapshot(true);
        self.log.end_period();
        let frames = snapshot.report.capture.frames;
        info!("read {frames} frames; the clock has stopped, and the daemon goes on serving");
        self.shared.notifier.wait_until_saved(FILE_TIMEOUT);
        self.shared.history.flush(FILE_TIMEOUT);
        self.shared.recorder.flush(FILE_TIMEOUT);
        logging::flush(super::EXIT_TIMEOUT);
        self.shared.published.publish(snapshot, Readiness::Ready);
    }
}

/// The engine reports a session as ended only some time after its exit. At the last snapshot these
/// sessions may still be waiting for that, and the history would miss them.
fn recently_exited(report: &Report) -> impl Iterator<Item = &Arc<Session>> {
    const RECENT: Duration = Duration::from_secs(300);
    let sessions = report.sessions.iter();
    sessions.filter(|it| it.exit.is_some() && report.now.since(it.found_absent) < RECENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Broken(fn() -> Result<Progress>);

    impl PacketInput for Broken {
        fn feed_interval(&mut self, _: &mut EngineSink) -> Result<Progress> {
            self.0()
        }
    }

    async fn failure_of(input: Broken) -> String {
        let shared = Arc::<DaemonState>::default();
        let mut sensing =
            SensingThread::start(Box::new(input), Default::default(), shared.clone()).unwrap();
        let error = sensing.failure().await;
        assert_eq!(shared.published.status(), Readiness::Failed);
        error.to_string()
    }

    #[test]
    fn a_stop_drains_the_input() {
        struct Drained(Arc<AtomicBool>);

        impl PacketInput for Drained {
            fn feed_interval(&mut self, _: &mut EngineSink) -> Result<Progress> {
                Ok(Progress::Live)
            }

            fn drain(&mut self, _: &mut EngineSink) -> Result<()> {
                self.0.store(true, Ordering::Relaxed);
                Ok(())
            }
        }

        let (shared, is_drained) = (DaemonState::default(), Arc::<AtomicBool>::default());
        let sensing = SensingLoop::new(Default::default(), None, &shared);
        sensing.run(Box::new(Drained(is_drained.clone())), &AtomicBool::new(true)).unwrap();
        assert!(is_drained.load(Ordering::Relaxed));
    }

    #[tokio::test]
    async fn an_error_or_a_panic_is_a_failure() {
        assert_eq!(failure_of(Broken(|| Err(anyhow!("unplugged")))).await, "unplugged");
        assert!(failure_of(Broken(|| panic!("on purpose"))).await.contains("panicked"));
    }
}
