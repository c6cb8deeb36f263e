//! Tells whether the sensing thread hangs. It does if it publishes no snapshot though it has input.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use tracing::{error, info};

use super::DaemonState;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than a replay may wait for the history and the recorder between two snapshots.
const HANG_SECONDS: u32 = 20;

#[derive(Default)]
pub struct Health {
    /// The number of the latest snapshot at the last check.
    seen: AtomicU64,
    is_waiting_for_input: AtomicBool,
    /// This counts checks and reads no clock, so a process that was suspended does not seem hung.
    stalled_seconds: AtomicU32,
}

impl Health {
    /// A pipe may be quiet for any time, so the time in `read` is no hang.
    #[inline]
    pub fn while_waiting<T>(&self, read: impl FnOnce() -> T) -> T {
        self.is_waiting_for_input.store(true, Relaxed);
        let result = read();
        self.is_waiting_for_input.store(false, Relaxed);
        result
    }

    pub fn is_waiting_for_input(&self) -> bool {
        self.is_waiting_for_input.load(Relaxed)
    }

    /// For how many seconds the thread has made no progress, if that is long enough to be a hang.
    pub fn hung_seconds(&self) -> Option<u32> {
        Some(self.stalled_seconds.load(Relaxed)).filter(|&seconds| seconds >= HANG_SECONDS)
    }
}

pub async fn watch(shared: Arc<DaemonState>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        check(&shared);
    }
}

fn check(shared: &DaemonState) {
    let (health, snapshot) = (&shared.published.health, shared.published.snapshot());
    let is_well = health.seen.swap(snapshot.number, Relaxed) != snapshot.number
        || health.is_waiting_for_input.load(Relaxed)
        || snapshot.is_last;
    if is_well {
        if health.stalled_seconds.swap(0, Relaxed) >= HANG_SECONDS {
            info!("the sensing thread runs again");
        }
    } else if health.stalled_seconds.fetch_add(1, Relaxed) + 1 == HANG_SECONDS {
        error!("the sensing thread has made no progress for {HANG_SECONDS} s; /healthz now fails");
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

    use anyhow::Result;
    use sensor_core::observation::Sink;
    use sensor_core::time::Time;

    use super::*;
    use crate::daemon::http::health_of;
    use crate::daemon::input::{Progress, Replay, Speed, TimedFrames};
    use crate::daemon::published::Snapshot;
    use crate::daemon::sensing::SensingThread;

    /// Stops in each call, until the test lets it go on. It has one frame.
    struct Stepped {
        stopped: SyncSender<&'static str>,
        go_on: Receiver<()>,
        frame: Option<Time>,
    }

    impl Stepped {
        fn stop_in(&self, call: &'static str) -> Result<()> {
            self.stopped.send(call)?;
            Ok(self.go_on.recv()?)
        }
    }

    impl TimedFrames for Stepped {
        const PROGRESS: Progress = Progress::Reading;

        fn next_time(&mut self) -> Result<Option<Time>> {
            self.frame.map_or(Ok(None), |frame| self.stop_in("read").map(|()| Some(frame)))
        }

        fn feed_one(&mut self, _: &mut impl Sink) -> Result<()> {
            self.frame.take().map_or(Ok(()), |_| self.stop_in("engine"))
        }

        fn is_pipe(&self) -> bool {
            true
        }
    }

    #[test]
    fn only_a_thread_that_hangs_is_unwell() {
        let shared = Arc::<DaemonState>::default();
        let health_after = |seconds| {
            (0..seconds).for_each(|_| check(&shared));
            let (status, text) = health_of(&shared);
            (status.as_u16(), text)
        };
        let ((stopped, has_stopped), (let_go, go_on)) = (sync_channel(1), sync_channel(1));
        let input = Replay::new(Stepped { stopped, go_on, frame: Some(Time(1)) }, Speed::Full);
        let _sensing =
            SensingThread::start(Box::new(input), Default::default(), shared.clone()).unwrap();

        assert_eq!(has_stopped.recv(), Ok("read"));
        assert_eq!(health_after(100).0, 200, "a quiet pipe");
        let_go.send(()).unwrap();
        assert_eq!(has_stopped.recv(), Ok("engine"));
        assert_eq!(health_after(19).0, 200);
        let hung = "the sensing thread has made no progress for 20 s\n";
        assert_eq!(health_after(1), (503, hung.to_owned()));

        let_go.send(()).unwrap();
        while !shared.published.snapshot().is_last {
            std::thread::yield_now();
        }
        assert_eq!(health_after(100).0, 200, "a replay that has ended");
    }

    #[test]
    fn each_snapshot_is_progress() {
        let shared = DaemonState::default();
        for number in 1..100 {
            let snapshot = Snapshot { number, ..Snapshot::default() };
            shared.published.publish(Arc::new(snapshot), Default::default());
            (0..15).for_each(|_| check(&shared));
            assert_eq!(health_of(&shared).0, 200);
        }
    }
}
