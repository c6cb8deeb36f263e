//! Alerts that fire, hold and resolve.
//!
//! The rules find the causes in one snapshot. An alert fires as soon as it has a cause. It resolves
//! only when the cause has been gone for the hold time, so it cannot flap.

mod alert;
mod cause;
mod firing;
mod incidents;
mod links;
mod rules;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub use alert::{Alert, AlertName, Continuation, Labels};
use cause::{AlertKey, Cause, Standing};
use firing::Firing;
use incidents::Incidents;
use links::Links;
use rules::AlertRules;

use crate::config::CoreConfig;
use crate::report::{Report, Severity};
use crate::time::Time;

/// A publisher that keeps crashing has at most this many alerts of one name and severity at a time.
const MAX_OCCURRENCES: usize = 5;

const SUBSCRIBERS_NAMED: usize = 20;

/// While a cause lasts, its alert renews its links this often.
const LINK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Alerts {
    config: Arc<CoreConfig>,
    rules: AlertRules,
    firing: BTreeMap<AlertKey, Firing>,
    /// The labels of `firing`.
    labels_in_use: BTreeSet<Labels>,
    incidents: Incidents,
    fired: u64,
    /// The latest cause that another alert stood for. It does not fire when that alert ends.
    accounted_for: BTreeMap<AlertKey, (Time, Severity)>,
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
    pub fn restore(&mut self, mut alerts: Vec<Alert>) {
        alerts.retain(|alert| alert.ends_at.is_none());
        // Leads come first, as when they fired.
        alerts.sort_by_key(|alert| !alert.is_lead());
        for alert in alerts {
            let mut key = AlertKey::of_stored(&alert);
            // A kill may have left two firings of one subject. Both must resolve.
            while self.firing.contains_key(&key) {
                key.occurrence = key.occurrence.wrapping_add(1 << u32::BITS);
            }
            self.rules.sources.awaited.restore(&key, &alert);
            self.insert(key, alert.clone(), "", None);
            if let Some(incident) = alert.incident() {
                self.incidents.offer(
                    incident,
                    alert.labels.severity,
                    Links::of_stored(&alert),
                    Time::NEVER,
                );
            }
        }
    }

    /// Says why the history cannot be stored, or that it can again.
    pub fn history_failing(&mut self, fault: Option<String>) {
        self.rules.sensor.history_fault = fault;
    }

    /// Brings the alerts up to the report's time, and gives those that fired or resolved.
    pub fn evaluate(&mut self, report: &Report) -> Vec<Alert> {
        let (config, now) = (Arc::clone(&self.config), report.now);
        let mut causes = self.rules.causes(report, &config);
        // The gravest cause leads its incident, and is kept if `limits.alerts` is reached.
        causes.sort_by_key(|cause| (Reverse(cause.labels.severity), cause.labels.name));
        let (open, closed): (Vec<_>, Vec<_>) =
            causes.into_iter().partition(|cause| cause.standing == Standing::Open);
        (self.turned_away, self.no_milder_than) = (0, None);
        open.iter().for_each(|cause| self.raise(report, cause));
        self.close(&closed, &open);
        // Before the first frame of a file there is no clock.
        if now != Time::default() {
            self.end_lapsed(report);
        }
        self.incidents.prune(now);
        self.accounted_for.retain(|_, (at, _)| *at + config.alerts.hold >= now);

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

    fn raise(&mut self, report: &Report, cause: &Cause<'_>) {
        let (key, severity) = (cause.key(), cause.labels.severity);
        let is_old = |&(at, worst): &(Time, Severity)| cause.at <= at && severity <= worst;
        match self.firing.get(&key) {
            Some(firing) if firing.alert.labels.severity == severity => {
                self.add_cause(report, &key, cause)
            }
            Some(firing) if firing.alert.labels.severity > severity => {
                self.accounted_for.insert(key, (cause.at, severity));
            }
            None if self.accounted_for.get(&key).is_some_and(is_old) => {}
            None if cause.labels.source.is_some() => self.fire_if_room(report, key, cause),
            _ => self.fire(report, key, cause),
        }
    }

    fn add_cause(&mut self, report: &Report, key: &AlertKey, cause: &Cause<'_>) {
        let Some(firing) = self.firing.get_mut(key) else { return };
        let has_changed = firing.update(cause, &self.config);
        self.is_list_stale |= has_changed;
        let is_due = has_changed || cause.at >= firing.linked + LINK_INTERVAL;
        let Some(incident) = firing.alert.incident().filter(|_| is_due) else { return };
        let links = Links::renewed(cause, &self.config.inventory, report.clock);
        firing.linked = cause.at;
        // If a lossy session then stops, that is an incident of its own.
        if firing.kind.is_empty() || links.kind() == firing.kind {
            firing.kind = links.kind().to_owned();
            let until = cause.at + self.config.alerts.hold + LINK_INTERVAL;
            self.incidents.offer(incident, cause.labels.severity, links, until);
        }
    }

    fn fire_if_room(&mut self, report: &Report, key: AlertKey, cause: &Cause<'_>) {
        let severity = cause.labels.severity;
        let alike = self.firing.range(key.occurrences());
        let alike = Vec::from_iter(alike.filter(|(_, it)| it.alert.labels.severity == severity));
        let latest =
            alike.iter().max_by_key(|(_, it)| it.number).filter(|_| alike.len() >= MAX_OCCURRENCES);
        if let Some(latest) = latest.map(|&(key, _)| key.clone()) {
            self.add_cause(report, &latest, cause);
            self.accounted_for.insert(key, (cause.at, severity));
        } else if self.firing.len() < self.config.limits.alerts {
            self.fire(report, key, cause);
        } else {
            self.turned_away += 1;
            if self.displace_milder(report, severity) {
                self.fire(report, key, cause);
            }
        }
    }

    /// Severity is part of an alert's identity, so this replaces a milder alert with the same key.
    fn fire(&mut self, report: &Report, key: AlertKey, cause: &Cause<'_>) {
        let Labels { name, severity, .. } = cause.labels;
        let inventory = cause.inventory_labels(&self.config.inventory);
        let mut alert = Alert {
            labels: Labels { inventory, ..cause.labels.clone() },
            annotations: cause.annotations(&self.config).collect(),
            starts_at: cause.began.unwrap_or(report.clock.wall(cause.at)),
            ends_at: None,
            sessions: BTreeSet::from_iter(cause.sessions.iter().map(|it| it.source))
                .into_iter()
                .collect(),
        };
        let subscribers =
            BTreeSet::from_iter(cause.sessions.iter().flat_map(|it| report.subscribers_of(it)));
        if !subscribers.is_empty() {
            let named = super::deafness::hosts(
                &Vec::from_iter(subscribers),
                &self.config.inventory,
                SUBSCRIBERS_NAMED,
            );
            alert.annotate("subscribers", named);
        }
        // Alertmanager and webhooks tell firing alerts apart by their labels alone.
        if self.labels_in_use.contains(&alert.labels) {
            alert
                .labels
                .inventory
                .insert("occurrence".to_owned(), format!("{:08x}", key.occurrence));
        }
        let links = Links::of(cause, &self.config.inventory, report.clock);
        let milder = self.firing.get_mut(&key);
        let incident = milder.as_ref().and_then(|it| it.alert.incident().map(str::to_owned));
        let found = self.incidents.find(name, severity, &links);
        // An alert that gets worse keeps its incident, unless one of the two has already paged.
        let would_lead = |incident: &String| self.incidents.severity(incident) < Some(severity);
        let incident =
            incident.filter(|own| would_lead(own) && would_lead(&found)).unwrap_or(found);
        let is_lead = would_lead(&incident);
        alert.annotate("incident", &incident);
        alert.annotate("incident_role", if is_lead { "lead" } else { "follower" });
        if let Some(milder) = milder {
            milder.continue_under(Continuation::Worse, alert.page_path());
            self.end(report, &key);
        }
        self.changes.push(alert.clone());
        self.insert(key, alert, links.kind(), Some(cause.at));
        self.incidents.offer(
            &incident,
            severity,
            links,
            cause.at + self.config.alerts.hold + LINK_INTERVAL,
        );
    }

    fn insert(&mut self, key: AlertKey, alert: Alert, kind: &str, last_cause: Option<Time>) {
        self.fired += 1;
        let firing = Firing {
            alert,
            number: self.fired,
            kind: kind.to_owned(),
            linked: last_cause.unwrap_or_default(),
            last_cause,
            is_over: false,
        };
        if let Some(incident) = firing.alert.incident() {
            self.incidents.add(incident, firing.place(), key.clone());
        }
        self.labels_in_use.insert(firing.alert.labels.clone());
        self.firing.insert(key, firing);
    }

    /// Marks the alerts whose cause is covered or false, unless they have an open cause too.
    fn close(&mut self, closed: &[Cause<'_>], open: &[Cause<'_>]) {
        let open = std::cell::LazyCell::new(|| BTreeSet::from_iter(open.iter().map(Cause::key)));
        for cause in closed {
            let (key, mut cover) = (cause.key(), None);
            if let Standing::CoveredBy(other) = &cause.standing {
                self.accounted_for.insert(key.clone(), (cause.at, cause.labels.severity));
                cover = self.firing.get(other).filter(|_| self.firing.contains_key(&key));
            }
            let cover = cover.map(|it| it.alert.page_path());
            let Some(firing) = self.firing.get_mut(&key).filter(|_| !open.contains(&key)) else {
                continue;
            };
            self.is_list_stale |= !std::mem::replace(&mut firing.is_over, true);
            match (&cause.standing, cover) {
                (Standing::Withdrawn(why), _) => firing.alert.annotate("withdrawn", *why),
                (_, Some(path)) => _ = firing.continue_under(Continuation::Covered, path),
                _ => {}
            }
        }
    }

    fn end_lapsed(&mut self, report: &Report) {
        let hold = self.config.alerts.hold;
        let lapsed = self.firing.iter_mut().filter_map(|(key, it)| {
            let has_lapsed =
                it.is_over || *it.last_cause.get_or_insert(report.now) + hold < report.now;
            has_lapsed.then(|| (it.place(), key.clone()))
        });
        // The gravest and latest end first, so an alert links on only to one that goes on firing.
        let mut lapsed = Vec::from_iter(lapsed);
        lapsed.sort_by_key(|&(place, _)| Reverse(place));
        for (place, key) in lapsed {
            if !self.hand_on(place, &key) {
                self.end(report, &key);
            }
        }
    }

    /// Links an alert whose cause is gone to a later one that carries its incident on. Returns
    /// whether it must go on firing: the page for an incident stays open while any alert is critical.
    fn hand_on(&mut self, (severity, number): (Severity, u64), key: &AlertKey) -> bool {
        let incident = self.firing.get(key).and_then(|it| it.alert.incident());
        let worst = incident.and_then(|incident| self.incidents.worst(incident));
        let Some((&(worst, _), other)) = worst.filter(|((_, later), _)| *later > number) else {
            return false;
        };
        let other = self.firing.get(other).map(|it| (it.alert.labels.name, it.alert.page_path()));
        let (Some((name, path)), Some(firing)) = (other, self.firing.get_mut(key)) else {
            return false;
        };
        let holds_page = severity == Severity::Critical && firing.alert.is_lead();
        if worst > severity {
            self.is_list_stale |= firing.continue_under(Continuation::Worse, path);
        } else if holds_page || name == AlertName::SourceMissing {
            self.is_list_stale |= firing.continue_under(Continuation::Covered, path);
        }
        holds_page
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
        let Some(firing) = self.firing.remove(key) else { return };
        if let Some(incident) = firing.alert.incident() {
            self.incidents.remove(incident, firing.place());
        }
        let mut alert = firing.alert;
        self.labels_in_use.remove(&alert.labels);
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
