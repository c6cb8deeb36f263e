//! Makes room on a full disk. SQLite needs free space to delete records safely, so a file beside
//! the database holds some in reserve.

use std::fs::File;
use std::io::{Error, ErrorKind};
use std::path::Path;

use anyhow::Result;
use nix::sys::statvfs::statvfs;
use rusqlite::{Connection, ErrorCode};

use super::{file, retention};

const RESERVE: &str = "history.reserve";
/// Twice the size at which the write-ahead log is merged into the database.
const RESERVE_BYTES: u64 = 1 << 20;
/// A history of this size has nothing worth deleting. It merges its log at once, and so needs no
/// reserve.
const MIN_BYTES: u64 = 256 << 10;
const MIN_STEP_BYTES: u64 = 16 << 10;
/// Room for the pages that SQLite adds to the log only when it commits.
const COMMIT_BYTES: u64 = 16 << 10;

/// Whether a write in `folder` failed for lack of space. SQLite reports that as one of several
/// errors, so this also looks at the disk.
pub fn is_full(error: &anyhow::Error, folder: &Path) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    let kind = error.downcast_ref().map(Error::kind);
    code == Some(ErrorCode::DiskFull)
        || kind == Some(ErrorKind::StorageFull)
        || matches!(code, Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen))
            && free_bytes(folder).is_ok_and(|free| free < MIN_BYTES)
}

fn free_bytes(folder: &Path) -> Result<u64> {
    let disk = statvfs(folder)?;
    let is_root = nix::unistd::geteuid().is_root();
    Ok(if is_root { disk.blocks_free() } else { disk.blocks_available() } * disk.fragment_size())
}

/// How much the database file grows when the write-ahead log is merged into it.
fn unmerged_bytes(folder: &Path, history_bytes: u64) -> Result<u64> {
    Ok(history_bytes.saturating_sub(folder.join(file::NAME).metadata()?.len()))
}

/// Creates the reserve, if the history needs one. It has its full size if the disk has room for that.
///
/// It always holds the room to merge the log. A transaction that fails keeps the space that it
/// added to the log, and only a merge gives that back.
pub fn keep_reserve(connection: &Connection, folder: &Path) -> Result<()> {
    let history_bytes = retention::bytes_in_use(connection)?;
    let is_small = history_bytes <= MIN_BYTES;
    if is_small && unmerged_bytes(folder, history_bytes)? > 0 {
        file::merge_log(connection)?;
    }
    let path = folder.join(RESERVE);
    let held = path.metadata().map_or(0, |file| file.len());
    let is_full_size = !is_small && free_bytes(folder)? + held >= RESERVE_BYTES + MIN_BYTES;
    let unmerged = unmerged_bytes(folder, history_bytes)?;
    let wanted = if is_full_size { unmerged.max(RESERVE_BYTES) } else { unmerged };
    if held < wanted {
        let file = File::options().create(true).append(true).open(path)?;
        nix::fcntl::posix_fallocate(file, 0, wanted as i64)?;
    }
    Ok(())
}

pub fn release_reserve(folder: &Path) {
    let _ = std::fs::remove_file(folder.join(RESERVE));
}

/// Fails if the open transaction fits in the write-ahead log, but not in the database as well.
/// Such a log could never be merged, and so no record could be deleted any more.
pub fn check_room(connection: &Connection, folder: &Path, history_bytes: u64) -> Result<()> {
    let growth = unmerged_bytes(folder, history_bytes)?;
    if growth > 0 {
        connection.cache_flush()?;
        if growth + COMMIT_BYTES > free_bytes(folder)? {
            return Err(Error::new(ErrorKind::StorageFull, "no room to merge its log").into());
        }
    }
    Ok(())
}

/// Deletes the oldest eighth of the history, or enough for a new reserve if that is more. Another
/// program may take all the space that this frees, so half of `largest_bytes` always stays.
/// Returns how many bytes were freed.
pub fn make_room(connection: &mut Connection, folder: &Path, largest_bytes: u64) -> Result<u64> {
    file::merge_log(connection)?;
    let before = retention::bytes_in_use(connection)?;
    let target = before.saturating_sub((before / 8).max(2 * RESERVE_BYTES));
    let target = target.max(largest_bytes / 2).max(MIN_BYTES);
    let mut bytes = before;
    while bytes > target {
        // A step's changes must fit in the log, and the log must fit on the disk.
        let step = (free_bytes(folder)? / 8).max(MIN_STEP_BYTES);
        let transaction = connection.transaction()?;
        let left =
            retention::shrink_all_but_alerts(&transaction, target.max(bytes.saturating_sub(step)))?;
        transaction.commit()?;
        file::merge_log(connection)?;
        if std::mem::replace(&mut bytes, left) <= left {
            break;
        }
    }
    Ok(before.saturating_sub(bytes))
}
