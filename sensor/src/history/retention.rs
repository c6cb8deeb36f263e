//! Deletes old records. If the history is still too large, deletes the oldest rows of the largest
//! table. So a flood of one kind of record does not push out the other kinds.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};

/// How rows are deleted from one table.
struct Rule {
    name: &'static str,
    /// An SQL expression for the column that holds most of a row.
    payload: &'static str,
    /// An SQL condition for the rows that may be deleted.
    deletable: &'static str,
    /// Whether rows are deleted by age. Evidence is not, because it is deleted with its alert.
    expires: bool,
}

const RULES: [Rule; 12] = [
    Rule { name: "events", payload: "document", deletable: "true", expires: true },
    Rule { name: "sessions", payload: "document", deletable: "true", expires: true },
    Rule { name: "alerts", payload: "document", deletable: "ended IS NOT NULL", expires: true },
    Rule {
        name: "evidence",
        payload: "ifnull(compressed, document)",
        deletable: "true",
        expires: false,
    },
    Rule { name: "topic_names", payload: "name", deletable: "true", expires: true },
    Rule { name: "stalls", payload: "document", deletable: "true", expires: true },
    Rule { name: "topic_starts", payload: "source", deletable: "true", expires: true },
    Rule { name: "coverage", payload: "view", deletable: "true", expires: true },
    Rule { name: "minutes", payload: "counts", deletable: "true", expires: true },
    Rule { name: "parties", payload: "names", deletable: "true", expires: true },
    Rule { name: "deafness", payload: "document", deletable: "true", expires: true },
    Rule { name: "map", payload: "document", deletable: "true", expires: true },
];

/// About how many bytes a row's other columns and its index entries take.
const ROW_OVERHEAD: u32 = 150;

/// Returns the remaining size in bytes.
pub fn prune(connection: &Connection, oldest_kept: i64, max_bytes: u64) -> Result<u64> {
    for Rule { name, deletable, .. } in RULES.iter().filter(|table| table.expires) {
        let delete = format!("DELETE FROM {name} WHERE written < ? AND {deletable}");
        connection.prepare_cached(&delete)?.execute([oldest_kept])?;
    }
    if bytes_in_use(connection)? > max_bytes {
        // Delete a little more than needed. Measuring the tables reads every row, so it should be
        // rare.
        shrink(connection, RULES.iter(), max_bytes - max_bytes / 32)?;
    }
    vacuum(connection)
}

/// For a full disk. Alerts take little space and matter most, so they stay. Returns the remaining
/// size in bytes.
pub fn shrink_all_but_alerts(connection: &Connection, target: u64) -> Result<u64> {
    shrink(connection, RULES.iter().filter(|table| table.name != "alerts"), target)?;
    vacuum(connection)
}

fn vacuum(connection: &Connection) -> Result<u64> {
    if pragma(connection, "freelist_count")? > 0 {
        // Each step gives one page back to the file system.
        let mut vacuum = connection.prepare("PRAGMA incremental_vacuum")?;
        let mut steps = vacuum.query([])?;
        while steps.next()?.is_some() {}
    }
    bytes_in_use(connection)
}

fn shrink(
    connection: &Connection,
    tables: impl Iterator<Item = &'static Rule>,
    target: u64,
) -> Result<()> {
    let mut sizes = Vec::new();
    for table @ Rule { name, payload, deletable, .. } in tables {
        let measure = format!(
            "SELECT ifnull(sum(octet_length({payload}) + {ROW_OVERHEAD}), 0) FROM {name} WHERE {deletable}"
        );
        sizes.push((connection.query_row(&measure, [], |row| row.get::<_, i64>(0))?, table));
    }
    while bytes_in_use(connection)? > target {
        let left = sizes.iter_mut().filter(|(size, _)| *size > 0);
        let Some((size, table)) = left.max_by_key(|(size, _)| *size) else { break };
        let Rule { name, payload, deletable, .. } = table;
        let mut delete = connection.prepare_cached(&format!(
            "DELETE FROM {name} WHERE rowid =
                (SELECT rowid FROM {name} WHERE {deletable} ORDER BY written, rowid LIMIT 1)
                RETURNING octet_length({payload}) + {ROW_OVERHEAD}"
        ))?;
        *size -= delete.query_row([], |row| row.get(0)).optional()?.unwrap_or(*size);
    }
    Ok(())
}

pub fn bytes_in_use(connection: &Connection) -> Result<u64> {
    let pages = pragma(connection, "page_count")? - pragma(connection, "freelist_count")?;
    Ok(pages * pragma(connection, "page_size")?)
}

fn pragma(connection: &Connection, name: &str) -> Result<u64> {
    Ok(connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0))?.into())
}
