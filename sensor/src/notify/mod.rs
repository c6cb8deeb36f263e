//! Alerts on their way out: to Alertmanager, and to webhooks.
//!
//! The notifier turns each list of alerts into changes, and puts those in every target's outbox. A
//! thread for each target empties it, so a target that hangs holds up only itself.

mod outbox;
mod payload;
mod route;
mod target;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use foldhash::HashMap;
use outbox::News;
use route::Route;
use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::time::WallTime;
use target::Target;

use crate::config::Config;
use crate::sync::lock;

pub struct Notifier {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    targets: Vec<Arc<Target>>,
    started: bool,
    /// The last list; none before the first.
    known: Option<HashMap<Labels, Arc<Alert>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetStats {
    /// `alertmanager` or `webhook`.
    pub kind: &'static str,
    /// Unique within its kind, and free of secrets.
    pub target: String,
    /// Alerts that it accepted, repeats among them.
    pub sent: u64,
    /// Requests that failed.
    pub failed: u64,
    /// Alerts that it refused, or that its backlog had no room for.
    pub dropped: u64,
    /// Alerts whose firing or end it has yet to hear of.
    pub queued: u64,
}

/// Reads every file that the targets need, and sends nothing.
pub fn check(config: &Config) -> Result<()> {
    Route::all(config).map(drop)
}

impl Notifier {
    pub fn new(config: &Config) -> Result<Notifier> {
        let notifier = Notifier { state: Mutex::default() };
        notifier.reconfigure(config)?;
        Ok(notifier)
    }

    /// Apart from `new`, because a thread keeps the capabilities that it was started with.
    pub fn start(&self) {
        let mut state = lock(&self.state);
        if !std::mem::replace(&mut state.started, true) {
            state.targets.iter().for_each(Target::start);
        }
    }

    /// A target that keeps its URL or its name keeps what it is owed. A new one is told what is
    /// firing.
    pub fn reconfigure(&self, config: &Config) -> Result<()> {
        let routes = Route::all(config)?;
        let mut state = lock(&self.state);
        let mut old = std::mem::take(&mut state.targets);
        let firing = state.known.iter().flat_map(HashMap::values);
        let firing: Vec<_> = (firing.filter(|alert| alert.ends_at.is_none()))
            .map(|alert| News::Fresh(alert.clone()))
            .collect();
        for route in routes {
            let target = match old.iter().position(|target| target.route().is_same_target(&route)) {
                Some(place) => {
                    let kept = old.remove(place);
                    kept.reroute(route);
                    kept
                }
                None => {
                    let added = Target::new(route);
                    if state.started {
                        added.start();
                    }
                    added
                }
            };
            target.post(&firing);
            state.targets.push(target);
        }
        old.iter().for_each(|target| target.stop());
        Ok(())
    }

    /// Takes all alerts, firing and recently resolved. It waits for no target.
    pub fn update(&self, alerts: &[Alert]) {
        let mut state = lock(&self.state);
        let news = changes(&mut state.known, alerts);
        if !news.is_empty() {
            state.targets.iter().for_each(|target| target.post(&news));
        }
    }

    pub fn stats(&self) -> Vec<TargetStats> {
        lock(&self.state).targets.iter().map(|target| target.stats()).collect()
    }

    /// Gives each target one more try at what is due, and waits for that at most `patience`.
    pub fn flush(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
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

/// What differs between `known` and `alerts`, which then takes its place.
fn changes(known: &mut Option<HashMap<Labels, Arc<Alert>>>, alerts: &[Alert]) -> Vec<News> {
    // An alert that fires again may be listed beside its earlier self.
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
    let mut news: Vec<_> = (gone.filter(|(_, alert)| alert.ends_at.is_none()))
        .map(|(_, alert)| Alert { ends_at: Some(wall_clock()), ..Alert::clone(&alert) })
        .map(|ended| News::Fresh(Arc::new(ended)))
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
            news.push(if is_from_last_run { News::EndOnly(alert) } else { News::Fresh(alert) });
        }
    }
    news
}

/// The host's clock, which Alertmanager shares. An alert's own times are the capture's.
fn wall_clock() -> WallTime {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    WallTime(since_epoch.as_nanos().try_into().unwrap_or(u64::MAX))
}
