//! The history: an SQLite database of events, alerts with their evidence, ended sessions and topic
//! names.

mod decode;
mod evidence;
mod file;
mod read;
mod retention;
mod write;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result};
pub use decode::StoredEvidence;
pub use evidence::AlertEvidence;
pub use file::{is_damage, lock_folder};
pub use read::{HistoryReader, Order, RecordFilter, RecordPage, StoredRecord, Table};
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::SourceName;
pub use write::RecordWriter;

use crate::config::HistoryConfig;
use crate::sync::lock;

/// A panic rolls back its transaction, so a poisoned lock still holds a usable connection.
type SharedConnection = Arc<Mutex<Connection>>;

pub struct History {
    /// On disk this is a separate connection, so that a long query delays no write.
    reading: SharedConnection,
    writing: SharedConnection,
    /// None if the history is in memory.
    file_name: Option<String>,
}

/// What a daemon restores from the history when it starts.
#[derive(Default)]
pub struct RestoredState {
    pub firing: Vec<Alert>,
    /// The session, index and name of each topic, the oldest first.
    pub topics: Vec<(SourceName, u32, String)>,
}

impl History {
    pub fn open(state_dir: &Path) -> Result<History> {
        let path = state_dir.join(file::NAME);
        let (writing, reading) = file::open(&path)?;
        Ok(History {
            reading: Arc::new(Mutex::new(reading)),
            writing: Arc::new(Mutex::new(writing)),
            file_name: Some(path.display().to_string()),
        })
    }

    pub fn in_memory() -> Result<History> {
        let database = Arc::new(Mutex::new(file::in_memory()?));
        Ok(History { reading: database.clone(), writing: database, file_name: None })
    }

    pub fn reader(&self) -> HistoryReader {
        HistoryReader(self.reading.clone())
    }

    pub fn restored(&self) -> Result<RestoredState> {
        let connection = lock(&self.writing);
        Ok(RestoredState {
            firing: read::firing(&connection)?,
            topics: read::topic_names(&connection)?,
        })
    }

    /// In one transaction, runs `add` and then deletes the records that are too old or do not fit.
    /// Returns the size of the history in bytes.
    pub fn write(
        &self,
        config: &HistoryConfig,
        add: impl FnOnce(&RecordWriter) -> Result<()>,
    ) -> Result<u64> {
        let max_bytes =
            if self.file_name.is_some() { config.max_bytes } else { config.max_memory_bytes };
        let transact = || {
            let mut connection = lock(&self.writing);
            let transaction = connection.transaction()?;
            let now = micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            add(&RecordWriter { connection: &transaction, written: now })?;
            let oldest = now.saturating_sub(micros(config.retention));
            let bytes = retention::prune(&transaction, oldest, max_bytes)?;
            transaction.commit()?;
            anyhow::Ok(bytes)
        };
        let name = self.file_name.as_deref().unwrap_or("the history in memory");
        transact().with_context(|| format!("cannot write {name}"))
    }

    /// Closes a damaged database without writing to it. A normal close writes a checkpoint.
    pub fn abandon(self) {
        for database in [&self.reading, &self.writing] {
            let _ = lock(database).set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

fn micros(duration: std::time::Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}
