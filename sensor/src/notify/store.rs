//! The file that keeps the queues over a restart. It is an SQLite database apart from the history,
//! so a failing history does not affect it. It has free space inside, so it can be written on a
//! full disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, Row, params};
use sensor_core::diagnosis::alerts::Alert;
use tracing::{debug, warn};

use crate::history::{inode, is_damage};

pub const NAME: &str = "notifications.sqlite";

/// The version of the schema. The file holds it in `PRAGMA user_version`.
const FORMAT: i32 = 1;
/// Marks a file as the queues of lbt-sensor. The file holds it in `PRAGMA application_id`.
const APPLICATION: i32 = i32::from_be_bytes(*b"LBTQ");

/// The free space in the database. It is filled up again when half of it is used.
const RESERVE_BYTES: i64 = 1 << 20;
/// The space for the journal, which holds the old pages during a transaction.
const JOURNAL_BYTES: i64 = 512 << 10;

/// The queues by their names.
pub type StoredQueues = BTreeMap<String, StoredQueue>;
/// The entries by their numbers.
pub type StoredQueue = BTreeMap<u64, StoredEntry>;

#[derive(Clone)]
pub struct StoredEntry {
    pub alert: Arc<Alert>,
    pub firing_sent: bool,
    pub is_incident: bool,
}

impl StoredEntry {
    /// Leaves out the annotations. They may change at each snapshot, which is not worth a write.
    fn state(&self) -> impl PartialEq {
        let Alert { labels, starts_at, ends_at, .. } = &*self.alert;
        (labels, starts_at, ends_at, self.firing_sent, self.is_incident)
    }
}

pub struct Store {
    connection: Connection,
    path: PathBuf,
    inode: Option<u64>,
    /// What the file holds.
    pub queues: StoredQueues,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Store> {
        // SQLite would take a relative path that begins with `file:` for a URI.
        let path = std::path::absolute(folder.join(NAME))?;
        let name = path.display();
        let advice = "and is left untouched; to begin new queues, move it away";
        let (connection, queues) = match connect(&path) {
            Ok(Ok(opened)) => opened,
            Ok(Err(why)) => bail!("{name} {why}, {advice}"),
            Err(error) if is_damage(&error) => bail!("{name} is damaged ({error}), {advice}"),
            Err(error) => return Err(error.context(format!("cannot open {name}"))),
        };
        let store = Store { connection, inode: inode(&path), path, queues };
        store.keep_reserve();
        Ok(store)
    }

    /// Whether the file was deleted or replaced since it was opened.
    pub fn is_gone(&self) -> bool {
        inode(&self.path) != self.inode
    }

    /// Writes what differs from the file, in one transaction.
    pub fn save(&mut self, queues: StoredQueues) -> Result<()> {
        let written = write_changes(&mut self.connection, &self.queues, &queues);
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.queues = queues;
        self.keep_reserve();
        Ok(())
    }

    /// The queues can be saved without a reserve, so a failure here is no error.
    fn keep_reserve(&self) {
        let fill = || {
            let journal = self.path.with_file_name(format!("{NAME}-journal"));
            let journal = File::options().create(true).append(true).open(journal)?;
            nix::fcntl::posix_fallocate(&journal, 0, JOURNAL_BYTES)?;
            let free =
                "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
            let free: i64 = self.connection.query_row(free, [], |row| row.get(0))?;
            if free < RESERVE_BYTES / 2 {
                self.connection
                    .execute("INSERT INTO reserve VALUES (zeroblob(?))", [RESERVE_BYTES])?;
            }
            anyhow::Ok(self.connection.execute("DELETE FROM reserve WHERE true", [])?)
        };
        if let Err(error) = fill() {
            debug!("cannot reserve space in {}: {error}", self.path.display());
        }
    }
}

/// The inner error says why this release must not write to the file.
fn connect(path: &Path) -> Result<Result<(Connection, StoredQueues), String>> {
    let connection = Connection::open(path)?;
    // In this mode SQLite overwrites its journal and never deletes it, so the journal keeps its
    // space on the disk.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    let number = |query| connection.query_row(query, [], |row| row.get::<_, i32>(0));
    let is_new = match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => true,
        (APPLICATION, FORMAT) => false,
        (APPLICATION, newer) if newer > FORMAT => {
            return Ok(Err(format!(
                "has format {newer}, from a newer lbt-sensor than this one, which reads format {FORMAT}"
            )));
        }
        _ => return Ok(Err("does not hold the queues of lbt-sensor".to_owned())),
    };
    connection.execute_batch(
        "PRAGMA journal_mode = PERSIST; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY",
    )?;
    if is_new {
        crate::history::create_tables(
            &connection,
            include_str!("schema.sql"),
            APPLICATION,
            FORMAT,
        )?;
    }
    let queues = read(&connection)?;
    Ok(Ok((connection, queues)))
}

/// Leaves out an entry that cannot be read, and deletes it.
fn read(connection: &Connection) -> Result<StoredQueues> {
    let decode = |row: &Row| {
        let alert = Arc::new(serde_json::from_str(&row.get::<_, String>("alert")?)?);
        let (firing_sent, is_incident) = (row.get("firing_sent")?, row.get("is_incident")?);
        let number = u64::try_from(row.get::<_, i64>("number")?)?;
        anyhow::Ok((row.get("queue")?, number, StoredEntry { alert, firing_sent, is_incident }))
    };
    let (mut queues, mut unreadable) = (StoredQueues::new(), Vec::<i64>::new());
    let mut statement = connection.prepare("SELECT rowid, * FROM entries")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        match decode(row) {
            Ok((queue, number, entry)) => {
                queues.entry(queue).or_default().insert(number, entry);
            }
            Err(error) => {
                warn!("an entry of {NAME} cannot be read, and is dropped: {error}");
                unreadable.push(row.get(0)?);
            }
        }
    }
    for row in unreadable {
        connection.execute("DELETE FROM entries WHERE rowid = ?", [row])?;
    }
    Ok(queues)
}

fn write_changes(
    connection: &mut Connection,
    old: &StoredQueues,
    new: &StoredQueues,
) -> Result<()> {
    let transaction = connection.transaction()?;
    for (queue, entries) in old {
        let kept = new.get(queue);
        for number in entries.keys().filter(|it| kept.is_none_or(|kept| !kept.contains_key(it))) {
            transaction
                .prepare_cached("DELETE FROM entries WHERE queue = ? AND number = ?")?
                .execute(params![queue, i64::try_from(*number)?])?;
        }
    }
    for (queue, entries) in new {
        let old = old.get(queue);
        for (number, entry) in entries {
            if old.and_then(|old| old.get(number)).is_some_and(|it| it.state() == entry.state()) {
                continue;
            }
            let (number, alert) = (i64::try_from(*number)?, serde_json::to_string(&entry.alert)?);
            transaction
                .prepare_cached("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)")?
                .execute(params![queue, number, entry.firing_sent, entry.is_incident, alert])?;
        }
    }
    Ok(transaction.commit()?)
}
