//! One target, and the thread that sends to it.

use std::io::Read;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sensor_core::diagnosis::alerts::Alert;
use tracing::{error, info, warn};
use ureq::http::StatusCode;
use ureq::http::header::DATE;

use super::clock::{DATE_RESOLUTION, RemoteClock, wall_clock};
use super::firings::Firings;
use super::outbox::{Notification, Outbox};
use super::saver::SaveRequests;
use super::settings::{TargetKind, TargetSettings};
use super::store::StoredQueue;
use super::{TargetStats, payload};
use crate::sync::lock;

/// The most alerts in one request to Alertmanager. Prometheus uses the same number.
const MAX_BATCH: usize = 256;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(15);

pub struct Target {
    /// No thread holds this lock during a request.
    state: Mutex<TargetState>,
    changed: Condvar,
    saves: Arc<SaveRequests>,
}

struct TargetState {
    settings: Arc<TargetSettings>,
    outbox: Outbox,
    /// The error of the last request, if it failed.
    last_error: Option<String>,
    backoff: Duration,
    retry_at: Option<Instant>,
    stopped: bool,
    sent: u64,
    failed: u64,
    dropped: u64,
}

enum SendOutcome {
    Accepted,
    /// The target rejected the content, so sending it again would not help.
    Refused(String),
    Failed(String),
}

impl Target {
    pub fn new(settings: TargetSettings, saves: Arc<SaveRequests>) -> Arc<Target> {
        let state = TargetState {
            settings: Arc::new(settings),
            outbox: Outbox::default(),
            last_error: None,
            backoff: FIRST_BACKOFF,
            retry_at: None,
            stopped: false,
            sent: 0,
            failed: 0,
            dropped: 0,
        };
        Arc::new(Target { state: Mutex::new(state), changed: Condvar::new(), saves })
    }

    pub fn start(self: &Arc<Self>) {
        let target = self.clone();
        let thread = std::thread::Builder::new().name("notify".to_owned());
        if let Err(cause) = thread.spawn(move || target.serve()) {
            error!("no alert will reach {}: cannot start a thread: {cause}", self.settings().name);
        }
    }

    pub fn settings(&self) -> Arc<TargetSettings> {
        lock(&self.state).settings.clone()
    }

    pub fn replace_settings(&self, settings: TargetSettings) {
        self.change(|state| (state.settings, state.retry_at) = (Arc::new(settings), None));
    }

    pub fn restore(&self, queue: StoredQueue, firings: &Firings) {
        self.change(|state| {
            state.outbox = Outbox::restore(queue, &state.settings.policy, Instant::now());
            state.outbox.end_all_but(firings, wall_clock(), Instant::now());
        });
    }

    /// The name of its queue, and the queue.
    pub fn stored(&self) -> (String, StoredQueue) {
        let state = lock(&self.state);
        let name = serde_json::json!(state.settings.id).to_string();
        (name, state.outbox.stored(&state.settings.policy))
    }

    pub fn enqueue(&self, changes: &[Arc<Alert>], firings: &Firings) {
        self.change(|state| {
            let policy = &state.settings.policy;
            state.dropped += state.outbox.enqueue(changes, firings, policy, Instant::now());
        });
    }

    /// Lets the changes up to this snapshot be sent without waiting for the disk.
    pub fn release(&self, snapshot: u64) {
        self.change(|state| state.outbox.stored_snapshot = snapshot);
    }

    pub fn retry_now(&self) {
        self.change(|state| state.retry_at = None);
    }

    pub fn stop(&self) {
        self.change(|state| state.stopped = true);
    }

    /// Waits until nothing is due, or a request has failed.
    pub fn wait_until_idle(&self, deadline: Instant) {
        let is_busy =
            |state: &mut TargetState| state.next_request().is_some_and(|at| at <= Instant::now());
        let timeout = deadline.saturating_duration_since(Instant::now());
        drop(self.changed.wait_timeout_while(lock(&self.state), timeout, is_busy));
    }

    pub fn stats(&self) -> TargetStats {
        let state = lock(&self.state);
        TargetStats {
            kind: state.settings.kind.name(),
            target: state.settings.name.clone(),
            sent: state.sent,
            failed: state.failed,
            dropped: state.dropped,
            queued: state.outbox.unsent(),
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut TargetState) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }

    fn serve(&self) {
        // Until the target answers, its clock is taken to be this host's, without later steps.
        let mut clock = RemoteClock(wall_clock(), Instant::now());
        while let Some((settings, notifications)) = self.wait_for_notifications() {
            let outcome = send(&settings, &notifications, &mut clock);
            let last_error = match &outcome {
                SendOutcome::Accepted => None,
                SendOutcome::Refused(why) => Some(format!("{why}; the alert is not sent again")),
                SendOutcome::Failed(why) => Some(format!("{why}; trying again")),
            };
            let earlier_error = self.change(|state| {
                state.record(&notifications, &outcome);
                if !matches!(outcome, SendOutcome::Failed(_)) {
                    self.saves.request();
                }
                std::mem::replace(&mut state.last_error, last_error.clone())
            });
            let (kind, name) = (settings.kind.name(), &settings.name);
            match last_error {
                _ if last_error == earlier_error => {}
                Some(last_error) => warn!("cannot notify {kind} {name}: {last_error}"),
                None => info!("{kind} {name} takes alerts again"),
            }
        }
    }

    /// Returns None once the target is stopped.
    fn wait_for_notifications(&self) -> Option<(Arc<TargetSettings>, Vec<Notification>)> {
        let mut state = lock(&self.state);
        while !state.stopped {
            let now = Instant::now();
            let wait = state.next_request().map(|at| at.saturating_duration_since(now));
            if wait == Some(Duration::ZERO) {
                let limit = if state.settings.kind == TargetKind::Webhook { 1 } else { MAX_BATCH };
                let notifications = state.outbox.due(&state.settings.policy, now, limit);
                return Some((state.settings.clone(), notifications));
            }
            let woken = self.changed.wait_timeout(state, wait.unwrap_or(Duration::MAX));
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }
}

impl TargetState {
    fn next_request(&self) -> Option<Instant> {
        let due = self.outbox.next_due(&self.settings.policy)?;
        Some(self.retry_at.map_or(due, |retry_at| retry_at.max(due)))
    }

    fn record(&mut self, notifications: &[Notification], outcome: &SendOutcome) {
        let (now, count) = (Instant::now(), notifications.len() as u64);
        match outcome {
            SendOutcome::Accepted => self.sent += count,
            SendOutcome::Refused(_) => {
                self.failed += 1;
                self.dropped += count;
            }
            SendOutcome::Failed(_) => {
                self.failed += 1;
                notifications.iter().for_each(|it| self.outbox.fail(it, &self.settings.policy));
                // The random part stops many sensors from retrying at the same moment.
                self.retry_at = Some(now + self.backoff.mul_f64(1.0 - fastrand::f64() / 4.0));
                self.backoff = (self.backoff * 2).min(MAX_BACKOFF).min(self.settings.policy.repeat);
                return;
            }
        }
        (self.backoff, self.retry_at) = (FIRST_BACKOFF, None);
        notifications.iter().for_each(|it| self.outbox.mark_done(it, &self.settings.policy, now));
    }
}

fn send(
    settings: &TargetSettings,
    notifications: &[Notification],
    clock: &mut RemoteClock,
) -> SendOutcome {
    let (now, started) = (wall_clock(), Instant::now());
    let assumed = RemoteClock(now.max(clock.at(started)), started);
    let body = match (settings.kind, notifications) {
        (TargetKind::Webhook, [notification]) => payload::for_webhook(notification, settings),
        _ => payload::for_alertmanager(notifications, settings, now, assumed.0),
    };
    let response = match settings.client.post_json(&settings.url, body.to_string().as_bytes()) {
        Ok(response) => response,
        Err(error) => return SendOutcome::Failed(error.to_string()),
    };
    let (status, answered) = (response.status(), Instant::now());
    let date = response.headers().get(DATE);
    *clock = date.and_then(|it| RemoteClock::from_date(it.as_bytes(), answered)).unwrap_or(*clock);
    let ahead = clock.at(answered).since(assumed.at(answered)).saturating_sub(DATE_RESOLUTION);
    // Read the body so that the connection can be used again. Never log it: it may repeat a secret.
    let mut answer = response.into_body().into_reader().take(64 * 1024);
    let _ = std::io::copy(&mut answer, &mut std::io::sink());

    // A wrong token or path is retried, because a reload can fix it and the alerts should then
    // arrive.
    match status {
        // The alerts may have arrived with an `endsAt` that is too early. The next try has it right.
        StatusCode::OK if settings.policy.is_alertmanager && ahead > settings.policy.repeat => {
            SendOutcome::Failed(format!("its clock is {} s ahead of this host's", ahead.as_secs()))
        }
        _ if status.is_success() => SendOutcome::Accepted,
        StatusCode::BAD_REQUEST
        | StatusCode::PAYLOAD_TOO_LARGE
        | StatusCode::UNPROCESSABLE_ENTITY => SendOutcome::Refused(format!("it answers {status}")),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            SendOutcome::Failed(format!("it answers {status}: check the token or password"))
        }
        _ if status.is_redirection() => {
            SendOutcome::Failed(format!("it answers {status}: give the URL that it redirects to"))
        }
        _ => SendOutcome::Failed(format!("it answers {status}")),
    }
}
