//! Alerts that fire, hold and resolve.
//!
//! The rules find the causes in one snapshot. An alert fires as soon as it has a cause. It resolves
//! only when the cause has been gone for the hold time, so it cannot flap.

mod alert;
mod rules;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub use alert::{Alert, AlertName, Continuation, Labels};
use rules::{AlertRules, Cause};

use crate::config::CoreConfig;
use crate::report::{Report, Severity};
use crate::time::Time;

struct Firing {
    alert: Alert,
    /// None for an alert restored after a restart, until the first snapshot gives the time.
    last_cause: Option<Time>,
}

/// What an alert is about: its labels, less those that may change while it fires.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct AlertKey(Labels);

impl AlertKey {
    fn of(labels: &Labels) -> Self {
        Self(Labels { severity: Severity::Info, inventory: BTreeMap::new(), ..labels.clone() })
    }
}

#[derive(Default)]
pub struct Alerts {
    config: Arc<CoreConfig>,
    rules: AlertRules,
    firing: BTreeMap<AlertKey, Firing>,
    resolved: VecDeque<(Time, Alert)>,
    changes: Vec<Alert>,
    /// Whether `list` may differ from what it last gave.
    is_list_stale: bool,
    turned_away: usize,
    no_milder_than: Option<Severity>,
}

impl Alerts {
    pub fn new(config: &CoreConfig) -> Self {
        Self { config: Arc::new(config.clone()), is_list_stale: true, ..Self::default() }
    }

    pub fn reconfigure(&mut self, config: &CoreConfig) {
        self.config = Arc::new(config.clone());
    }

    /// Takes up alerts that were firing before a restart. Without a new cause, they resolve after
    /// the hold time.
    pub fn restore(&mut self, alerts: Vec<Alert>) {
        for alert in alerts.into_iter().filter(|alert| alert.ends_at.is_none()) {
            self.firing.insert(AlertKey::of(&alert.labels), Firing { alert, last_cause: None });
        }
    }

    /// Says why the history cannot be stored, or that it can again.
    pub fn history_failing(&mut self, fault: Option<String>) {
        self.rules.sensor.history_fault = fault;
    }

    /// Brings the alerts up to the report's time, and gives those that fired or resolved.
    pub fn evaluate(&mut self, report: &Report) -> Vec<Alert> {
        let config = Arc::clone(&self.config);
        let mut causes = self.rules.causes(report, &config, &config.inventory);
        // If `limits.alerts` is reached, the most severe alerts are kept.
        causes.sort_by_key(|cause| Reverse(cause.labels.severity));
        let (covered, open): (Vec<_>, Vec<_>) = causes.into_iter().partition(|cause| cause.covered);
        (self.turned_away, self.no_milder_than) = (0, None);
        open.iter().for_each(|cause| self.raise(report, cause));
        self.withdraw(report, &covered, &open);

        let now = report.now;
        let is_over = |_: &AlertKey, it: &mut Firing| {
            *it.last_cause.get_or_insert(now) + config.alerts.hold < now
        };
        // Before the first frame of a file there is no clock.
        if now != Time::default() {
            let over = Vec::from_iter(self.firing.extract_if(.., is_over));
            over.into_iter().for_each(|(_, firing)| self.resolve(report, firing.alert));
        }
        let is_stale = |at: Time| at + config.alerts.keep_resolved < now;
        while self.resolved.len() > config.limits.alerts
            || self.resolved.front().is_some_and(|&(at, _)| is_stale(at))
        {
            self.resolved.pop_front();
            self.is_list_stale = true;
        }
        self.is_list_stale |= !self.changes.is_empty();
        std::mem::take(&mut self.changes)
    }

    /// Ends the alerts whose cause another alert covers, unless they have an uncovered cause too.
    fn withdraw(&mut self, report: &Report, covered: &[Cause<'_>], open: &[Cause<'_>]) {
        for key in covered.iter().map(|cause| AlertKey::of(&cause.labels)) {
            if self.firing.contains_key(&key)
                && !open.iter().any(|cause| AlertKey::of(&cause.labels) == key)
            {
                self.end(report, &key);
            }
        }
    }

    fn raise(&mut self, report: &Report, cause: &Cause<'_>) {
        let (key, severity) = (AlertKey::of(&cause.labels), cause.labels.severity);
        let is_full = self.firing.len() >= self.config.limits.alerts;
        match self.firing.get_mut(&key) {
            Some(firing) if firing.alert.labels.severity == severity => {
                if Some(cause.at) >= firing.last_cause && !cause.has_same_text(&firing.alert) {
                    firing.alert.annotations = cause.annotations(&self.config.alerts.runbook_url);
                    self.is_list_stale = true;
                }
                firing.last_cause = firing.last_cause.max(Some(cause.at));
                return;
            }
            Some(firing) if firing.alert.labels.severity > severity => return,
            // Severity is part of an alert's identity, so one that gets worse is replaced.
            Some(_) => self.end(report, &key),
            None if is_full && cause.labels.source.is_some() => {
                self.turned_away += 1;
                if !self.displace_milder(report, severity) {
                    return;
                }
            }
            None => {}
        }
        let inventory = cause.inventory_labels(&self.config.inventory);
        let alert = Alert {
            labels: Labels { inventory, ..cause.labels.clone() },
            annotations: cause.annotations(&self.config.alerts.runbook_url),
            starts_at: cause.began.unwrap_or(report.clock.wall(cause.at)),
            ends_at: None,
        };
        self.resolved.retain(|(_, earlier)| earlier.labels != alert.labels);
        self.changes.push(alert.clone());
        self.firing.insert(key, Firing { alert, last_cause: Some(cause.at) });
    }

    fn displace_milder(&mut self, report: &Report, than: Severity) -> bool {
        // Causes come most severe first, so the search fails once in an evaluation at most.
        if self.no_milder_than >= Some(than) {
            return false;
        }
        let is_milder = |labels: &Labels| labels.severity < than && labels.source.is_some();
        let milder = self.firing.iter().find(|(_, it)| is_milder(&it.alert.labels));
        let milder = milder.map(|(key, _)| key.clone());
        match &milder {
            Some(key) => self.end(report, key),
            None => self.no_milder_than = Some(than),
        }
        milder.is_some()
    }

    fn end(&mut self, report: &Report, key: &AlertKey) {
        if let Some(firing) = self.firing.remove(key) {
            self.resolve(report, firing.alert);
        }
    }

    fn resolve(&mut self, report: &Report, mut alert: Alert) {
        alert.ends_at = Some(report.clock.wall(report.now).max(alert.starts_at));
        self.changes.push(alert.clone());
        self.resolved.push_back((report.now, alert));
    }

    /// The list, unless it is as at the last call: a copy of thousands of alerts takes milliseconds.
    pub fn list_if_changed(&mut self) -> Option<Vec<Alert>> {
        std::mem::take(&mut self.is_list_stale).then(|| self.list())
    }

    /// Firing alerts, the most severe first, then the recently resolved.
    fn list(&self) -> Vec<Alert> {
        let mut alerts: Vec<_> = self.firing.values().map(|firing| firing.alert.clone()).collect();
        alerts.sort_by_key(|alert| Reverse(alert.labels.severity));
        alerts.extend(self.resolved.iter().rev().map(|(_, alert)| alert.clone()));
        alerts
    }

    /// Alerts that would be firing if `limits.alerts` left room.
    pub fn turned_away(&self) -> usize {
        self.turned_away
    }
}
