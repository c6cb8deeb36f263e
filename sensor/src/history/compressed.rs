//! JSON that is compressed with zstd, for the records that would take most of the history.

use anyhow::Result;
use rusqlite::Row;
use serde::Serialize;
use serde::de::DeserializeOwned;

const LEVEL: i32 = 3;

pub fn compress(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(&serde_json::to_vec(value)?, LEVEL)?)
}

/// None if the column is null or damaged.
pub fn decompress<T: DeserializeOwned>(row: &Row, column: usize) -> Option<T> {
    let json = zstd::decode_all(row.get_ref(column).ok()?.as_blob().ok()?).ok()?;
    serde_json::from_slice(&json).ok()
}
