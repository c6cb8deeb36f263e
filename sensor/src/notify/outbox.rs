//! Tracks what one target has been sent, and what is due next. The caller supplies the time.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::report::Severity;
use sensor_core::time::WallTime;

use super::firings::{Firings, ended};
use super::store::{StoredEntry, StoredQueue};

/// The longest time for which a firing or an end waits to be stored before it is sent.
pub const STORE_TIMEOUT: Duration = Duration::from_secs(2);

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
    /// Send an incident's most severe alert only, and end it when the whole incident ends.
    pub per_incident: bool,
    /// Alertmanager gets an alert's incident as labels, and ends an alert that is not repeated.
    pub is_alertmanager: bool,
}

/// One alert to send.
#[derive(Clone)]
pub struct Notification {
    pub alert: Arc<Alert>,
    /// True also for an alert that has ended, if the target has not yet seen it fire.
    pub firing: bool,
    /// The alert stands for its whole incident.
    pub is_incident: bool,
    pub number: u64,
}

/// What the target takes for one thing that fires and resolves.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    /// For Alertmanager, also the incident's key and whether the alert leads it.
    Alert(Labels, Option<(String, bool)>),
    Incident(String),
}

impl Subject {
    fn of(alert: &Alert, is_incident: bool, policy: &SendPolicy) -> Subject {
        match alert.incident().map(str::to_owned) {
            Some(key) if is_incident => Subject::Incident(key),
            key => {
                let incident = key.filter(|_| policy.is_alertmanager);
                Subject::Alert(alert.labels.clone(), incident.map(|key| (key, alert.is_lead())))
            }
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    /// The firings of each subject, in order. Only the first is sent, and only the last may still
    /// fire. So an old end never follows a new firing.
    queues: HashMap<Subject, VecDeque<OutboxEntry>>,
    next_number: u64,
    /// The changes up to this snapshot need not wait for the disk.
    pub stored_snapshot: u64,
}

struct OutboxEntry {
    number: u64,
    alert: Arc<Alert>,
    is_incident: bool,
    sent: Sent,
    /// When the alert was last sent. Before the first send, when it entered the outbox.
    last_sent: Instant,
    /// Failed sends since then. Alerts with failures go last, so one bad alert blocks no other.
    failures: u32,
    /// The snapshot and the moment at which the alert fired or, later, resolved.
    changed: (u64, Instant),
}

#[derive(Clone, Copy)]
enum Sent {
    Nothing,
    /// `since` is None if the alert was sent before the sensor restarted. A late alert had ended
    /// before it was first sent.
    Firing {
        since: Option<Instant>,
        is_late: bool,
    },
    End {
        times: u32,
    },
}

impl OutboxEntry {
    fn due(&self, policy: &SendPolicy, is_last: bool) -> (Instant, bool) {
        let repeat = self.last_sent + policy.repeat;
        match (self.sent, self.alert.ends_at) {
            (Sent::Nothing, _) => (self.last_sent, true),
            (Sent::Firing { .. }, None) => (repeat, true),
            (Sent::Firing { since, .. }, Some(end)) => {
                // A later firing keeps the subject firing, and must not wait for this one's hold.
                let hold = end.since(self.alert.starts_at).min(policy.hold);
                let since = since.filter(|_| is_last);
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
    pub fn restore(stored: StoredQueue, policy: &SendPolicy, now: Instant) -> Outbox {
        let mut outbox = Outbox::default();
        for (number, StoredEntry { alert, firing_sent, is_incident }) in stored {
            let may_have_expired = policy.is_alertmanager && alert.ends_at.is_none();
            outbox.next_number = number;
            let entry = outbox.push(alert, is_incident, policy, (0, now));
            if firing_sent && !may_have_expired {
                entry.sent = Sent::Firing { since: None, is_late: false };
            }
        }
        outbox
    }

    /// What the target still has to hear after a restart.
    pub fn stored(&self, policy: &SendPolicy) -> StoredQueue {
        let stored = self.entries().filter_map(|entry| {
            let firing_sent = match entry.sent {
                Sent::Nothing => false,
                // A restart must not cut the hold short, so the hold then starts again.
                Sent::Firing { is_late, .. } => !is_late || policy.hold.is_zero(),
                Sent::End { .. } => return None,
            };
            let (alert, is_incident) = (entry.alert.clone(), entry.is_incident);
            Some((entry.number, StoredEntry { alert, firing_sent, is_incident }))
        });
        stored.collect()
    }

    /// Takes the `changes` that led to `firings`. Returns how many unsent alerts were dropped
    /// because the backlog was full.
    pub fn enqueue(
        &mut self,
        changes: &[Arc<Alert>],
        firings: &Firings,
        policy: &SendPolicy,
        now: Instant,
    ) -> u64 {
        let changed = (firings.snapshot, now);
        for alert in changes {
            let is_wanted = alert.labels.severity >= policy.min_severity;
            let is_incident = policy.per_incident && alert.incident().is_some();
            // A reload may have changed the policy. What was queued before still gets its end.
            if !self.update(alert, policy, changed) && is_wanted && !is_incident {
                self.push(alert.clone(), false, policy, changed);
            }
        }
        if policy.per_incident {
            self.open_incidents(changes, policy, changed);
        }
        if let Some(end) = changes.iter().filter_map(|alert| alert.ends_at).max() {
            self.end_all_but(firings, end, now);
        }
        self.trim(policy.backlog)
    }

    /// Returns false if the outbox does not have this firing.
    fn update(&mut self, alert: &Arc<Alert>, policy: &SendPolicy, changed: (u64, Instant)) -> bool {
        let queue = self.queues.get_mut(&Subject::of(alert, false, policy));
        let last = queue.and_then(VecDeque::back_mut);
        let Some(entry) = last.filter(|it| is_same_firing(&it.alert, alert)) else { return false };
        if entry.alert.ends_at != alert.ends_at {
            entry.changed = changed;
        }
        entry.alert = alert.clone();
        true
    }

    /// Adds an entry for each incident that has opened, or has become more severe.
    fn open_incidents(
        &mut self,
        changes: &[Arc<Alert>],
        policy: &SendPolicy,
        changed: (u64, Instant),
    ) {
        let mut firing = Vec::from_iter(changes.iter().filter(|it| {
            it.ends_at.is_none()
                && it.incident().is_some()
                && it.labels.severity >= policy.min_severity
        }));
        firing.sort_by_key(|alert| (Reverse(alert.labels.severity), !alert.is_lead()));
        for alert in firing {
            let queue = self.queues.entry(Subject::of(alert, true, policy)).or_default();
            if let Some(open) = queue.back_mut().filter(|last| last.alert.ends_at.is_none()) {
                if open.alert.labels == alert.labels && open.alert.starts_at == alert.starts_at {
                    open.alert = alert.clone();
                }
                if open.alert.labels.severity >= alert.labels.severity {
                    continue;
                }
                queue.pop_back();
            }
            self.push(alert.clone(), true, policy, changed);
        }
    }

    /// Ends the entries whose alert or incident no longer fires.
    pub fn end_all_but(&mut self, firings: &Firings, end: WallTime, now: Instant) {
        let incidents = firings.open_incidents();
        for entry in self.queues.values_mut().flatten().filter(|it| it.alert.ends_at.is_none()) {
            let goes_on = match entry.alert.incident() {
                Some(key) if entry.is_incident => incidents.contains(key),
                _ => firings.is_firing(&entry.alert),
            };
            if !goes_on {
                entry.alert = Arc::new(ended(&entry.alert, end));
                entry.changed = (firings.snapshot, now);
            }
        }
    }

    fn push(
        &mut self,
        alert: Arc<Alert>,
        is_incident: bool,
        policy: &SendPolicy,
        changed: (u64, Instant),
    ) -> &mut OutboxEntry {
        let queue = self.queues.entry(Subject::of(&alert, is_incident, policy)).or_default();
        queue.pop_front_if(|first| matches!(first.sent, Sent::End { .. }));
        let (number, sent, last_sent) = (self.next_number, Sent::Nothing, changed.1);
        self.next_number += 1;
        let entry =
            OutboxEntry { number, alert, is_incident, sent, last_sent, failures: 0, changed };
        queue.push_back_mut(entry)
    }

    /// Drops resolved alerts beyond `backlog`: first those already sent, then the least severe,
    /// then the oldest. Firing alerts stay, since `limits.alerts` bounds their number.
    fn trim(&mut self, backlog: usize) -> u64 {
        let mut ended = Vec::from_iter(self.entries().filter(|it| it.alert.ends_at.is_some()));
        let excess = ended.len().saturating_sub(backlog);
        if excess == 0 {
            return 0;
        }
        ended.sort_by_key(|entry| {
            // An alert that the target has seen fire would stay open there without its end.
            let is_open = matches!(entry.sent, Sent::Firing { .. });
            (entry.is_unsent(), entry.alert.labels.severity, is_open, entry.alert.ends_at)
        });
        let lost = ended[..excess].iter().filter(|entry| entry.is_unsent()).count();
        let evicted: foldhash::HashSet<_> = ended[..excess].iter().map(|it| it.number).collect();
        self.queues.retain(|_, queue| {
            queue.retain(|entry| !evicted.contains(&entry.number));
            !queue.is_empty()
        });
        lost as u64
    }

    fn entries(&self) -> impl Iterator<Item = &OutboxEntry> {
        self.queues.values().flatten()
    }

    /// Each subject's first entry, when it is due, and whether it is then sent as firing.
    fn schedule(&self, policy: &SendPolicy) -> impl Iterator<Item = (&OutboxEntry, Instant, bool)> {
        self.queues.values().filter_map(move |queue| {
            let entry = queue.front()?;
            let (due, firing) = entry.due(policy, queue.len() == 1);
            let (snapshot, changed) = entry.changed;
            let is_stored = snapshot <= self.stored_snapshot;
            Some((entry, if is_stored { due } else { due.max(changed + STORE_TIMEOUT) }, firing))
        })
    }

    pub fn next_due(&self, policy: &SendPolicy) -> Option<Instant> {
        self.schedule(policy).map(|(_, due, _)| due).min()
    }

    /// Up to `limit` notifications that are due. Changes come before repeats, and then the most
    /// severe first.
    pub fn due(&self, policy: &SendPolicy, now: Instant, limit: usize) -> Vec<Notification> {
        let mut due = Vec::from_iter(self.schedule(policy).filter(|(_, due, _)| *due <= now));
        due.sort_by_key(|(entry, ..)| {
            let (severity, start) = (entry.alert.labels.severity, entry.alert.starts_at);
            (entry.failures, !entry.is_unsent(), Reverse(severity), start, entry.number)
        });
        let notifications = due.into_iter().take(limit).map(|(entry, _, firing)| Notification {
            alert: entry.alert.clone(),
            firing,
            is_incident: entry.is_incident,
            number: entry.number,
        });
        notifications.collect()
    }

    /// Call this when the target has accepted the notification, or has refused it permanently.
    pub fn mark_done(&mut self, notification: &Notification, policy: &SendPolicy, now: Instant) {
        let subject = Subject::of(&notification.alert, notification.is_incident, policy);
        let Some(queue) = self.queues.get_mut(&subject) else { return };
        let is_last = queue.len() == 1;
        let Some(entry) = entry_of(queue, notification) else { return };
        (entry.last_sent, entry.failures) = (now, 0);
        entry.sent = match (entry.sent, notification.firing) {
            (sent @ Sent::Firing { .. }, true) => sent,
            (_, true) => {
                Sent::Firing { since: Some(now), is_late: notification.alert.ends_at.is_some() }
            }
            (Sent::End { times }, false) => Sent::End { times: times + 1 },
            (_, false) => Sent::End { times: 1 },
        };
        if matches!(entry.sent, Sent::End { times } if times > policy.end_repeats || !is_last) {
            queue.pop_front();
        }
        if queue.is_empty() {
            self.queues.remove(&subject);
        }
    }

    pub fn fail(&mut self, notification: &Notification, policy: &SendPolicy) {
        let subject = Subject::of(&notification.alert, notification.is_incident, policy);
        let queue = self.queues.get_mut(&subject);
        if let Some(entry) = queue.and_then(|queue| entry_of(queue, notification)) {
            entry.failures = entry.failures.saturating_add(1);
        }
    }

    pub fn unsent(&self) -> u64 {
        self.entries().filter(|entry| entry.is_unsent()).count() as u64
    }
}

/// None if the entry was dropped or replaced during the request.
fn entry_of<'a>(
    queue: &'a mut VecDeque<OutboxEntry>,
    notification: &Notification,
) -> Option<&'a mut OutboxEntry> {
    queue.front_mut().filter(|entry| entry.number == notification.number)
}

/// Whether `later` is an update of `earlier`, and not a new firing with the same labels.
fn is_same_firing(earlier: &Alert, later: &Alert) -> bool {
    earlier.starts_at == later.starts_at && (earlier.ends_at.is_none() || later.ends_at.is_some())
}
