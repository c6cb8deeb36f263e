//! One alert while it fires.

use std::collections::BTreeSet;

use super::cause::Cause;
use super::{Alert, Continuation};
use crate::config::CoreConfig;
use crate::report::Severity;
use crate::time::Time;

pub struct Firing {
    pub alert: Alert,
    /// Alerts are numbered in the order in which they fired.
    pub number: u64,
    /// The kind of its links when it fired. Empty for an alert restored after a restart.
    pub kind: String,
    /// The time of the cause whose links it last offered.
    pub linked: Time,
    /// None for an alert restored after a restart, until the first snapshot gives the time.
    pub last_cause: Option<Time>,
    /// Its cause is covered or has proved false, so it need not wait for the hold time.
    pub is_over: bool,
}

impl Firing {
    /// Its place among the alerts of its incident.
    pub fn place(&self) -> (Severity, u64) {
        (self.alert.labels.severity, self.number)
    }

    /// Takes the sessions of another cause, and its text if that is no milder. Returns whether the
    /// alert has changed.
    pub fn update(&mut self, cause: &Cause<'_>, config: &CoreConfig) -> bool {
        let alert = &mut self.alert;
        let is_news = Some(cause.at) >= self.last_cause || cause.weight > alert.peak();
        let has_new_text = is_news && cause.weight >= alert.peak() && !cause.has_same_text(alert);
        if has_new_text {
            alert.annotations.extend(cause.annotations(config));
        }
        let sessions = cause.sessions.iter().map(|session| session.source);
        let new = Vec::from_iter(sessions.filter(|it| alert.sessions.binary_search(it).is_err()));
        // Sessions come and go while a host's alert fires.
        let has_new_sessions = !new.is_empty() && alert.sessions.len() < config.limits.sessions;
        if has_new_sessions {
            let all = BTreeSet::from_iter(alert.sessions.iter().copied().chain(new));
            alert.sessions = all.into_iter().collect();
        }
        let is_fresh = Some(cause.at) > self.last_cause;
        self.last_cause = self.last_cause.max(Some(cause.at));
        let is_reopened = (std::mem::take(&mut self.is_over) || is_fresh) && self.forget_ending();
        has_new_text || has_new_sessions || is_reopened
    }

    /// Returns whether that is news.
    pub fn continue_under(&mut self, how: Continuation, path: String) -> bool {
        let is_news = self.alert.continuation().is_none();
        if is_news {
            self.alert.annotate("continued", how.name());
            self.alert.annotate("continued_url", path);
        }
        is_news
    }

    fn forget_ending(&mut self) -> bool {
        let names = ["continued", "continued_url", "withdrawn"];
        names.map(|name| self.alert.annotations.remove(name).is_some()).contains(&true)
    }
}
