//! The history: an SQLite database of events, alerts with their evidence, ended sessions, topic
//! names, stalls and minutes.

mod compressed;
mod deafness;
mod decode;
mod disk_space;
mod evidence;
mod file;
mod minutes;
mod read;
mod restore;
mod retention;
mod stalls;
mod write;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result};
pub use deafness::Deafness;
pub use decode::StoredEvidence;
pub use disk_space::{is_full, release_reserve};
pub use evidence::AlertEvidence;
pub use file::{create_tables, inode, is_damage, lock_folder};
pub use minutes::{MinuteRow, Party};
pub use read::{HistoryReader, Order, RecordFilter, RecordPage, StoredRecord, Table};
pub use restore::RestoredState;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::time::WallTime;
pub use stalls::Carrier;
use tracing::debug;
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
    folder: Option<PathBuf>,
    /// Those of `file::paths`, when the history was opened.
    inodes: [Option<u64>; 3],
    /// When it was opened. That tells the minutes of this run from those of others.
    run: i64,
}

impl History {
    pub fn open(state_dir: &Path) -> Result<History> {
        let (writing, reading) = file::open(&state_dir.join(file::NAME))?;
        let history = History {
            reading: Arc::new(Mutex::new(reading)),
            writing: Arc::new(Mutex::new(writing)),
            folder: Some(state_dir.to_owned()),
            inodes: file::paths(state_dir).map(|path| inode(&path)),
            run: now(),
        };
        // New tables are in the log, and the first write may fail.
        history.keep_reserve();
        Ok(history)
    }

    pub fn in_memory() -> Result<History> {
        let database = Arc::new(Mutex::new(file::in_memory()?));
        let (folder, inodes) = Default::default();
        Ok(History { reading: database.clone(), writing: database, folder, inodes, run: now() })
    }

    pub fn reader(&self) -> HistoryReader {
        HistoryReader(self.reading.clone())
    }

    /// `queued` are the alerts from the notifier's queues, the oldest first.
    pub fn restored(&self, queued: &[Alert]) -> Result<RestoredState> {
        RestoredState::read(&lock(&self.writing), queued)
    }

    /// As `restored`, for a history that cannot be opened for writing.
    pub fn restored_read_only(state_dir: &Path, queued: &[Alert]) -> Result<RestoredState> {
        RestoredState::read(&file::open_read_only(&state_dir.join(file::NAME))?, queued)
    }

    /// In one transaction, runs `add` and then deletes the records that are too old or do not fit.
    /// Returns the size of the history in bytes.
    pub fn write(
        &self,
        config: &HistoryConfig,
        add: impl FnOnce(&RecordWriter) -> Result<()>,
    ) -> Result<u64> {
        let max_bytes =
            if self.folder.is_some() { config.max_bytes } else { config.max_memory_bytes };
        let transact = || {
            let mut connection = lock(&self.writing);
            let transaction = connection.transaction()?;
            let now = now();
            add(&RecordWriter { connection: &transaction, written: now, run: self.run })?;
            let oldest = now.saturating_sub(micros(config.retention));
            let bytes = retention::prune(&transaction, oldest, max_bytes)?;
            if let Some(folder) = &self.folder {
                disk_space::check_room(&transaction, folder, bytes)?;
            }
            transaction.commit()?;
            anyhow::Ok(bytes)
        };
        let bytes = transact().with_context(|| format!("cannot write {}", self.name()))?;
        self.keep_reserve();
        Ok(bytes)
    }

    fn keep_reserve(&self) {
        let Some(folder) = &self.folder else { return };
        if let Err(error) = disk_space::keep_reserve(&lock(&self.writing), folder) {
            debug!("cannot reserve space beside {}: {error}", self.name());
        }
    }

    pub fn bytes(&self) -> Result<u64> {
        retention::bytes_in_use(&lock(&self.writing))
    }

    /// Deletes old records because the disk is full. Returns how many bytes that freed.
    pub fn make_room(&self, largest_bytes: u64) -> Result<u64> {
        let Some(folder) = &self.folder else { return Ok(0) };
        disk_space::make_room(&mut lock(&self.writing), folder, largest_bytes)
            .with_context(|| format!("cannot write {}", self.name()))
    }

    fn name(&self) -> String {
        let path = self.folder.as_ref().map(|folder| folder.join(file::NAME));
        path.map_or("the history in memory".to_owned(), |path| path.display().to_string())
    }

    /// One of its files that was deleted or replaced. SQLite would go on writing to the old file.
    pub fn missing_file(&self) -> Option<PathBuf> {
        let mut files = file::paths(self.folder.as_ref()?).into_iter().zip(self.inodes);
        files.find(|(path, opened)| inode(path) != *opened).map(|(path, _)| path)
    }

    /// Closes a history that has a `missing_file`.
    pub fn close_incomplete(self) {
        // The database may only have been moved, or only its log deleted. Then this makes it whole.
        let _ = file::merge_log(&lock(&self.writing));
        // A request may still be reading, so the next database must not get the same log and index.
        let files = self.folder.iter().flat_map(|it| file::paths(it)).zip(self.inodes).skip(1);
        for (path, _) in files.filter(|(path, opened)| inode(path) == *opened) {
            let _ = std::fs::remove_file(path);
        }
        self.abandon();
    }

    /// Closes a damaged database without writing to it. A normal close writes a checkpoint.
    pub fn abandon(self) {
        for database in [&self.reading, &self.writing] {
            let _ = lock(database).set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

fn now() -> i64 {
    micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

fn wall_time(micros: i64) -> WallTime {
    WallTime(u64::try_from(micros).unwrap_or(0).saturating_mul(1_000))
}

fn micros(duration: std::time::Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}
