//! Writes and reads the map's faults that can leave a subscriber with nothing.

use std::time::Duration;

use anyhow::Result;
use rusqlite::params;
use sensor_core::diagnosis::deafness::{Wording, describe};
use sensor_core::inventory::Inventory;
use sensor_core::report::{FindingCode, MapFaultKind, Report};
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

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Deafness {
    pub code: FindingCode,
    pub first_seen: WallTime,
    /// A sensor's history may be up to 10 s behind.
    pub last_seen: WallTime,
    pub summary: String,
}

fn subjects(fault: &MapFaultKind) -> Vec<String> {
    match fault {
        MapFaultKind::Unresolved { topic, .. } => vec![format!("topic {topic}")],
        MapFaultKind::NoData { source, topic, .. } => {
            vec![format!("topic {topic}"), format!("source {source}")]
        }
        MapFaultKind::Lapsed { group, .. } => vec![format!("group {group}")],
        MapFaultKind::NoQuerier { .. } => vec!["all".to_owned()],
        MapFaultKind::Storm { .. } | MapFaultKind::HeadLoss { .. } => Vec::new(),
    }
}

impl RecordWriter<'_> {
    pub fn deafness(&self, report: &Report, inventory: &Inventory) -> Result<()> {
        let mut stored = self.connection.prepare_cached(
            "SELECT 1 FROM deafness WHERE subject = ? AND began = ? AND ended > ?",
        )?;
        for fault in &report.map.faults {
            let Span { first: first_seen, last: last_seen } = fault.seen;
            let (began, ended) = (first_seen.micros(), last_seen.micros());
            for subject in subjects(&fault.kind) {
                if stored.exists(params![subject, began, ended - micros(UPDATE_INTERVAL)])? {
                    continue;
                }
                let Wording { code, summary, .. } = describe(fault, report, inventory);
                let document = Deafness { code, first_seen, last_seen, summary };
                self.execute(
                    "INSERT OR REPLACE INTO deafness (written, began, ended, subject, document)
                        VALUES (?, ?, ?, ?, ?)",
                    params![self.written, began, ended, subject, serde_json::to_string(&document)?],
                )?;
            }
        }
        Ok(())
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
                AND ended >= ? AND began <= ? GROUP BY document ORDER BY began DESC LIMIT ?",
        )?;
        let subjects = serde_json::to_string(&subjects)?;
        let values = params![subjects, span.first.micros(), span.last.micros(), MAX_FAULTS];
        let faults = statement.query_map(values, |row| Ok(document(row, 0).and_then(decode)))?;
        Ok(faults.filter_map(Result::transpose).collect::<Result<_, _>>()?)
    }
}
