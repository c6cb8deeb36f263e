//! Tracks what one target has been sent, and what is due next. The caller supplies the time.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::report::Severity;

pub enum AlertChange {
    Current(Arc<Alert>),
    /// The alert fired before the sensor restarted. Only its end is sent, so that it pages nobody
    /// again.
    EndOnly(Arc<Alert>),
}

#[derive(Clone, Copy, Debug)]
pub struct SendPolicy {
    pub min_severity: Severity,
    /// How often a firing alert is sent again.
    pub repeat: Duration,
    /// How many times the end of an alert is sent again.
    pub end_repeats: u32,
    /// An alert may end before it reaches the target. It is then sent as firing for as long as it
    /// really lasted, but no longer than this.
    pub hold: Duration,
    /// How many resolved alerts are kept.
    pub backlog: usize,
}

/// One alert to send.
#[derive(Clone)]
pub struct Notification {
    pub alert: Arc<Alert>,
    /// True also for an alert that has ended, if the target has not yet seen it fire.
    pub firing: bool,
}

#[derive(Default)]
pub struct Outbox {
    entries: HashMap<Labels, OutboxEntry>,
}

struct OutboxEntry {
    alert: Arc<Alert>,
    sent: Sent,
    /// When the alert was last sent. Before the first send, when it entered the outbox.
    last_sent: Instant,
    /// Failed sends since then. Alerts with failures go last, so one bad alert blocks no other.
    failures: u32,
}

#[derive(Clone, Copy)]
enum Sent {
    Nothing,
    /// `since` is None if the alert was sent before the sensor restarted.
    Firing {
        since: Option<Instant>,
    },
    End {
        times: u32,
    },
}

impl OutboxEntry {
    fn due(&self, policy: &SendPolicy) -> (Instant, bool) {
        let repeat = self.last_sent + policy.repeat;
        match (self.sent, self.alert.ends_at) {
            (Sent::Nothing, _) => (self.last_sent, true),
            (Sent::Firing { .. }, None) => (repeat, true),
            (Sent::Firing { since }, Some(end)) => {
                let hold = end.since(self.alert.starts_at).min(policy.hold);
                let release = since.map_or(self.last_sent, |since| since + hold);
                if release <= repeat { (release, false) } else { (repeat, true) }
            }
            (Sent::End { .. }, _) => (repeat, false),
        }
    }

    fn is_unsent(&self) -> bool {
        match self.sent {
            Sent::Nothing => true,
            Sent::Firing { .. } => self.alert.ends_at.is_some(),
            Sent::End { .. } => false,
        }
    }
}

impl Outbox {
    /// Returns how many unsent alerts were dropped because the backlog was full.
    pub fn enqueue(&mut self, updates: &[AlertChange], policy: &SendPolicy, now: Instant) -> u64 {
        for update in updates {
            let (alert, sent) = match update {
                AlertChange::Current(alert) => (alert, Sent::Nothing),
                AlertChange::EndOnly(alert) => (alert, Sent::Firing { since: None }),
            };
            let entry = OutboxEntry { alert: alert.clone(), sent, last_sent: now, failures: 0 };
            match self.entries.get_mut(&alert.labels) {
                Some(old) if is_same_firing(&old.alert, alert) => old.alert = entry.alert,
                Some(old) => *old = entry,
                None if alert.labels.severity < policy.min_severity => {}
                None => drop(self.entries.insert(alert.labels.clone(), entry)),
            }
        }
        self.trim(policy.backlog)
    }

    /// Drops resolved alerts beyond `backlog`: first those already sent, then the least severe,
    /// then the oldest. Firing alerts stay, since `limits.alerts` bounds their number.
    fn trim(&mut self, backlog: usize) -> u64 {
        if self.entries.len() <= backlog {
            return 0;
        }
        let mut ended: Vec<_> =
            self.entries.values().filter(|entry| entry.alert.ends_at.is_some()).collect();
        let excess = ended.len().saturating_sub(backlog);
        ended.sort_by_key(|entry| {
            (entry.is_unsent(), entry.alert.labels.severity, entry.alert.ends_at)
        });
        let lost = ended[..excess].iter().filter(|entry| entry.is_unsent()).count();
        let evicted: Vec<_> = ended[..excess].iter().map(|entry| entry.alert.clone()).collect();
        evicted.iter().for_each(|alert| drop(self.entries.remove(&alert.labels)));
        lost as u64
    }

    pub fn next_due(&self, policy: &SendPolicy) -> Option<Instant> {
        self.entries.values().map(|entry| entry.due(policy).0).min()
    }

    /// Up to `limit` notifications that are due. Changes come before repeats, and then the most
    /// severe first.
    pub fn due(&self, policy: &SendPolicy, now: Instant, limit: usize) -> Vec<Notification> {
        let mut due: Vec<_> =
            self.entries.values().filter(|entry| entry.due(policy).0 <= now).collect();
        due.sort_by_key(|entry| {
            let alert = &entry.alert;
            (entry.failures, !entry.is_unsent(), Reverse(alert.labels.severity), alert.starts_at)
        });
        let notification = |entry: &OutboxEntry| Notification {
            alert: entry.alert.clone(),
            firing: entry.due(policy).1,
        };
        due.into_iter().take(limit).map(notification).collect()
    }

    /// Call this when the target has accepted the notification, or has refused it permanently.
    pub fn mark_done(&mut self, notification: &Notification, policy: &SendPolicy, now: Instant) {
        let Some(entry) = self.entries.get_mut(&notification.alert.labels) else { return };
        if !is_same_firing(&notification.alert, &entry.alert) {
            return;
        }
        (entry.last_sent, entry.failures) = (now, 0);
        entry.sent = match (entry.sent, notification.firing) {
            (Sent::Firing { since }, true) => Sent::Firing { since },
            (_, true) => Sent::Firing { since: Some(now) },
            (Sent::End { times }, false) => Sent::End { times: times + 1 },
            (_, false) => Sent::End { times: 1 },
        };
        if matches!(entry.sent, Sent::End { times } if times > policy.end_repeats) {
            self.entries.remove(&notification.alert.labels);
        }
    }

    pub fn fail(&mut self, notification: &Notification) {
        if let Some(entry) = self.entries.get_mut(&notification.alert.labels) {
            entry.failures = entry.failures.saturating_add(1);
        }
    }

    pub fn unsent(&self) -> u64 {
        self.entries.values().filter(|entry| entry.is_unsent()).count() as u64
    }
}

/// Whether `later` is an update of `earlier`, and not a new firing with the same labels.
fn is_same_firing(earlier: &Alert, later: &Alert) -> bool {
    earlier.starts_at == later.starts_at && (earlier.ends_at.is_none() || later.ends_at.is_some())
}
