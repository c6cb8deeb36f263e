//! Alerts that fire, hold and resolve.
//!
//! The rules say what is wrong in one snapshot. This module gives that a life in time: an alert
//! fires at once, and resolves only when its cause has been gone for the hold time, so it cannot flap.

mod alert;
mod rules;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

pub use alert::{Alert, AlertName, Labels};

use crate::config::{AlertConfig, Config};
use crate::report::{Report, Severity};
use crate::time::Time;
use rules::{Cause, Rules};

struct Firing {
    alert: Alert,
    last_cause: Time,
}

pub struct Alerts {
    config: AlertConfig,
    limit: usize,
    rules: Rules,
    firing: BTreeMap<Labels, Firing>,
    resolved: VecDeque<(Time, Alert)>,
    turned_away: usize,
    no_milder_than: Option<Severity>,
}

impl Alerts {
    pub fn new(config: &Config) -> Self {
        Self {
            config: config.alerts.clone(),
            limit: config.limits.alerts,
            rules: Rules::default(),
            firing: BTreeMap::new(),
            resolved: VecDeque::new(),
            turned_away: 0,
            no_milder_than: None,
        }
    }

    /// Brings the alerts up to the report's time, and gives those that fired or resolved.
    pub fn evaluate(&mut self, report: &Report) -> Vec<Alert> {
        let mut changes = Vec::new();
        let mut causes = self.rules.causes(report, &self.config);
        // The most severe get the room, if it runs out.
        causes.sort_by_key(|cause| Reverse(cause.labels.severity));
        self.turned_away = 0;
        self.no_milder_than = None;
        for cause in causes {
            self.raise(report, cause, &mut changes);
        }
        let hold = self.config.hold;
        let over = self.firing.extract_if(.., |_, firing| firing.last_cause + hold < report.now);
        for (_, firing) in over.collect::<Vec<_>>() {
            changes.push(self.resolve(report, firing.alert));
        }
        let keep = self.config.keep_resolved;
        while self.resolved.len() > self.limit
            || self.resolved.front().is_some_and(|(at, _)| *at + keep < report.now)
        {
            self.resolved.pop_front();
        }
        changes
    }

    fn raise(&mut self, report: &Report, cause: Cause, changes: &mut Vec<Alert>) {
        let Cause { labels, at, began, annotations } = cause;
        if let Some(firing) = self.firing.get_mut(&labels) {
            if at >= firing.last_cause {
                firing.last_cause = at;
                firing.alert.annotations = annotations;
            }
            return;
        }
        // Severity is part of an alert's identity, so one that gets worse is replaced.
        let with_severity = |severity| Labels { severity, ..labels.clone() };
        let mut others =
            [Severity::Critical, Severity::Warning, Severity::Info].map(with_severity).into_iter();
        match others.find(|other| self.firing.contains_key(other)) {
            Some(other) if other.severity > labels.severity => return,
            Some(other) => {
                changes.extend(self.firing.remove(&other).map(|it| self.resolve(report, it.alert)))
            }
            None if self.firing.len() >= self.limit && labels.source.is_some() => {
                self.turned_away += 1;
                if !self.displace_milder(report, labels.severity, changes) {
                    return;
                }
            }
            None => {}
        }
        let alert = Alert {
            labels: labels.clone(),
            annotations,
            starts_at: began.unwrap_or(report.clock.wall(at)),
            ends_at: None,
        };
        self.resolved.retain(|(_, earlier)| earlier.labels != labels);
        changes.push(alert.clone());
        self.firing.insert(labels, Firing { alert, last_cause: at });
    }

    fn displace_milder(
        &mut self,
        report: &Report,
        than: Severity,
        changes: &mut Vec<Alert>,
    ) -> bool {
        // Causes come most severe first, so the search fails once in an evaluation at most.
        if self.no_milder_than >= Some(than) {
            return false;
        }
        let milder =
            self.firing.keys().find(|other| other.severity < than && other.source.is_some());
        let Some(firing) = milder.cloned().and_then(|labels| self.firing.remove(&labels)) else {
            self.no_milder_than = Some(than);
            return false;
        };
        changes.push(self.resolve(report, firing.alert));
        true
    }

    fn resolve(&mut self, report: &Report, mut alert: Alert) -> Alert {
        alert.ends_at = Some(report.clock.wall(report.now).max(alert.starts_at));
        self.resolved.push_back((report.now, alert.clone()));
        alert
    }

    /// Firing alerts, the most severe first, then the recently resolved.
    pub fn list(&self) -> Vec<Alert> {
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
