//! The records that wait to be written. This module also decides when to store an alert's evidence.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::past::{Coverage, Records, View};
use sensor_core::report::{Event, Session};
use sensor_core::time::{Time, WallTime};

use crate::daemon::published::Snapshot;

const MAX_EVENTS: usize = 65_536;
const MAX_ALERT_CHANGES: usize = 16_384;
const MAX_SESSIONS: usize = 16_384;
/// Stalls, and rows of minutes. One snapshot's records are taken whole, or not at all.
const MAX_PAST: usize = 262_144;
/// The limit is low because each job keeps a whole report in memory.
const MAX_EVIDENCE_JOBS: usize = 8;

/// An alert's evidence is stored again at these times after it fired, to show what followed.
const EVIDENCE_UPDATES: [Duration; 3] =
    [Duration::from_secs(5), Duration::from_secs(15), Duration::from_secs(45)];
/// After those, it is stored again when the alert has got worse, but no more often than this.
const WORSE_EVIDENCE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct NewRecords {
    pub events: Vec<Event>,
    pub alert_changes: Vec<Alert>,
    /// The sessions that have ended.
    pub sessions: Vec<Arc<Session>>,
    pub past: Records,
}

/// What one transaction writes.
#[derive(Default)]
pub struct WriteBatch {
    pub records: NewRecords,
    pub evidence_jobs: Vec<EvidenceJob>,
    /// The newest snapshot, which was taken after all the records above.
    pub latest: Option<Arc<Snapshot>>,
}

/// A snapshot, and the alerts whose evidence is to come from it.
pub struct EvidenceJob {
    pub snapshot: Arc<Snapshot>,
    pub alerts: BTreeMap<FiringId, Alert>,
}

/// An alert's text, which changes only for the worse, and how many sessions it is about.
type Size = (BTreeMap<String, String>, usize);

type FiringId = (Labels, WallTime);

#[derive(Default)]
pub struct WriteQueue {
    batch: WriteBatch,
    firing: BTreeMap<Labels, LastEvidence>,
}

/// When a firing alert's evidence was stored, and how bad the alert was then.
struct LastEvidence {
    fired: Time,
    stored: Time,
    updates: usize,
    size: Size,
}

impl LastEvidence {
    fn size_of(alert: &Alert) -> Size {
        (alert.annotations.clone(), alert.sessions.len())
    }

    /// `is_final` says that there will be no later chance.
    fn is_due(&self, alert: &Alert, now: Time, is_final: bool) -> bool {
        match EVIDENCE_UPDATES.get(self.updates) {
            Some(&after) => is_final || now >= self.fired + after,
            None => {
                (is_final || now >= self.stored + WORSE_EVIDENCE_INTERVAL)
                    && Self::size_of(alert) != self.size
            }
        }
    }
}

impl WriteQueue {
    /// Returns how many records were dropped because the queue was full.
    pub fn add(&mut self, snapshot: &Arc<Snapshot>, new: NewRecords) -> u64 {
        let alerts = self.due_for_evidence(snapshot, &new.alert_changes);
        let batch = &mut self.batch;
        let full = batch.evidence_jobs.len() >= MAX_EVIDENCE_JOBS;
        let mut dropped = 0;
        match batch.evidence_jobs.last_mut() {
            _ if alerts.is_empty() => {}
            Some(last) if full && last.alerts.len() >= MAX_ALERT_CHANGES => {
                dropped = alerts.len() as u64;
            }
            // There is no room for a new job. So the last job takes these alerts too, with the
            // newer snapshot.
            Some(last) if full => {
                last.snapshot = snapshot.clone();
                last.alerts.extend(alerts);
            }
            _ => batch.evidence_jobs.push(EvidenceJob { snapshot: snapshot.clone(), alerts }),
        }
        batch.latest = Some(snapshot.clone());
        dropped
            + append_past(&mut batch.records.past, new.past)
            + append(&mut batch.records.events, new.events, MAX_EVENTS)
            + append(&mut batch.records.alert_changes, new.alert_changes, MAX_ALERT_CHANGES)
            + append(&mut batch.records.sessions, new.sessions, MAX_SESSIONS)
    }

    fn due_for_evidence(
        &mut self,
        snapshot: &Snapshot,
        changes: &[Alert],
    ) -> BTreeMap<FiringId, Alert> {
        let now = snapshot.report.now;
        let mut due = Vec::new();
        for alert in changes {
            if alert.ends_at.is_none() {
                let size = LastEvidence::size_of(alert);
                self.firing.insert(
                    alert.labels.clone(),
                    LastEvidence { fired: now, stored: now, updates: 0, size },
                );
                due.push(alert);
            } else if self
                .firing
                .remove(&alert.labels)
                .is_some_and(|it| it.is_due(alert, now, true))
            {
                due.push(alert);
            }
        }
        for alert in snapshot.firing() {
            let last = self.firing.get_mut(&alert.labels);
            if let Some(last) = last.filter(|it| it.is_due(alert, now, snapshot.is_last)) {
                (last.stored, last.size) = (now, LastEvidence::size_of(alert));
                last.updates += 1;
                due.push(alert);
            }
        }
        due.into_iter()
            .map(|alert| ((alert.labels.clone(), alert.starts_at), alert.clone()))
            .collect()
    }

    pub fn has_records(&self) -> bool {
        let NewRecords { events, alert_changes, sessions, past } = &self.batch.records;
        events.len()
            + alert_changes.len()
            + sessions.len()
            + past.len()
            + self.batch.evidence_jobs.len()
            > 0
    }

    pub fn is_filling_up(&self) -> bool {
        let NewRecords { events, alert_changes, sessions, past } = &self.batch.records;
        events.len() > MAX_EVENTS / 4
            || rows(past) > MAX_PAST / 4
            || alert_changes.len() > MAX_ALERT_CHANGES / 4
            || sessions.len() > MAX_SESSIONS / 4
            || self.batch.evidence_jobs.len() >= MAX_EVIDENCE_JOBS
    }

    pub fn take(&mut self) -> WriteBatch {
        let next = WriteBatch { latest: self.batch.latest.clone(), ..WriteBatch::default() };
        std::mem::replace(&mut self.batch, next)
    }
}

fn append<T>(queued: &mut Vec<T>, more: Vec<T>, max: usize) -> u64 {
    let room = max.saturating_sub(queued.len());
    let dropped = more.len().saturating_sub(room);
    queued.extend(more.into_iter().take(room));
    dropped as u64
}

fn rows(past: &Records) -> usize {
    past.len() + past.minutes.iter().map(|it| it.sources.len() + it.hosts.len()).sum::<usize>()
}

/// A minute that is dropped shows as a time that was not counted. Stalls leave a span that says so.
fn append_past(queued: &mut Records, more: Records) -> u64 {
    if rows(queued) < MAX_PAST {
        queued.append(more);
        return 0;
    }
    for stall in &more.stalls {
        let (start, end) = (stall.start, stall.end());
        match queued.coverage.last_mut().filter(|it| it.view == View::TooManyStalls) {
            Some(span) => (span.start, span.end) = (span.start.min(start), span.end.max(end)),
            None => queued.coverage.push(Coverage { view: View::TooManyStalls, start, end }),
        }
    }
    more.len() as u64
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
        let mut queue = WriteQueue::default();
        let records =
            |count| NewRecords { events: vec![event.clone(); count], ..Default::default() };
        let mut add = |count| queue.add(&Arc::default(), records(count));
        assert_eq!([add(MAX_EVENTS - 1), add(3), add(5)], [0, 2, 5]);
        assert_eq!(queue.take().records.events.len(), MAX_EVENTS);
        assert!(!queue.has_records());
    }
}
