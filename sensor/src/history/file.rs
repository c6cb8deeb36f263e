//! Opens the database file. A file that is damaged, foreign or of a newer format is never written
//! to.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use nix::unistd::{AccessFlags, eaccess};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags};

pub const NAME: &str = "history.sqlite";

/// The version of the schema. The file holds it in `PRAGMA user_version`.
const FORMAT: i32 = 4;
/// What each format from 2 on adds to the one before.
const UPGRADES: [&str; FORMAT as usize - 1] =
    [include_str!("format-2.sql"), include_str!("format-3.sql"), include_str!("format-4.sql")];
/// Marks a file as a history of lbt-sensor. The file holds it in `PRAGMA application_id`.
const APPLICATION: i32 = i32::from_be_bytes(*b"LBTS");

/// Creates the state directory if needed, and locks it. The lock lasts while the result is open.
pub fn lock_folder(folder: &Path) -> Result<File> {
    let open = || {
        DirBuilder::new().recursive(true).mode(0o750).create(folder)?;
        eaccess(folder, AccessFlags::W_OK).map_err(std::io::Error::from)?;
        File::open(folder)
    };
    let name = folder.display();
    let file = open().with_context(|| format!("cannot write to --state-dir {name}"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("another lbt-sensor is using {name}; give each its own --state-dir")
        }
        Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {name}")),
    }
}

/// Returns two connections: one for writing, and one for reading.
pub fn open(path: &Path) -> Result<(Connection, Connection)> {
    let name = path.display();
    let contents = match inspect(path) {
        Err(error) if is_damage(&error) => Contents::Unusable(format!("is damaged ({error})")),
        contents => contents.with_context(|| format!("cannot read {name}"))?,
    };
    if let Contents::Unusable(why) = contents {
        bail!(
            "{name} {why}, and is left untouched; to begin a new history, move it away, \
             with any -wal and -shm file beside it"
        );
    }
    let connect = || {
        let writing = Connection::open(uri(path, "mode=rwc")?)?;
        set_up(&writing, matches!(contents, Contents::Empty))?;
        let reading = Connection::open(uri(path, "mode=ro")?)?;
        // Read once now. SQLite opens its files at the first read, which may need privileges that
        // the daemon is about to drop.
        reading.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
        anyhow::Ok((writing, reading))
    };
    connect().with_context(|| format!("cannot write {name}"))
}

/// Opens a history for reading only. Unlike `open`, this works on a full disk.
pub fn open_read_only(path: &Path) -> Result<Connection> {
    match inspect(path)? {
        Contents::History => connect_read_only(path),
        _ => bail!("{} holds no history that can be read", path.display()),
    }
}

/// The database, its write-ahead log, and the log's index.
pub fn paths(folder: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|ending| folder.join(format!("{NAME}{ending}")))
}

/// None if there is no such file. The number of an open file is not given to another.
pub fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.ino())
}

/// Merges the write-ahead log into the database, and gives the log's space back.
pub fn merge_log(connection: &Connection) -> Result<()> {
    Ok(connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
}

pub fn in_memory() -> Result<Connection> {
    let connection = Connection::open_in_memory()?;
    set_up(&connection, true)?;
    Ok(connection)
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

enum Contents {
    Empty,
    History,
    Unusable(String),
}

fn inspect(path: &Path) -> Result<Contents> {
    match path.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Contents::Empty),
        Err(error) => return Err(error.into()),
        // SQLite takes a file of one byte for an empty database.
        Ok(file) if file.len() == 1 => return Ok(Contents::Unusable("is damaged".to_owned())),
        Ok(_) => {}
    }
    let connection = connect_read_only(path)?;
    let number = |query| connection.query_row(query, [], |row| row.get::<_, i32>(0));
    let (application, format) = (number("PRAGMA application_id")?, number("PRAGMA user_version")?);
    Ok(match (application, format) {
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Contents::Empty,
        (APPLICATION, 1..=FORMAT) => {
            let verdict: String =
                connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            match verdict.lines().last() {
                Some("ok") => Contents::History,
                fault => Contents::Unusable(format!("is damaged ({})", fault.unwrap_or_default())),
            }
        }
        (APPLICATION, newer) if newer > FORMAT => Contents::Unusable(format!(
            "has format {newer}, from a newer lbt-sensor than this one, which reads format {FORMAT}"
        )),
        _ => Contents::Unusable("is not a history of lbt-sensor".to_owned()),
    })
}

fn connect_read_only(path: &Path) -> Result<Connection> {
    // A read-only connection still creates a write-ahead log file, unless it is opened as
    // immutable.
    let log = path.with_file_name(format!("{NAME}-wal"));
    let has_log = log.metadata().is_ok_and(|log| log.len() > 0);
    Ok(Connection::open_with_flags(
        uri(path, if has_log { "mode=ro" } else { "immutable=1" })?,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
    )?)
}

fn set_up(connection: &Connection, is_new: bool) -> Result<()> {
    if is_new {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    // With `synchronous = FULL`, every record that a reader has seen survives a power cut.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304;
         PRAGMA wal_autocheckpoint = 128; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY",
    )?;
    if is_new {
        create_tables(connection, include_str!("schema.sql"), APPLICATION, 1)?;
    }
    for (format, tables) in (2..).zip(UPGRADES) {
        if format_of(connection)? == format - 1 {
            create_tables(connection, tables, APPLICATION, format)?;
        }
    }
    Ok(())
}

pub fn format_of(connection: &Connection) -> rusqlite::Result<i32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// The path is escaped, so that a `?` in a folder's name cannot start a parameter.
fn uri(path: &Path, parameter: &str) -> Result<String> {
    let path =
        std::path::absolute(path).map_err(|error| anyhow!("no working directory: {error}"))?;
    let escaped = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    Ok(format!("file:{escaped}?{parameter}"))
}

/// One transaction, so that a kill leaves the database as it was, or with all the new tables.
pub fn create_tables(
    connection: &Connection,
    schema: &str,
    application: i32,
    format: i32,
) -> rusqlite::Result<()> {
    connection.execute_batch(&format!(
        "BEGIN; {schema} PRAGMA application_id = {application}; PRAGMA user_version = {format}; COMMIT"
    ))
}
