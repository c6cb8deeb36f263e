//! What happened, kept in SQLite: events, alerts with their evidence, ended sessions, topic names.

mod decode;
mod evidence;
mod file;
mod query;
mod records;
mod retention;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use anyhow::{Context, Result};
pub use decode::StoredEvidence;
pub use evidence::Evidence;
pub use file::{claim, is_damage};
pub use query::{Filter, Order, Page, Reader, Record, Table};
pub use records::Records;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::SourceName;

use crate::config::HistoryConfig;

#[derive(Clone)]
struct Database(Arc<Mutex<Connection>>);

impl Database {
    fn new(connection: Connection) -> Database {
        Database(Arc::new(Mutex::new(connection)))
    }

    /// A panic rolls its transaction back, so it leaves the connection fit for use.
    fn lock(&self) -> MutexGuard<'_, Connection> {
        crate::sync::lock(&self.0)
    }
}

pub struct Store {
    /// On disk a connection of its own, so that a long query holds up no write.
    reading: Database,
    writing: Database,
    /// None in memory.
    file_name: Option<String>,
}

/// What a daemon takes over from the one before it.
#[derive(Default)]
pub struct Remembered {
    pub firing: Vec<Alert>,
    /// Each with its index, the oldest first.
    pub topics: Vec<(SourceName, u32, String)>,
}

impl Store {
    pub fn open(state_dir: &Path) -> Result<Store> {
        let path = state_dir.join(file::NAME);
        let (writing, reading) = file::open(&path)?;
        Ok(Store {
            reading: Database::new(reading),
            writing: Database::new(writing),
            file_name: Some(path.display().to_string()),
        })
    }

    pub fn in_memory() -> Result<Store> {
        let database = Database::new(file::in_memory()?);
        Ok(Store { reading: database.clone(), writing: database, file_name: None })
    }

    pub fn reader(&self) -> Reader {
        Reader(self.reading.clone())
    }

    pub fn remembered(&self) -> Result<Remembered> {
        let connection = self.writing.lock();
        Ok(Remembered {
            firing: query::firing(&connection)?,
            topics: query::topic_names(&connection)?,
        })
    }

    /// Commits what `add` writes, less what is then too old or too much, and gives the size in
    /// bytes. On an error nothing of it is written.
    pub fn write(
        &self,
        config: &HistoryConfig,
        add: impl FnOnce(&Records) -> Result<()>,
    ) -> Result<u64> {
        let most_bytes =
            if self.file_name.is_some() { config.max_bytes } else { config.max_memory_bytes };
        let transact = || {
            let mut connection = self.writing.lock();
            let transaction = connection.transaction()?;
            let now = micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            add(&Records { connection: &transaction, written: now })?;
            let oldest = now.saturating_sub(micros(config.retention));
            let bytes = retention::prune(&transaction, oldest, most_bytes)?;
            transaction.commit()?;
            anyhow::Ok(bytes)
        };
        let name = self.file_name.as_deref().unwrap_or("the history in memory");
        transact().with_context(|| format!("cannot write {name}"))
    }

    /// Closes a database that has proved damaged, without the write that closing usually is.
    pub fn abandon(self) {
        for database in [&self.reading, &self.writing] {
            let _ = database.lock().set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

fn micros(duration: std::time::Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}
