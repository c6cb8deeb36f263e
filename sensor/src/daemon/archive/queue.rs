//! What waits to be written, and when an alert's evidence is taken.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::report::{Event, Session};
use sensor_core::time::Time;

use crate::daemon::board::Snapshot;

const MAX_EVENTS: usize = 65_536;
const MAX_ALERT_CHANGES: usize = 16_384;
const MAX_SESSIONS: usize = 16_384;
/// Each keeps a whole report alive.
const MAX_SCENES: usize = 8;

/// How long after an alert fired its evidence is taken again, to show what followed.
const RETAKES: [Duration; 3] =
    [Duration::from_secs(5), Duration::from_secs(15), Duration::from_secs(45)];

/// What one transaction writes.
#[derive(Default)]
pub struct Batch {
    pub events: Vec<Event>,
    pub alert_changes: Vec<Alert>,
    pub sessions: Vec<Arc<Session>>,
    pub scenes: Vec<Scene>,
    /// How things stood after all of the above.
    pub latest: Option<Arc<Snapshot>>,
}

/// A snapshot, and the alerts whose evidence is to come from it.
pub struct Scene {
    pub snapshot: Arc<Snapshot>,
    pub alerts: BTreeMap<Labels, Alert>,
}

#[derive(Default)]
pub struct Queue {
    batch: Batch,
    /// When each young alert fired, and how many retakes it has had.
    young: BTreeMap<Labels, (Time, usize)>,
}

impl Queue {
    /// Gives how many records found no room.
    pub fn add(
        &mut self,
        snapshot: &Arc<Snapshot>,
        events: Vec<Event>,
        alert_changes: Vec<Alert>,
        ended: Vec<Arc<Session>>,
    ) -> u64 {
        let alerts = self.due_for_evidence(snapshot, &alert_changes);
        let batch = &mut self.batch;
        let full = batch.scenes.len() >= MAX_SCENES;
        let mut dropped = 0;
        match batch.scenes.last_mut() {
            _ if alerts.is_empty() => {}
            Some(last) if full && last.alerts.len() >= MAX_ALERT_CHANGES => {
                dropped = alerts.len() as u64;
            }
            // Later evidence is better than none.
            Some(last) if full => {
                last.snapshot = snapshot.clone();
                last.alerts.extend(alerts);
            }
            _ => batch.scenes.push(Scene { snapshot: snapshot.clone(), alerts }),
        }
        batch.latest = Some(snapshot.clone());
        dropped
            + append(&mut batch.events, events, MAX_EVENTS)
            + append(&mut batch.alert_changes, alert_changes, MAX_ALERT_CHANGES)
            + append(&mut batch.sessions, ended, MAX_SESSIONS)
    }

    fn due_for_evidence(
        &mut self,
        snapshot: &Snapshot,
        changes: &[Alert],
    ) -> BTreeMap<Labels, Alert> {
        let now = snapshot.report.now;
        let mut due = BTreeMap::new();
        for alert in changes {
            let was_young = match alert.ends_at {
                None => self.young.insert(alert.labels.clone(), (now, 0)),
                Some(_) => self.young.remove(&alert.labels),
            };
            if alert.ends_at.is_none() || was_young.is_some() {
                due.insert(alert.labels.clone(), alert.clone());
            }
        }
        for alert in snapshot.firing() {
            let Some((fired, retakes)) = self.young.get_mut(&alert.labels) else { continue };
            if snapshot.is_last || now.since(*fired) >= RETAKES[*retakes] {
                due.insert(alert.labels.clone(), alert.clone());
                *retakes += 1;
                if *retakes == RETAKES.len() {
                    self.young.remove(&alert.labels);
                }
            }
        }
        due
    }

    pub fn has_records(&self) -> bool {
        let Batch { events, alert_changes, sessions, scenes, .. } = &self.batch;
        events.len() + alert_changes.len() + sessions.len() + scenes.len() > 0
    }

    pub fn is_crowded(&self) -> bool {
        let Batch { events, alert_changes, sessions, scenes, .. } = &self.batch;
        events.len() > MAX_EVENTS / 4
            || alert_changes.len() > MAX_ALERT_CHANGES / 4
            || sessions.len() > MAX_SESSIONS / 4
            || scenes.len() >= MAX_SCENES
    }

    pub fn take(&mut self) -> Batch {
        let next = Batch { latest: self.batch.latest.clone(), ..Batch::default() };
        std::mem::replace(&mut self.batch, next)
    }
}

fn append<T>(queued: &mut Vec<T>, more: Vec<T>, most: usize) -> u64 {
    let room = most.saturating_sub(queued.len());
    let dropped = more.len().saturating_sub(room);
    queued.extend(more.into_iter().take(room));
    dropped as u64
}

#[cfg(test)]
mod tests {
    use sensor_core::report::EventKind;

    use super::*;

    #[test]
    fn what_finds_no_room_is_counted() {
        let event = Event {
            time: Default::default(),
            kind: EventKind::LossBurst,
            source: None,
            receiver: None,
            topic: None,
            message: String::new(),
        };
        let mut queue = Queue::default();
        let mut add =
            |count| queue.add(&Arc::default(), vec![event.clone(); count], vec![], vec![]);
        assert_eq!([add(MAX_EVENTS - 1), add(3), add(5)], [0, 2, 5]);
        assert_eq!(queue.take().events.len(), MAX_EVENTS);
        assert!(!queue.has_records());
    }
}
