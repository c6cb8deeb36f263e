//! Sends alerts to Alertmanager and to webhooks. The notifier compares each list of alerts with the
//! last one, and puts the changes in every target's outbox. Each target has its own thread, so a
//! target that hangs delays no other.

mod outbox;
mod payload;
mod settings;
mod target;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use foldhash::HashMap;
use outbox::AlertChange;
use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::time::WallTime;
use settings::TargetSettings;
use target::Target;

use crate::config::Config;
use crate::sync::lock;

#[derive(Default)]
pub struct Notifier {
    state: Mutex<NotifierState>,
}

#[derive(Default)]
struct NotifierState {
    targets: Vec<Arc<Target>>,
    started: bool,
    /// The last list of alerts. None until the first list arrives.
    known: Option<HashMap<Labels, Arc<Alert>>>,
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

    /// Starts the threads. Call it after dropping capabilities, because a thread keeps those that
    /// it started with.
    pub fn start(&self) {
        let mut state = lock(&self.state);
        if !std::mem::replace(&mut state.started, true) {
            state.targets.iter().for_each(Target::start);
        }
    }

    /// A target with the same URL or name as before keeps its outbox. A new target is sent the
    /// alerts that are firing.
    pub fn reconfigure(&self, config: &Config) -> Result<()> {
        let all_settings = TargetSettings::all(config)?;
        let mut state = lock(&self.state);
        let mut old = std::mem::take(&mut state.targets);
        let firing = state.known.iter().flat_map(HashMap::values);
        let firing: Vec<_> = (firing.filter(|alert| alert.ends_at.is_none()))
            .map(|alert| AlertChange::Current(alert.clone()))
            .collect();
        for settings in all_settings {
            let target =
                match old.iter().position(|target| target.settings().is_same_target(&settings)) {
                    Some(place) => {
                        let kept = old.remove(place);
                        kept.replace_settings(settings);
                        kept
                    }
                    None => {
                        let added = Target::new(settings);
                        if state.started {
                            added.start();
                        }
                        added
                    }
                };
            target.enqueue(&firing);
            state.targets.push(target);
        }
        old.iter().for_each(|target| target.stop());
        Ok(())
    }

    /// Takes the list of all alerts, firing and recently resolved. Never waits for a target.
    pub fn update(&self, alerts: &[Alert]) {
        let mut state = lock(&self.state);
        let updates = changes(&mut state.known, alerts);
        if !updates.is_empty() {
            state.targets.iter().for_each(|target| target.enqueue(&updates));
        }
    }

    pub fn stats(&self) -> Vec<TargetStats> {
        lock(&self.state).targets.iter().map(|target| target.stats()).collect()
    }

    /// Makes each target try once more to send what is due. Waits up to `timeout` for that.
    pub fn flush(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        let targets = lock(&self.state).targets.clone();
        targets.iter().for_each(|target| target.retry_now());
        targets.iter().for_each(|target| target.wait_until_idle(deadline));
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        lock(&self.state).targets.iter().for_each(|target| target.stop());
    }
}

/// Returns what changed from `known` to `alerts`, and updates `known`.
fn changes(known: &mut Option<HashMap<Labels, Arc<Alert>>>, alerts: &[Alert]) -> Vec<AlertChange> {
    // The list may hold the same labels twice: resolved, and firing again. Keep the latest.
    let recency = |alert: &Alert| (alert.ends_at.is_none(), alert.starts_at);
    let mut latest = HashMap::<&Labels, &Alert>::default();
    for alert in alerts {
        let kept = latest.entry(&alert.labels).or_insert(alert);
        if recency(alert) > recency(kept) {
            *kept = alert;
        }
    }

    let is_first_list = known.is_none();
    let known = known.get_or_insert_default();
    let gone = known.extract_if(|labels, _| !latest.contains_key(labels));
    let mut updates: Vec<_> = (gone.filter(|(_, alert)| alert.ends_at.is_none()))
        .map(|(_, alert)| Alert { ends_at: Some(wall_clock()), ..Alert::clone(&alert) })
        .map(|ended| AlertChange::Current(Arc::new(ended)))
        .collect();

    for (labels, alert) in latest {
        let is_unchanged = known.get(labels).is_some_and(|old| {
            (old.starts_at, old.ends_at, &old.annotations)
                == (alert.starts_at, alert.ends_at, &alert.annotations)
        });
        if !is_unchanged {
            let alert = Arc::new(alert.clone());
            known.insert(labels.clone(), alert.clone());
            let is_from_last_run = is_first_list && alert.ends_at.is_some();
            updates.push(if is_from_last_run {
                AlertChange::EndOnly(alert)
            } else {
                AlertChange::Current(alert)
            });
        }
    }
    updates
}

/// The host's clock, which should match Alertmanager's. An alert's own times come from the capture.
fn wall_clock() -> WallTime {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    WallTime(since_epoch.as_nanos().try_into().unwrap_or(u64::MAX))
}
