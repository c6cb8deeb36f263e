//! Locking that ignores poison, so that a panic in the server or a notifier cannot stop the
//! sensing.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Use this only for data that a panic cannot leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
