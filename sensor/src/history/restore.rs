//! What a daemon takes up when it starts. A kill or a full disk may have left the history behind
//! the notifier's queues, or the queues behind the history. So the two are compared.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;
use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::past::MapRecord;
use sensor_core::report::SourceName;

use super::{file, read};

const MAX_MAP_RECORDS: u32 = 2_000_000;

#[derive(Default)]
pub struct RestoredState {
    /// The oldest first.
    pub firing: Vec<Alert>,
    /// Alerts that fire in the queues, but have ended in the history.
    pub resolved: Vec<Alert>,
    /// Alerts whose firing or end the history lacks.
    pub unstored: Vec<Alert>,
    /// The session, index and name of each topic, the oldest first.
    pub topics: Vec<(SourceName, u32, String)>,
    /// The latest first, so that those are kept if the limits have been lowered.
    pub map: Vec<MapRecord>,
}

impl RestoredState {
    /// `queued` are the alerts from the notifier's queues, the oldest first.
    pub(super) fn read(connection: &Connection, queued: &[Alert]) -> Result<RestoredState> {
        let stored = queued.iter().map(|alert| read::same_firing(connection, alert));
        let stored: Vec<_> = stored.collect::<Result<_>>()?;
        let merged = Self::merge(read::firing(connection)?, queued.iter().zip(stored));
        Ok(RestoredState {
            topics: read::topic_names(connection)?,
            map: read_map(connection)?,
            ..merged
        })
    }

    pub fn without_history(queued: &[Alert]) -> RestoredState {
        Self::merge(Vec::new(), queued.iter().map(|alert| (alert, None)))
    }

    /// Each of `queued` comes with the history's record of the same firing.
    fn merge<'a>(
        stored_firing: Vec<Alert>,
        queued: impl Iterator<Item = (&'a Alert, Option<Alert>)>,
    ) -> RestoredState {
        let mut restored = RestoredState::default();
        let mut firing = BTreeMap::<Labels, Alert>::new();
        stored_firing.into_iter().for_each(|alert| restored.add_firing(&mut firing, alert));
        for (alert, stored) in queued {
            match (alert.ends_at, stored) {
                (None, Some(stored)) if stored.ends_at.is_some() => restored.resolved.push(stored),
                (None, Some(stored)) => restored.add_firing(&mut firing, stored),
                (None, None) => {
                    restored.add_firing(&mut firing, alert.clone());
                    restored.unstored.push(alert.clone());
                }
                (Some(_), Some(stored)) if stored.ends_at.is_some() => {}
                (Some(_), _) => {
                    if firing.get(&alert.labels).is_some_and(|it| it.starts_at == alert.starts_at) {
                        firing.remove(&alert.labels);
                    }
                    restored.unstored.push(alert.clone());
                }
            }
        }
        restored.firing.extend(firing.into_values());
        restored.firing.sort_by_key(|alert| alert.starts_at);
        restored
    }

    /// An earlier firing with the same labels must have ended when this one began.
    fn add_firing(&mut self, firing: &mut BTreeMap<Labels, Alert>, alert: Alert) {
        let start = alert.starts_at;
        let earlier = firing.insert(alert.labels.clone(), alert);
        if let Some(earlier) = earlier.filter(|it| it.starts_at != start) {
            self.unstored.push(Alert { ends_at: Some(start.max(earlier.starts_at)), ..earlier });
        }
    }
}

/// A history that is opened only for reading may still have an earlier format.
fn read_map(connection: &Connection) -> Result<Vec<MapRecord>> {
    if file::format_of(connection)? < 3 {
        return Ok(Vec::new());
    }
    let mut statement =
        connection.prepare("SELECT document FROM map ORDER BY written DESC LIMIT ?")?;
    let decode = |row: &rusqlite::Row| {
        Ok(row.get::<_, String>(0).ok().and_then(|it| serde_json::from_str(&it).ok()))
    };
    let records = statement.query_map([MAX_MAP_RECORDS], decode)?;
    Ok(records.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}
