//! The thread that runs the capture, the engine and the alerts.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Error, Result, anyhow};
use tokio::sync::mpsc;
use tracing::info;

use super::board::{Board, Snapshot, Status};
use super::logging::{self, WarningLog};
use super::source::{Progress, Source};
use crate::config::Config;
use crate::diagnosis::alerts::Alerts;
use crate::engine::Engine;

/// A handle on the sensing thread.
pub struct Sensing {
    stopping: Arc<AtomicBool>,
    /// Closes when the thread has ended, and has let go of its source.
    errors: mpsc::Receiver<Error>,
}

impl Sensing {
    pub fn start(source: Box<dyn Source>, config: &Config, board: Arc<Board>) -> Result<Sensing> {
        let (report_error, errors) = mpsc::channel(1);
        let sensing = Sensing { stopping: Arc::default(), errors };
        let (config, stopping) = (config.clone(), sensing.stopping.clone());
        let work = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| sense(source, &config, &board, &stopping)))
                .unwrap_or_else(|_| {
                    Err(anyhow!("the sensing thread panicked; this is a bug, please report it with the lines above"))
                });
            if let Err(error) = outcome {
                board.fail();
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

fn sense(
    mut source: Box<dyn Source>,
    config: &Config,
    board: &Board,
    stopping: &AtomicBool,
) -> Result<()> {
    let mut engine = Engine::new(config);
    let mut alerts = Alerts::new(config);
    let mut warnings = WarningLog::default();
    while !stopping.load(Ordering::Relaxed) {
        let progress = source.feed_interval(&mut engine)?;
        let ended = progress == Progress::Ended;
        if ended {
            engine.finish();
        }
        let report = engine.snapshot();
        alerts.evaluate(&report).iter().for_each(logging::alert_change);
        warnings.log_new(&report.capture.warnings, ended);
        if ended {
            let frames = report.capture.frames;
            info!("read {frames} frames; the clock has stopped, and the daemon goes on serving");
        }
        let status = if progress == Progress::Reading { Status::Starting } else { Status::Ready };
        let alerts_omitted = alerts.turned_away();
        board.post(Snapshot { report, alerts: alerts.list(), alerts_omitted }, status);
        if ended {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Broken(fn() -> Result<Progress>);

    impl Source for Broken {
        fn feed_interval(&mut self, _: &mut Engine) -> Result<Progress> {
            self.0()
        }
    }

    async fn failure_of(source: Broken) -> String {
        let board = Arc::new(Board::default());
        let mut sensing =
            Sensing::start(Box::new(source), &Config::default(), board.clone()).unwrap();
        let error = sensing.failure().await;
        assert_eq!(board.status(), Status::Failed);
        error.to_string()
    }

    #[tokio::test]
    async fn an_error_or_a_panic_is_a_failure() {
        assert_eq!(failure_of(Broken(|| Err(anyhow!("unplugged")))).await, "unplugged");
        assert!(failure_of(Broken(|| panic!("on purpose"))).await.contains("panicked"));
    }
}
