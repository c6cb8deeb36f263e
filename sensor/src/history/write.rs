//! Writing records, within one transaction.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::{Connection, params};
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::past::Records;
use sensor_core::report::{Event, EventKind, Report, Session, SourceName, TopicName};
use sensor_core::time::WallTime;
use serde_json::to_string as json;

use super::compressed::compress;
use super::evidence::{self, AlertEvidence};
use crate::json_name::json_name;

pub struct RecordWriter<'a> {
    pub(super) connection: &'a Connection,
    pub(super) written: i64,
    pub(super) run: i64,
}

impl RecordWriter<'_> {
    pub fn event(&self, event: &Event) -> Result<()> {
        self.execute(
            "INSERT INTO events (written, began, ended, kind, source, receivers, topics, document)
                VALUES (?1, ?2, ?2, ?3, ?4, ?5, ?6, ?7)",
            params![
                self.written,
                event.time.micros(),
                json_name(event.kind),
                event.source.map(|source| source.to_string()),
                receiver_keys(event.receiver.clone())?,
                topic_keys(event.topic.clone())?,
                json(event)?,
            ],
        )?;
        match (event.kind, event.source, &event.topic) {
            (EventKind::NewTopic, Some(source), Some(topic)) => self.topic_name(source, topic),
            _ => Ok(()),
        }
    }

    pub fn past(&self, records: &Records) -> Result<()> {
        records.stalls.iter().try_for_each(|stall| self.stall(stall))?;
        records.topic_starts.iter().try_for_each(|start| self.topic_start(start))?;
        records.coverage.iter().try_for_each(|coverage| self.coverage(coverage))?;
        for record in &records.map {
            let values = params![self.written, record.key(), json(record)?];
            self.execute(
                "INSERT OR REPLACE INTO map (written, name, document) VALUES (?, ?, ?)",
                values,
            )?;
        }
        records.minutes.iter().try_for_each(|minutes| self.minutes(minutes))
    }

    /// Stores the summary of an ended session. If the session came back and ended again, the new
    /// summary replaces the old one.
    pub fn session(&self, session: &Session) -> Result<()> {
        let last_heard = session.last_packet.unwrap_or(session.first_packet);
        self.execute(
            "INSERT INTO sessions (written, began, ended, kind, source, receivers, topics, document)
                VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                ON CONFLICT (source, began) DO UPDATE
                SET written = ?1, ended = ?3, kind = ?4, receivers = ?6, topics = ?7, document = ?8",
            params![
                self.written,
                session.first_packet.micros(),
                session.exit.map_or(last_heard, |exit| exit.before).micros(),
                session.state.name(),
                session.source.to_string(),
                receiver_keys(receivers_of(session))?,
                topic_keys(topics_of(session))?,
                json(&evidence::abridged(session, None))?,
            ],
        )
    }

    /// Adds an alert, or brings it up to date.
    pub fn alert(&self, alert: &Alert) -> Result<()> {
        let labels = alert.labels.to_map();
        self.execute(
            "INSERT INTO alerts
                (written, began, ended, labels, kind, source, receivers, topics, document)
                VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, '[]', ?8)
                ON CONFLICT (labels, began) DO UPDATE SET written = ?1, ended = ?3, document = ?8",
            params![
                self.written,
                alert.starts_at.micros(),
                alert.ends_at.map(WallTime::micros),
                json(&labels)?,
                alert.labels.name.name(),
                source_keys(alert, []),
                receiver_keys(labels.get("receiver").cloned())?,
                json(alert)?,
            ],
        )
    }

    /// Stores evidence from `report` for alerts that are already in the history. A search by any
    /// name, receiver or topic of an alert's sessions then finds it.
    pub fn evidence<'a>(
        &self,
        report: &Report,
        alerts: impl Iterator<Item = &'a Alert>,
    ) -> Result<()> {
        for alert in alerts {
            let sessions = evidence::sessions_of(report, alert);
            let of_receivers = sessions
                .iter()
                .flat_map(|it| &it.receivers)
                .filter(|it| alert.labels.receiver.is_none_or(|host| host == *it.address.ip()));
            let of_receivers = Vec::from_iter(of_receivers);
            let names = sessions.iter().map(|it| &it.inventory);
            let names =
                names.chain(of_receivers.iter().map(|it| &it.inventory)).flat_map(|it| it.words());
            let host = alert.labels.receiver.map(|host| host.to_string());
            let receivers = of_receivers.iter().map(|it| it.address.to_string());
            let (labels, began) = (json(&alert.labels.to_map())?, alert.starts_at.micros());
            // Update the alert's text too, but only while it fires, so that an ended alert stays
            // ended.
            self.execute(
                "UPDATE alerts SET receivers = ?3, topics = ?4, source = ?6,
                    document = iif(ended IS NULL, ?5, document) WHERE labels = ?1 AND began = ?2",
                params![
                    labels,
                    began,
                    receiver_keys(receivers.chain(host.clone()))?,
                    topic_keys(sessions.iter().flat_map(|session| topics_of(session)))?,
                    json(&Alert { ends_at: None, ..alert.clone() })?,
                    source_keys(alert, names),
                ],
            )?;
            let evidence = compress(&AlertEvidence::new(report, alert, &sessions))?;
            self.execute(
                "INSERT OR REPLACE INTO evidence (alert, written, document, compressed)
                    SELECT id, ?3, '', ?4 FROM alerts WHERE labels = ?1 AND began = ?2",
                params![labels, began, self.written, evidence],
            )?;
        }
        Ok(())
    }

    /// Brings the history in line with the latest snapshot, since a full queue or a failed database
    /// may have lost records. Also renews the topic names of current sessions, so that they are not
    /// deleted as old.
    pub fn reconcile<'a>(
        &self,
        report: &Report,
        firing: impl Iterator<Item = &'a Alert>,
    ) -> Result<()> {
        let key = |alert: &Alert| (alert.labels.to_map(), alert.starts_at.micros());
        let mut present = BTreeSet::new();
        for alert in firing {
            present.insert(key(alert));
            self.alert(alert)?;
        }
        for alert in super::read::firing(self.connection)? {
            if !present.contains(&key(&alert)) {
                let ends_at = Some(report.clock.wall(report.now).max(alert.starts_at));
                self.alert(&Alert { ends_at, ..alert })?;
            }
        }
        for session in &report.sessions {
            topics_of(session).try_for_each(|topic| self.topic_name(session.source, &topic))?;
            self.execute(
                "UPDATE topic_names SET written = ?1 WHERE source = ?2 AND written < ?1",
                params![self.written, session.source.to_string()],
            )?;
        }
        Ok(())
    }

    pub(super) fn topic_name(&self, source: SourceName, topic: &TopicName) -> Result<()> {
        let Some(name) = &topic.name else { return Ok(()) };
        self.execute(
            "INSERT OR REPLACE INTO topic_names (written, source, topic_index, name) VALUES (?, ?, ?, ?)",
            params![self.written, source.to_string(), topic.index, name],
        )
    }

    pub(super) fn execute(&self, statement: &str, values: &[&dyn rusqlite::ToSql]) -> Result<()> {
        self.connection.prepare_cached(statement)?.execute(values)?;
        Ok(())
    }
}

fn receivers_of(session: &Session) -> impl Iterator<Item = String> {
    session.receivers.iter().map(|receiver| receiver.address.to_string())
}

fn topics_of(session: &Session) -> impl Iterator<Item = TopicName> {
    session.topics.iter().map(|topic| topic.id.clone())
}

/// A search by source finds an alert by any part of these lines.
fn source_keys(alert: &Alert, names: impl IntoIterator<Item = String>) -> String {
    let annotations = ["session", "names", "incident"].map(|name| alert.annotations.get(name));
    let texts = annotations.into_iter().flatten().chain(&alert.labels.entry).cloned();
    let labels = alert.labels.inventory.iter().map(|(name, value)| format!("{name}={value}"));
    let sessions = alert.sessions.iter().map(SourceName::to_string);
    let keys = BTreeSet::from_iter(texts.chain(labels).chain(names).chain(sessions));
    Vec::from_iter(keys).join("\n")
}

/// A search finds a receiver by its address and port, or by its address alone.
fn receiver_keys(receivers: impl IntoIterator<Item = String>) -> Result<String> {
    let mut keys = BTreeSet::new();
    for receiver in receivers {
        keys.extend(receiver.split_once(':').map(|(host, _)| host.to_owned()));
        keys.insert(receiver);
    }
    Ok(json(&keys)?)
}

/// A search finds a topic by its name or by its index.
fn topic_keys(topics: impl IntoIterator<Item = TopicName>) -> Result<String> {
    let keys = topics.into_iter().flat_map(|topic| [topic.to_string(), topic.index.to_string()]);
    Ok(json(&keys.collect::<BTreeSet<_>>())?)
}
