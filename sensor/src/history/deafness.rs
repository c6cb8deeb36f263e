//! Writes and reads the map's faults that can leave a subscriber with nothing.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;
use rusqlite::params;
use sensor_core::diagnosis::deafness::{describe, pruned};
use sensor_core::inventory::Inventory;
use sensor_core::report::{FindingCode, MapFault, MapFaultKind, Report, SourceName, WarningCode};
use sensor_core::time::{Span, WallTime};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::decode::decode;
use super::read::document;
use super::{Carrier, HistoryReader, RecordWriter, micros};
use crate::sync::lock;

/// A fault that goes on is stored again when it has lasted this much longer.
const UPDATE_INTERVAL: Duration = Duration::from_secs(10);
const MAX_FAULTS: u32 = 100;
/// The subject of a time in which the map lacked packets or entries.
const INCOMPLETE: &str = "incomplete";

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Deafness {
    pub code: FindingCode,
    pub first_seen: WallTime,
    /// A sensor's history may be up to 10 s behind.
    pub last_seen: WallTime,
    pub summary: String,
    /// A session of the topic whose data the fault may have stopped.
    pub source: Option<SourceName>,
}

impl Deafness {
    /// Whether the report has anything for [`RecordWriter::deafness`].
    pub fn is_in(report: &Report) -> bool {
        !report.map.faults.is_empty() || is_incomplete(report)
    }
}

fn is_incomplete(report: &Report) -> bool {
    report.capture.warnings.iter().any(|it| it.code == WarningCode::MapIncomplete)
}

/// What a question may be about, from when, and the session that has stopped, if any.
fn subjects(fault: &MapFault, report: &Report) -> Vec<(String, WallTime, Option<SourceName>)> {
    let (subject, source) = match &fault.kind {
        MapFaultKind::Unresolved { topic, .. } => (format!("topic {topic}"), None),
        MapFaultKind::NoData { source, topic, .. } => (format!("topic {topic}"), Some(*source)),
        MapFaultKind::Lapsed { group, .. } => (format!("group {group}"), None),
        MapFaultKind::NoQuerier { .. } => ("all".to_owned(), None),
        MapFaultKind::Storm { .. } | MapFaultKind::HeadLoss { .. } => return Vec::new(),
    };
    let first = fault.seen.first;
    let stopped = match source {
        Some(source) => vec![(source, first)],
        None => pruned(fault, report)
            .map(|it| (it.source, it.last_packet.unwrap_or(first).min(first)))
            .collect(),
    };
    let stopped = stopped.into_iter().map(|(it, from)| (format!("source {it}"), from, Some(it)));
    stopped.chain([(subject, first, source)]).collect()
}

impl RecordWriter<'_> {
    pub fn deafness(&self, report: &Report, inventory: &Inventory) -> Result<()> {
        for fault in &report.map.faults {
            let Span { first: first_seen, last: last_seen } = fault.seen;
            let wording = LazyCell::new(|| describe(fault, report, inventory));
            for (subject, first, source) in subjects(fault, report) {
                self.deafness_row(&subject, Span { first, last: last_seen }, || {
                    let (code, summary) = (wording.code, wording.summary.clone());
                    serde_json::to_string(&Deafness {
                        code,
                        first_seen,
                        last_seen,
                        summary,
                        source,
                    })
                })?;
            }
        }
        if is_incomplete(report) {
            let run =
                report.clock.wall_span(Span::between(report.capture.watching_since, report.now));
            self.deafness_row(INCOMPLETE, run, || Ok(String::new()))?;
        }
        Ok(())
    }

    fn deafness_row(
        &self,
        subject: &str,
        span: Span<WallTime>,
        document: impl FnOnce() -> serde_json::Result<String>,
    ) -> Result<()> {
        let (began, ended) = (span.first.micros(), span.last.micros());
        let select = "SELECT 1 FROM deafness WHERE subject = ? AND began = ? AND ended > ?";
        let recently = ended - micros(UPDATE_INTERVAL);
        if self.connection.prepare_cached(select)?.exists(params![subject, began, recently])? {
            return Ok(());
        }
        self.execute(
            "INSERT OR REPLACE INTO deafness (written, began, ended, subject, document)
                VALUES (?, ?, ?, ?, ?)",
            params![self.written, began, ended, subject, document()?],
        )
    }
}

impl HistoryReader {
    /// The faults in `span` that touch the topic, its sessions or their groups. The latest first.
    pub fn deafness(
        &self,
        topic: &str,
        carriers: &[Carrier],
        span: Span<WallTime>,
    ) -> Result<Vec<Deafness>> {
        let mut subjects = vec![format!("topic {topic}")];
        for Carrier { source, .. } in carriers {
            subjects.extend([format!("source {source}"), format!("group {}", source.group.ip())]);
        }
        subjects.extend((!carriers.is_empty()).then(|| "all".to_owned()));
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(
            "SELECT document FROM deafness WHERE subject IN (SELECT value FROM json_each(?))
                AND ended >= ? AND began <= ? ORDER BY began DESC LIMIT ?",
        )?;
        let subjects = serde_json::to_string(&subjects)?;
        let values = params![subjects, span.first.micros(), span.last.micros(), MAX_FAULTS];
        let faults = statement.query_map(values, |row| Ok(document(row, 0).and_then(decode)))?;
        let mut faults: Vec<Deafness> =
            faults.filter_map(Result::transpose).collect::<Result<_, _>>()?;
        // A fault may have a row for the topic and one for its session. The latter says more.
        faults.sort_by_key(|it| (Reverse(it.first_seen), it.summary.clone(), Reverse(it.source)));
        faults.dedup_by(|it, kept| {
            (it.first_seen, &it.summary) == (kept.first_seen, &kept.summary)
                && it.source.is_none_or(|_| it.source == kept.source)
        });
        Ok(faults)
    }

    pub fn map_was_incomplete(&self, span: Span<WallTime>) -> Result<bool> {
        let select = "SELECT 1 FROM deafness WHERE subject = ? AND ended >= ? AND began <= ?";
        let values = params![INCOMPLETE, span.first.micros(), span.last.micros()];
        Ok(lock(&self.0).prepare_cached(select)?.exists(values)?)
    }
}
