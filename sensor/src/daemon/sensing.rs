//! The thread that takes the engine's reports, evaluates the alerts and publishes snapshots.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use sensor_core::diagnosis::alerts::{Alert, Alerts};
use sensor_core::report::{Report, Session};
use tokio::sync::mpsc;
use tracing::info;

use super::DaemonState;
use super::history_writer::NewRecords;
use super::input::{EngineParts, PacketInput, Progress, RunningInput};
use super::logging::{self, EventLog};
use super::published::{Readiness, Snapshot};
use super::settings::DaemonSettings;
use crate::history::RestoredState;
use crate::recorder::AlertLinks;

/// While it reads a file, the thread waits up to this long for the history and the recorder to
/// catch up. A file, unlike a live capture, loses no packets by waiting.
const FILE_TIMEOUT: Duration = Duration::from_secs(5);

/// After the end of a file, how often the thread looks for questions and for a stop.
const IDLE_INTERVAL: Duration = Duration::from_millis(20);

pub struct SensingThread {
    stopping: Arc<AtomicBool>,
    /// This channel closes when the thread has ended and has closed its input.
    errors: mpsc::Receiver<Error>,
}

impl SensingThread {
    pub fn start(
        input: Box<dyn PacketInput>,
        restored: RestoredState,
        shared: Arc<DaemonState>,
    ) -> Result<SensingThread> {
        let (report_error, errors) = mpsc::channel(1);
        let sensing = SensingThread { stopping: Arc::default(), errors };
        let stopping = sensing.stopping.clone();
        let frame_writer = shared.recorder.start(input.has_whole_frames())?;
        let work = move || {
            let sense = || {
                let (topics, firing, is_recording) =
                    (restored.topics, restored.firing, frame_writer.is_some());
                let settings = shared.published.settings();
                let mut input =
                    input.start(EngineParts { shared: shared.clone(), frame_writer, topics })?;
                input.plant().restore_map(restored.map);
                SensingLoop::new(input, firing, is_recording, (&shared, settings)).run(&stopping)
            };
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
    input: Box<dyn RunningInput>,
    /// None unless frames are recorded.
    links: Option<AlertLinks>,
    alerts: Alerts,
    listed: Arc<[Alert]>,
    log: EventLog,
}

impl<'a> SensingLoop<'a> {
    /// `settings` must not be newer than those that `input` started with.
    fn new(
        input: Box<dyn RunningInput>,
        firing: Vec<Alert>,
        is_recording: bool,
        (shared, settings): (&'a DaemonState, Arc<DaemonSettings>),
    ) -> Self {
        let mut alerts = Alerts::new(&settings.config.core());
        let links = is_recording.then(|| AlertLinks::new(&firing));
        alerts.restore(firing);
        let (listed, log) = Default::default();
        SensingLoop { shared, settings, input, links, alerts, listed, log }
    }

    fn run(mut self, stopping: &AtomicBool) -> Result<()> {
        while !stopping.load(Ordering::Relaxed) {
            self.apply_new_settings();
            let (report, progress) = self.input.next_report()?;
            match progress {
                Progress::Live => self.publish_snapshot(report, Readiness::Ready),
                Progress::Reading => {
                    self.publish_snapshot(report, Readiness::Starting);
                    self.shared.history.wait_for_room(FILE_TIMEOUT);
                    self.shared.recorder.flush(FILE_TIMEOUT);
                }
                Progress::Ended => {
                    self.finish(report);
                    while !stopping.load(Ordering::Relaxed) {
                        self.input.answer_questions();
                        std::thread::sleep(IDLE_INTERVAL);
                    }
                    return Ok(());
                }
            }
        }
        let report = self.input.last_report()?;
        self.take_snapshot(report, true);
        Ok(())
    }

    fn apply_new_settings(&mut self) {
        let settings = self.shared.published.settings();
        if !Arc::ptr_eq(&settings, &self.settings) {
            self.input.plant().reconfigure(&settings.config.core());
            self.alerts.reconfigure(&settings.config.core());
            self.settings = settings;
        }
    }

    fn publish_snapshot(&mut self, report: Report, status: Readiness) {
        self.shared.published.publish(self.take_snapshot(report, false), status);
    }

    /// Makes a snapshot and evaluates the alerts. Passes the results to the log, the history and
    /// the notifier. The caller publishes the snapshot for the server.
    fn take_snapshot(&mut self, report: Report, is_last: bool) -> Arc<Snapshot> {
        let number = self.shared.published.snapshot().number + 1;
        let failure = self.shared.history.failure().or_else(|| self.shared.notifier.failure());
        self.alerts.history_failing(failure);
        let mut alert_changes = self.alerts.evaluate(&report);
        let mut listed = self.alerts.list_if_changed();
        if let Some(links) = &mut self.links {
            if let Some(all) = &mut listed {
                // Start a recording for each new alert, and link the alerts to their recordings.
                let base = self.settings.config.notify.external_url.as_ref().map(|it| it.reveal());
                let base = base.as_deref().unwrap_or_default().trim_end_matches('/');
                links.follow(&self.shared.recorder, base, &mut alert_changes, all);
            }
            if is_last {
                self.shared.recorder.end();
            }
        }
        if let Some(listed) = listed {
            self.shared.notifier.update(number, &alert_changes, &listed);
            self.listed = listed.into();
        }
        let mut events = self.input.plant().take_events();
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
        let mut sessions = self.input.plant().take_ended();
        if is_last {
            sessions.extend(recently_exited(&snapshot.report).cloned());
        }
        let past = self.input.plant().take_past();
        self.shared.history.record(&snapshot, NewRecords { events, alert_changes, sessions, past });
        snapshot
    }

    /// Handles the end of a file. The daemon reports ready only after the history and the log have
    /// everything, so a client that waits for `/readyz` finds it all.
    fn finish(&mut self, report: Report) {
        let snapshot = self.take_snapshot(report, true);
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
    use sensor_core::engine::{Plant, Setup};

    use super::*;

    /// Runs a function for each report, and notes whether it was drained.
    struct Scripted(fn() -> Result<Progress>, Arc<AtomicBool>, Plant);

    fn scripted(step: fn() -> Result<Progress>, is_drained: Arc<AtomicBool>) -> Box<Scripted> {
        Box::new(Scripted(step, is_drained, Setup::for_daemon(&Default::default()).build(1).0))
    }

    impl PacketInput for Scripted {
        fn start(self: Box<Self>, _: EngineParts) -> Result<Box<dyn RunningInput>> {
            Ok(self)
        }
    }

    impl RunningInput for Scripted {
        fn next_report(&mut self) -> Result<(Report, Progress)> {
            Ok((Report::default(), self.0()?))
        }

        fn last_report(&mut self) -> Result<Report> {
            self.1.store(true, Ordering::Relaxed);
            Ok(Report::default())
        }

        fn plant(&mut self) -> &mut Plant {
            &mut self.2
        }
    }

    async fn failure_of(step: fn() -> Result<Progress>) -> String {
        let (shared, input) = (Arc::<DaemonState>::default(), scripted(step, Arc::default()));
        let mut sensing = SensingThread::start(input, Default::default(), shared.clone()).unwrap();
        let error = sensing.failure().await;
        assert_eq!(shared.published.status(), Readiness::Failed);
        error.to_string()
    }

    #[tokio::test]
    async fn a_stop_drains_the_input() {
        let is_drained = Arc::<AtomicBool>::default();
        let input = scripted(|| Ok(Progress::Live), is_drained.clone());
        SensingThread::start(input, Default::default(), Arc::default()).unwrap().stop().await;
        assert!(is_drained.load(Ordering::Relaxed));
    }

    #[tokio::test]
    async fn an_error_or_a_panic_is_a_failure() {
        assert_eq!(failure_of(|| Err(anyhow!("unplugged"))).await, "unplugged");
        assert!(failure_of(|| panic!("on purpose")).await.contains("panicked"));
    }
}
