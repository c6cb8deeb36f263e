//! Deletes what is too old, and then the oldest of the largest table until the rest fits. So a flood
//! of one kind of record does not cost the others.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};

struct Table {
    name: &'static str,
    /// The column that holds most of a row.
    bulk: &'static str,
    /// Which rows may go for want of room.
    disposable: &'static str,
    /// Evidence does not: it goes with its alert.
    grows_old: bool,
}

const TABLES: [Table; 5] = [
    Table { name: "events", bulk: "document", disposable: "true", grows_old: true },
    Table { name: "sessions", bulk: "document", disposable: "true", grows_old: true },
    Table { name: "alerts", bulk: "document", disposable: "ended IS NOT NULL", grows_old: true },
    Table { name: "evidence", bulk: "document", disposable: "true", grows_old: false },
    Table { name: "topic_names", bulk: "name", disposable: "true", grows_old: true },
];

/// About what a row's other columns and its index entries take.
const ROW_OVERHEAD: u32 = 150;

/// Gives the size that is left, in bytes.
pub fn prune(connection: &Connection, oldest_kept: i64, most_bytes: u64) -> Result<u64> {
    for Table { name, disposable, .. } in TABLES.iter().filter(|table| table.grows_old) {
        let delete = format!("DELETE FROM {name} WHERE written < ? AND {disposable}");
        connection.prepare_cached(&delete)?.execute([oldest_kept])?;
    }
    if bytes_in_use(connection)? > most_bytes {
        // Somewhat more than needed, since weighing the tables reads them all.
        shrink(connection, most_bytes - most_bytes / 32)?;
    }
    if pragma(connection, "freelist_count")? > 0 {
        // Each step gives one page back to the file system.
        let mut vacuum = connection.prepare("PRAGMA incremental_vacuum")?;
        let mut steps = vacuum.query([])?;
        while steps.next()?.is_some() {}
    }
    bytes_in_use(connection)
}

fn shrink(connection: &Connection, target: u64) -> Result<()> {
    let mut weights = Vec::new();
    for table @ Table { name, bulk, disposable, .. } in &TABLES {
        let weigh = format!(
            "SELECT ifnull(sum(octet_length({bulk}) + {ROW_OVERHEAD}), 0) FROM {name} WHERE {disposable}"
        );
        weights.push((connection.query_row(&weigh, [], |row| row.get::<_, i64>(0))?, table));
    }
    while bytes_in_use(connection)? > target {
        let left = weights.iter_mut().filter(|(weight, _)| *weight > 0);
        let Some((weight, table)) = left.max_by_key(|(weight, _)| *weight) else { break };
        let Table { name, bulk, disposable, .. } = table;
        let mut delete = connection.prepare_cached(&format!(
            "DELETE FROM {name} WHERE rowid =
                (SELECT rowid FROM {name} WHERE {disposable} ORDER BY written, rowid LIMIT 1)
                RETURNING octet_length({bulk}) + {ROW_OVERHEAD}"
        ))?;
        *weight -= delete.query_row([], |row| row.get(0)).optional()?.unwrap_or(*weight);
    }
    Ok(())
}

fn bytes_in_use(connection: &Connection) -> Result<u64> {
    let pages = pragma(connection, "page_count")? - pragma(connection, "freelist_count")?;
    Ok(pages * pragma(connection, "page_size")?)
}

fn pragma(connection: &Connection, name: &str) -> Result<u64> {
    Ok(connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0))?.into())
}
