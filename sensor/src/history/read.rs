//! Reads records from the history.

use anyhow::{Context, Result};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, named_params};
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Session, SourceName};
use sensor_core::time::WallTime;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::SharedConnection;
use super::compressed::decompress;
use super::decode::{StoredEvidence, decode, decode_evidence};
use crate::sync::lock;

/// A page ends early once its documents are this large together.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// The most topic names that a daemon restores when it starts.
const MAX_TOPIC_NAMES: u32 = 262_144;

/// Each variant has the name of its SQL table, in which case does not matter.
#[derive(Clone, Copy, Debug)]
pub enum Table {
    Events,
    Alerts,
    Sessions,
}

/// Records are ordered by id, which is the order in which they were written.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Newest,
    Oldest,
}

#[derive(Default)]
pub struct RecordFilter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// A record must have one of these kinds. An empty list allows all kinds.
    pub kinds: Vec<String>,
    /// Any part of the source string.
    pub source: Option<String>,
    /// A host, or a host and port.
    pub receiver: Option<String>,
    /// A name or an index.
    pub topic: Option<String>,
    pub order: Order,
    /// Start after the record with this id.
    pub cursor: Option<i64>,
    pub limit: usize,
}

impl RecordFilter {
    /// For the records of a span with these ends.
    pub fn during(ends: [Option<WallTime>; 2]) -> RecordFilter {
        let [since, until] = ends.map(|it| it.map(WallTime::timestamp));
        RecordFilter { since, until, ..RecordFilter::default() }
    }
}

/// A record as it was stored, which may have been by a release with other fields.
pub struct StoredRecord {
    pub id: i64,
    pub document: Value,
}

pub struct RecordPage {
    pub records: Vec<StoredRecord>,
    pub next_cursor: Option<i64>,
    /// How many damaged records the page leaves out.
    pub unreadable: u64,
}

impl RecordPage {
    /// Each record with its id. Leaves out those of a kind that this release does not know.
    pub fn decoded<T: DeserializeOwned>(self) -> impl Iterator<Item = (i64, T)> {
        self.records.into_iter().filter_map(|it| Some((it.id, decode(it.document)?)))
    }
}

#[derive(Clone)]
pub struct HistoryReader(pub(super) SharedConnection);

impl HistoryReader {
    pub fn page(&self, table: Table, filter: &RecordFilter) -> Result<RecordPage> {
        let (beyond, direction, start) = match filter.order {
            Order::Newest => ("<", "DESC", i64::MAX),
            Order::Oldest => (">", "ASC", 0),
        };
        let start = filter.cursor.unwrap_or(start);
        let connection = lock(&self.0);
        // The cheap `instr` test rules out nearly all rows before `json_each` has to parse them.
        let mut statement = connection.prepare_cached(&format!(
            "SELECT id, document FROM {table:?} WHERE id {beyond} :start
                AND (:since IS NULL OR ended IS NULL OR ended >= :since)
                AND (:until IS NULL OR began < :until)
                AND (:kinds = '[]' OR kind IN (SELECT value FROM json_each(:kinds)))
                AND (:source IS NULL OR instr(lower(source), lower(:source)))
                AND (:receiver IS NULL OR instr(receivers, json_quote(:receiver)))
                AND (:topic IS NULL OR instr(topics, :quoted_topic)
                    AND :topic IN (SELECT value FROM json_each(iif(json_valid(topics), topics, '[]'))))
                ORDER BY id {direction}"
        ))?;
        let mut rows = statement.query(named_params! {
            ":start": start,
            ":since": filter.since.map(Timestamp::as_microsecond),
            ":until": filter.until.map(Timestamp::as_microsecond),
            ":kinds": serde_json::to_string(&filter.kinds)?,
            ":source": filter.source,
            ":receiver": filter.receiver,
            ":topic": filter.topic,
            ":quoted_topic": serde_json::to_string(&filter.topic)?,
        })?;
        let (mut records, mut bytes, mut unreadable) = (Vec::<StoredRecord>::new(), 0, 0);
        while let Some(row) = rows.next()? {
            if records.len() >= filter.limit || bytes >= MAX_PAGE_BYTES {
                let next_cursor = records.last().map(|record| record.id);
                return Ok(RecordPage { records, next_cursor, unreadable });
            }
            match document(row, 1) {
                Some(document) => {
                    bytes += row.get_ref(1)?.as_bytes()?.len();
                    records.push(StoredRecord { id: row.get(0)?, document });
                }
                None => unreadable += 1,
            }
        }
        Ok(RecordPage { records, next_cursor: None, unreadable })
    }

    /// The latest summary of the session with this source string.
    pub fn session(&self, source: &str) -> Result<Option<Session>> {
        let select = "SELECT document FROM sessions WHERE source = ? ORDER BY id DESC";
        let found = lock(&self.0).query_row(select, [source], |row| Ok(document(row, 0)));
        Ok(found.optional()?.flatten().and_then(decode))
    }

    /// The id of the latest alert with this fingerprint, and with this start if one is given.
    pub fn alert_id(&self, fingerprint: &str, start: Option<WallTime>) -> Result<Option<i64>> {
        let select = "SELECT id FROM alerts WHERE (?2 IS NULL OR began = ?2)
            AND iif(json_valid(document), document ->> 'fingerprint', NULL) = ?1 ORDER BY id DESC";
        let values = (fingerprint, start.map(|it| it.timestamp().as_microsecond()));
        Ok(lock(&self.0).query_row(select, values, |row| row.get(0)).optional()?)
    }

    pub fn alert(&self, id: i64) -> Result<Option<(Alert, Option<StoredEvidence>)>> {
        let Some((alert, evidence)) = self.alert_json(id)? else { return Ok(None) };
        Ok(decode(alert.document).map(|alert| (alert, evidence.and_then(decode_evidence))))
    }

    /// The alert and its [`super::AlertEvidence`], exactly as they were stored.
    pub fn alert_json(&self, id: i64) -> Result<Option<(StoredRecord, Option<Value>)>> {
        let select = "SELECT alerts.document, evidence.document, compressed
            FROM alerts LEFT JOIN evidence ON alert = id WHERE id = ?";
        let documents =
            |row: &Row| Ok((document(row, 0), decompress(row, 2).or_else(|| document(row, 1))));
        let found = lock(&self.0).query_row(select, [id], documents).optional()?;
        let Some((alert, evidence)) = found else { return Ok(None) };
        let document = alert.with_context(|| format!("the record of alert {id} is damaged"))?;
        Ok(Some((StoredRecord { id, document }, evidence)))
    }
}

/// The JSON object in a column. None if the column is null or damaged.
pub(super) fn document(row: &Row, column: usize) -> Option<Value> {
    let text = row.get_ref(column).ok()?.as_bytes().ok()?;
    serde_json::from_slice(text).ok().filter(Value::is_object)
}

/// None if the record is damaged, or this release does not know the alert's name.
fn alert_in(row: &Row) -> rusqlite::Result<Option<Alert>> {
    Ok(document(row, 0).and_then(|document| serde_json::from_value(document).ok()))
}

/// The alerts that have not ended, in the order in which they were stored.
pub fn firing(connection: &Connection) -> Result<Vec<Alert>> {
    let mut statement =
        connection.prepare("SELECT document FROM alerts WHERE ended IS NULL ORDER BY id")?;
    let alerts = statement.query_map([], alert_in)?.filter_map(Result::transpose);
    Ok(alerts.collect::<Result<_, _>>()?)
}

/// The stored alert with the same labels and start.
pub fn same_firing(connection: &Connection, alert: &Alert) -> Result<Option<Alert>> {
    let mut statement =
        connection.prepare_cached("SELECT document FROM alerts WHERE labels = ? AND began = ?")?;
    let labels = serde_json::to_string(&alert.labels.to_map())?;
    let began = alert.starts_at.timestamp().as_microsecond();
    Ok(statement.query_row((labels, began), alert_in).optional()?.flatten())
}

pub fn topic_names(connection: &Connection) -> Result<Vec<(SourceName, u32, String)>> {
    let mut statement = connection.prepare(
        "SELECT source, topic_index, name FROM topic_names ORDER BY written DESC LIMIT ?",
    )?;
    let rows: Vec<Option<(String, u32, String)>> = statement
        .query_map([MAX_TOPIC_NAMES], |row| Ok(row.try_into().ok()))?
        .collect::<Result<_, _>>()?;
    let names = rows.into_iter().flatten().rev();
    Ok(names
        .filter_map(|(source, index, name)| Some((source.parse().ok()?, index, name)))
        .collect())
}
