//! One target, and the thread that serves it.

use std::io::Read;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::{error, info, warn};
use ureq::http::StatusCode;

use super::outbox::{Letter, News, Outbox};
use super::route::{Kind, Route};
use super::{TargetStats, payload, wall_clock};
use crate::sync::lock;

/// As many as Prometheus puts in a request.
const BATCH: usize = 256;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

pub struct Target {
    /// Never held during a request.
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    route: Arc<Route>,
    outbox: Outbox,
    /// Set while the target fails.
    trouble: Option<String>,
    backoff: Duration,
    retry_at: Option<Instant>,
    stopped: bool,
    sent: u64,
    failed: u64,
    dropped: u64,
}

enum Outcome {
    Accepted,
    /// The same request would fare no better.
    Refused(String),
    Failed(String),
}

impl Target {
    pub fn new(route: Route) -> Arc<Target> {
        let state = State {
            route: Arc::new(route),
            outbox: Outbox::default(),
            trouble: None,
            backoff: FIRST_BACKOFF,
            retry_at: None,
            stopped: false,
            sent: 0,
            failed: 0,
            dropped: 0,
        };
        Arc::new(Target { state: Mutex::new(state), changed: Condvar::new() })
    }

    pub fn start(self: &Arc<Self>) {
        let target = self.clone();
        let thread = std::thread::Builder::new().name("notify".to_owned());
        if let Err(cause) = thread.spawn(move || target.serve()) {
            error!("no alert will reach {}: cannot start a thread: {cause}", self.route().name);
        }
    }

    pub fn route(&self) -> Arc<Route> {
        lock(&self.state).route.clone()
    }

    pub fn reroute(&self, route: Route) {
        self.change(|state| (state.route, state.retry_at) = (Arc::new(route), None));
    }

    pub fn post(&self, news: &[News]) {
        self.change(|state| {
            state.dropped += state.outbox.post(news, &state.route.policy, Instant::now());
        });
    }

    pub fn retry_now(&self) {
        self.change(|state| state.retry_at = None);
    }

    pub fn stop(&self) {
        self.change(|state| state.stopped = true);
    }

    /// Until nothing is due, or a request has failed.
    pub fn wait_until_idle(&self, deadline: Instant) {
        let is_busy =
            |state: &mut State| state.next_request().is_some_and(|at| at <= Instant::now());
        let patience = deadline.saturating_duration_since(Instant::now());
        drop(self.changed.wait_timeout_while(lock(&self.state), patience, is_busy));
    }

    pub fn stats(&self) -> TargetStats {
        let state = lock(&self.state);
        TargetStats {
            kind: state.route.kind.name(),
            target: state.route.name.clone(),
            sent: state.sent,
            failed: state.failed,
            dropped: state.dropped,
            queued: state.outbox.owed(),
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }

    fn serve(&self) {
        while let Some((route, letters)) = self.wait_for_letters() {
            let outcome = send(&route, &letters);
            let trouble = match &outcome {
                Outcome::Accepted => None,
                Outcome::Refused(why) => Some(format!("{why}; the alert is not sent again")),
                Outcome::Failed(why) => Some(format!("{why}; trying again")),
            };
            let earlier_trouble = self.change(|state| {
                state.record(&letters, &outcome);
                std::mem::replace(&mut state.trouble, trouble.clone())
            });
            let (kind, name) = (route.kind.name(), &route.name);
            match trouble {
                _ if trouble == earlier_trouble => {}
                Some(trouble) => warn!("cannot notify {kind} {name}: {trouble}"),
                None => info!("{kind} {name} takes alerts again"),
            }
        }
    }

    /// None once the target is stopped.
    fn wait_for_letters(&self) -> Option<(Arc<Route>, Vec<Letter>)> {
        let mut state = lock(&self.state);
        while !state.stopped {
            let now = Instant::now();
            let wait = state.next_request().map(|at| at.saturating_duration_since(now));
            if wait == Some(Duration::ZERO) {
                let limit = if state.route.kind == Kind::Webhook { 1 } else { BATCH };
                let letters = state.outbox.due(&state.route.policy, now, limit);
                return Some((state.route.clone(), letters));
            }
            let woken = self.changed.wait_timeout(state, wait.unwrap_or(Duration::MAX));
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }
}

impl State {
    fn next_request(&self) -> Option<Instant> {
        let due = self.outbox.next_due(&self.route.policy)?;
        Some(self.retry_at.map_or(due, |retry_at| retry_at.max(due)))
    }

    fn record(&mut self, letters: &[Letter], outcome: &Outcome) {
        let (now, count) = (Instant::now(), letters.len() as u64);
        match outcome {
            Outcome::Accepted => self.sent += count,
            Outcome::Refused(_) => {
                self.failed += 1;
                self.dropped += count;
            }
            Outcome::Failed(_) => {
                self.failed += 1;
                letters.iter().for_each(|letter| self.outbox.fail(letter));
                // Spread out, so that a fleet does not come back all at once.
                self.retry_at = Some(now + self.backoff.mul_f64(1.0 - fastrand::f64() / 4.0));
                self.backoff =
                    (self.backoff * 2).min(LONGEST_BACKOFF).min(self.route.policy.repeat);
                return;
            }
        }
        (self.backoff, self.retry_at) = (FIRST_BACKOFF, None);
        letters.iter().for_each(|letter| self.outbox.settle(letter, &self.route.policy, now));
    }
}

fn send(route: &Route, letters: &[Letter]) -> Outcome {
    let body = match (route.kind, letters) {
        (Kind::Webhook, [letter]) => payload::for_webhook(letter, route),
        _ => payload::for_alertmanager(letters, route, wall_clock()),
    };
    let response = match route.client.post_json(&route.url, body.to_string().as_bytes()) {
        Ok(response) => response,
        Err(error) => return Outcome::Failed(error.to_string()),
    };
    let status = response.status();
    // Read so that the connection can be used again, and never shown: it may echo a secret.
    let mut answer = response.into_body().into_reader().take(64 * 1024);
    let _ = std::io::copy(&mut answer, &mut std::io::sink());

    // A wrong token or path is mended by a reload, and the alerts should arrive then.
    match status {
        _ if status.is_success() => Outcome::Accepted,
        StatusCode::BAD_REQUEST
        | StatusCode::PAYLOAD_TOO_LARGE
        | StatusCode::UNPROCESSABLE_ENTITY => Outcome::Refused(format!("it answers {status}")),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            Outcome::Failed(format!("it answers {status}: check the token or password"))
        }
        _ if status.is_redirection() => {
            Outcome::Failed(format!("it answers {status}: give the URL that it redirects to"))
        }
        _ => Outcome::Failed(format!("it answers {status}")),
    }
}
