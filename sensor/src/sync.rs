//! Locks that outlast a panic, so that a fault in the server or a notifier cannot stop the sensing.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Only for what is whole between any two statements, or rolls itself back.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
