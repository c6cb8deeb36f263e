//! What a unit of `Type=notify` is told. Outside systemd, none of this does anything.

use std::sync::Arc;

use sd_notify::NotifyState;
use tracing::warn;

use super::Shared;

pub fn ready(status: &str) {
    tell(&[NotifyState::Ready, NotifyState::Status(status)]);
}

pub fn reloading() {
    // `Type=notify-reload` needs the time, to know which signal this answers.
    let now = NotifyState::monotonic_usec_now();
    tell(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

/// Feeds the watchdog only while snapshots keep coming, so that systemd restarts a sensor whose
/// server answers but whose sensing hangs.
pub async fn feed_watchdog(shared: Arc<Shared>) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    let mut seen = 0;
    loop {
        tokio::time::sleep(limit / 4).await;
        let snapshot = shared.board.snapshot();
        if snapshot.number != seen || snapshot.is_last {
            tell(&[NotifyState::Watchdog]);
        }
        seen = snapshot.number;
    }
}

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        warn!("cannot notify systemd: {error}");
    }
}
