//! Sends alerts to Alertmanager and to webhooks. The notifier puts each change of an alert in every
//! target's outbox. Each target has its own thread, so a target that hangs delays no other.
//!
//! A change is first saved with the outboxes, then stored in the history, and then sent. So after a
//! kill, the saved queues have all that the history or any target has seen.

mod clock;
mod firings;
mod outbox;
mod payload;
mod saver;
mod settings;
mod store;
mod target;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clock::wall_clock;
use firings::Firings;
use saver::{SaveRequests, Saver};
use sensor_core::diagnosis::alerts::Alert;
use settings::{TargetId, TargetSettings};
use store::StoredQueues;
use target::Target;
use tracing::warn;

use crate::config::Config;
use crate::sync::lock;

/// The name under which the [`Firings`] are saved.
const HISTORY_QUEUE: &str = "history";

#[derive(Default)]
pub struct Notifier {
    /// No thread holds this lock during I/O. Take it before a target's lock.
    state: Arc<Mutex<NotifierState>>,
    saves: Arc<SaveRequests>,
}

#[derive(Default)]
struct NotifierState {
    targets: Vec<Arc<Target>>,
    firings: Firings,
    /// Waits here until the threads start.
    saver: Option<Saver>,
    started: bool,
    /// The latest snapshot whose changes the saver has dealt with. None without a state folder.
    saved_snapshot: Option<u64>,
    /// The latest snapshot whose changes need not wait for the history.
    history_snapshot: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetStats {
    /// `alertmanager` or `webhook`.
    pub kind: &'static str,
    /// The target's name. It is unique within its kind, and holds no secret.
    pub target: String,
    /// Alerts that the target accepted, including repeats.
    pub sent: u64,
    /// Requests that failed.
    pub failed: u64,
    /// Alerts that the target refused, or that did not fit in its backlog.
    pub dropped: u64,
    /// Alerts whose firing or end has not yet reached the target.
    pub queued: u64,
}

/// Reads every file that the targets need, and sends nothing.
pub fn check(config: &Config) -> Result<()> {
    TargetSettings::all(config).map(drop)
}

impl Notifier {
    pub fn new(config: &Config) -> Result<Notifier> {
        let notifier = Notifier::default();
        notifier.reconfigure(config)?;
        Ok(notifier)
    }

    /// Takes up the queues that the last run left in `state_dir`, and saves them there from now on.
    /// Returns the alerts that were firing then, or that the history may lack, the oldest first.
    pub fn restore(&self, state_dir: &Path) -> Vec<Alert> {
        let mut state = lock(&self.state);
        let has_targets = !state.targets.is_empty();
        let (saver, mut queues) =
            Saver::open(state_dir.to_owned(), has_targets, self.saves.clone());
        (state.saver, state.saved_snapshot) = (Some(saver), Some(0));

        let firings = queues.remove(HISTORY_QUEUE).unwrap_or_default();
        let alerts = firings.values().map(|entry| Alert::clone(&entry.alert)).collect();
        state.firings = Firings::restore(firings);
        let mut targets = state.targets.clone();
        for (name, queue) in queues {
            let id = serde_json::from_str::<TargetId>(&name).ok();
            let is_owner =
                |it: &Arc<Target>| id.as_ref().is_some_and(|id| id.is(&it.settings().id));
            match targets.iter().position(is_owner) {
                Some(place) => targets.remove(place).restore(queue, &state.firings),
                None => warn!(
                    "{} alerts are dropped, because their target is no longer in the config",
                    queue.len()
                ),
            }
        }
        state.enqueue(&state.firings.firing());
        self.saves.request();
        alerts
    }

    /// Starts the threads. Call it after dropping capabilities, because a thread keeps those that
    /// it started with.
    pub fn start(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if let Some(saver) = state.saver.take() {
            let notifier = Arc::downgrade(&self.state);
            let thread = std::thread::Builder::new().name("queues".to_owned());
            thread
                .spawn(move || saver.run(&notifier))
                .context("cannot start the queues' thread")?;
        }
        if !std::mem::replace(&mut state.started, true) {
            state.targets.iter().for_each(Target::start);
        }
        Ok(())
    }

    /// A target with the same URL or name as before keeps its outbox. A new target is sent the
    /// alerts that are firing.
    pub fn reconfigure(&self, config: &Config) -> Result<()> {
        let all_settings = TargetSettings::all(config)?;
        let mut state = lock(&self.state);
        let mut old = std::mem::take(&mut state.targets);
        for settings in all_settings {
            let target = match old.iter().position(|target| target.settings().id.is(&settings.id)) {
                Some(place) => {
                    let kept = old.remove(place);
                    kept.replace_settings(settings);
                    kept
                }
                None => {
                    let added = Target::new(settings, self.saves.clone());
                    if state.started {
                        added.start();
                    }
                    added
                }
            };
            state.targets.push(target);
        }
        old.iter().for_each(|target| target.stop());
        state.release_stored();
        state.enqueue(&state.firings.firing());
        self.saves.request();
        Ok(())
    }

    /// Takes the alerts that fired or resolved at a snapshot, and a list with all that fire now.
    /// Never waits for a target or for the disk.
    pub fn update(&self, snapshot: u64, changes: &[Alert], listed: &[Alert]) {
        let mut state = lock(&self.state);
        let changes = state.firings.update(snapshot, changes, listed, wall_clock());
        if !changes.alerts.is_empty() {
            state.enqueue(&changes.alerts);
        }
        if changes.any_fired_or_resolved {
            self.saves.request();
        }
    }

    /// The history has stored the changes up to this snapshot, so they may be sent.
    pub fn history_stored(&self, snapshot: u64) {
        let mut state = lock(&self.state);
        state.history_snapshot = snapshot;
        state.release_stored();
        if state.firings.forget_resolved(snapshot) {
            self.saves.request();
        }
    }

    /// Until the history is written again, no alert waits for it.
    pub fn history_failed(&self) {
        let mut state = lock(&self.state);
        state.history_snapshot = u64::MAX;
        state.release_stored();
    }

    /// Waits until the queues are saved as they are now, or saving them has failed.
    pub fn wait_until_saved(&self, timeout: Duration) {
        if lock(&self.state).saved_snapshot.is_some() {
            self.saves.wait(timeout);
        }
    }

    /// Why the queues cannot be saved, if they cannot.
    pub fn failure(&self) -> Option<String> {
        self.saves.failure()
    }

    pub fn stats(&self) -> Vec<TargetStats> {
        lock(&self.state).targets.iter().map(|target| target.stats()).collect()
    }

    /// Makes each target try once more to send what is due, and waits up to `timeout` for that.
    /// After that no new request starts, and the queues are saved once more.
    pub fn flush_and_stop(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        let targets = lock(&self.state).targets.clone();
        targets.iter().for_each(|target| target.retry_now());
        targets.iter().for_each(|target| target.wait_until_idle(deadline));
        targets.iter().for_each(|target| target.stop());
        self.saves.request();
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        lock(&self.state).targets.iter().for_each(|target| target.stop());
    }
}

impl NotifierState {
    fn enqueue(&self, changes: &[Arc<Alert>]) {
        self.targets.iter().for_each(|target| target.enqueue(changes, &self.firings));
    }

    fn release_stored(&self) {
        let snapshot = self.history_snapshot.min(self.saved_snapshot.unwrap_or(u64::MAX));
        self.targets.iter().for_each(|target| target.release(snapshot));
    }

    fn queues(&self) -> StoredQueues {
        let outboxes = self.targets.iter().map(|target| target.stored());
        outboxes.chain([(HISTORY_QUEUE.to_owned(), self.firings.stored())]).collect()
    }
}
