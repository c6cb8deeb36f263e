//! Status messages for a systemd unit of `Type=notify`. Outside systemd they do nothing.

use std::sync::Arc;

use sd_notify::NotifyState;
use tracing::warn;

use super::DaemonState;

pub fn ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

pub fn reloading() {
    // With `Type=notify-reload`, systemd uses the time to match this message to its signal.
    let now = NotifyState::monotonic_usec_now();
    notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Pings the watchdog only while new snapshots appear. So systemd restarts a daemon whose sensing
/// thread hangs, even if its server still answers.
pub async fn ping_watchdog(shared: Arc<DaemonState>) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    let mut seen = 0;
    loop {
        tokio::time::sleep(limit / 4).await;
        let snapshot = shared.published.snapshot();
        if snapshot.number != seen || snapshot.is_last {
            notify(&[NotifyState::Watchdog]);
        }
        seen = snapshot.number;
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        warn!("cannot notify systemd: {error}");
    }
}
