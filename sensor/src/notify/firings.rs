//! The alerts that fire, and the resolved ones that the history has not stored yet. A firing is
//! identified by its labels and its start.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::time::WallTime;

use super::store::{StoredEntry, StoredQueue};

/// The most resolved alerts that wait here while the history fails.
const MAX_RESOLVED: usize = 10_000;

#[derive(Default)]
pub struct Firings {
    firing: HashMap<Labels, (u64, Arc<Alert>)>,
    /// Each alert by its number, with the snapshot in which it resolved.
    resolved: BTreeMap<u64, (u64, Arc<Alert>)>,
    next_number: u64,
    /// The snapshot of the last update. Zero before the first snapshot.
    pub snapshot: u64,
}

/// What one update changed.
#[derive(Default)]
pub struct Changes {
    /// In the order in which they happened.
    pub alerts: Vec<Arc<Alert>>,
    /// False if only annotations changed.
    pub any_fired_or_resolved: bool,
}

impl Firings {
    pub fn restore(stored: StoredQueue) -> Firings {
        let mut firings = Firings::default();
        for (number, StoredEntry { alert, .. }) in stored {
            firings.next_number = number + 1;
            firings.insert(number, alert);
        }
        firings
    }

    pub fn stored(&self) -> StoredQueue {
        let resolved = self.resolved.iter().map(|(number, (_, alert))| (number, alert));
        let all = self.firing.values().map(|(number, alert)| (number, alert)).chain(resolved);
        let entry = |alert| StoredEntry { alert, firing_sent: false, is_incident: false };
        all.map(|(number, alert)| (*number, entry(alert.clone()))).collect()
    }

    /// `changes` have fired or resolved, in this order. `listed` includes all that fire now. An
    /// alert that has left that list without a change ends at `now`.
    pub fn update(
        &mut self,
        snapshot: u64,
        changes: &[Alert],
        listed: &[Alert],
        now: WallTime,
    ) -> Changes {
        self.snapshot = snapshot;
        let mut changed = Changes::default();
        changes.iter().for_each(|alert| self.apply(alert, now, &mut changed));
        let listed = listed.iter().filter(|alert| alert.ends_at.is_none());
        let (known, new): (Vec<_>, Vec<_>) = listed.partition(|alert| self.is_firing(alert));
        // A target cannot tell two firing alerts with the same labels apart, so the known one stays.
        let mut listed = HashSet::default();
        for alert in known.into_iter().chain(new).filter(|alert| listed.insert(&alert.labels)) {
            self.apply(alert, now, &mut changed);
        }
        let gone = self.firing.values().filter(|(_, alert)| !listed.contains(&alert.labels));
        for alert in Vec::from_iter(gone.map(|(_, alert)| ended(alert, now))) {
            self.apply(&alert, now, &mut changed);
        }
        while self.resolved.len() > MAX_RESOLVED {
            self.resolved.pop_first();
        }
        changed
    }

    fn apply(&mut self, alert: &Alert, now: WallTime, changed: &mut Changes) {
        let is_firing = alert.ends_at.is_none();
        let number = match self.firing.get(&alert.labels).cloned() {
            Some((_, old)) if old.starts_at != alert.starts_at && is_firing => {
                self.apply(&ended(&old, now), now, changed);
                None
            }
            Some((_, old)) if old.starts_at != alert.starts_at => None,
            Some((_, old)) if is_firing && old.annotations == alert.annotations => return,
            Some(_) => self.firing.remove(&alert.labels).map(|(number, _)| number),
            None => None,
        };
        changed.any_fired_or_resolved |= number.is_none() || !is_firing;
        let number = number.unwrap_or(self.next_number);
        self.next_number = self.next_number.max(number + 1);
        let alert = Arc::new(alert.clone());
        changed.alerts.push(alert.clone());
        self.insert(number, alert);
    }

    fn insert(&mut self, number: u64, alert: Arc<Alert>) {
        match alert.ends_at {
            None => self.firing.insert(alert.labels.clone(), (number, alert)),
            Some(_) => self.resolved.insert(number, (self.snapshot, alert)),
        };
    }

    /// Forgets the alerts that had resolved by this snapshot. Returns whether there were any.
    pub fn forget_resolved(&mut self, snapshot: u64) -> bool {
        self.resolved.extract_if(.., |_, (resolved_in, _)| *resolved_in <= snapshot).count() > 0
    }

    /// The firing alerts, the oldest first.
    pub fn firing(&self) -> Vec<Arc<Alert>> {
        let by_number: BTreeMap<_, _> = self.firing.values().cloned().collect();
        by_number.into_values().collect()
    }

    pub fn is_firing(&self, alert: &Alert) -> bool {
        self.firing.get(&alert.labels).is_some_and(|(_, it)| it.starts_at == alert.starts_at)
    }

    /// The keys of the incidents that have a firing alert.
    pub fn open_incidents(&self) -> HashSet<&str> {
        self.firing.values().filter_map(|(_, alert)| alert.incident()).collect()
    }
}

/// A copy that has ended. It never ends before it starts, even if the clock has stepped back.
pub fn ended(alert: &Alert, at: WallTime) -> Alert {
    Alert { ends_at: Some(at.max(alert.starts_at)), ..alert.clone() }
}
