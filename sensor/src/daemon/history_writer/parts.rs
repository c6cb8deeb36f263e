//! Splits a batch for a disk that is nearly full. A transaction needs twice its size in free space,
//! so a large batch might never fit.

use std::collections::VecDeque;

use sensor_core::past::Records;

use super::queue::{EvidenceJob, NewRecords, WriteBatch};

const RECORDS_PER_PART: usize = 32;

/// The alerts come first. Only the last part has the snapshot. Splitting a part gives that part.
pub fn split(batch: WriteBatch) -> VecDeque<WriteBatch> {
    let WriteBatch {
        records: NewRecords { events, alert_changes, sessions, past },
        evidence_jobs,
        latest,
    } = batch;
    let none = NewRecords::default;
    let alert_changes = alert_changes.chunks(RECORDS_PER_PART);
    let records = (alert_changes.map(|it| NewRecords { alert_changes: it.to_vec(), ..none() }))
        .chain(
            events.chunks(RECORDS_PER_PART).map(|it| NewRecords { events: it.to_vec(), ..none() }),
        )
        .chain(
            sessions
                .chunks(RECORDS_PER_PART)
                .map(|it| NewRecords { sessions: it.to_vec(), ..none() }),
        )
        .chain(split_past(past).map(|past| NewRecords { past, ..none() }));
    let mut parts =
        VecDeque::from_iter(records.map(|records| WriteBatch { records, ..Default::default() }));
    for EvidenceJob { snapshot, alerts } in evidence_jobs {
        parts.extend(alerts.into_iter().map(|alert| {
            let job = EvidenceJob { snapshot: snapshot.clone(), alerts: [alert].into() };
            WriteBatch { evidence_jobs: vec![job], ..Default::default() }
        }));
    }
    parts.extend(latest.is_some().then(|| WriteBatch { latest, ..Default::default() }));
    parts
}

fn split_past(
    Records { stalls, topic_starts, coverage, minutes, map }: Records,
) -> impl Iterator<Item = Records> {
    let none = Records::default;
    let parts = (coverage
        .chunks(RECORDS_PER_PART)
        .map(|it| Records { coverage: it.to_vec(), ..none() }))
    .chain(stalls.chunks(RECORDS_PER_PART).map(|it| Records { stalls: it.to_vec(), ..none() }))
    .chain(
        topic_starts
            .chunks(RECORDS_PER_PART)
            .map(|it| Records { topic_starts: it.to_vec(), ..none() }),
    )
    .chain(map.chunks(RECORDS_PER_PART).map(|it| Records { map: it.to_vec(), ..none() }))
    .chain(minutes.into_iter().map(|it| Records { minutes: vec![it], ..none() }));
    Vec::from_iter(parts).into_iter()
}
