//! The minutes that the history may not have yet.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Minutes;

/// All snapshots share this. So a minute's rows are copied only if they change while a request
/// reads them.
#[derive(Clone, Debug, Default)]
pub struct RecentMinutes(Arc<Mutex<Latest>>);

#[derive(Debug, Default)]
struct Latest {
    ended: Option<Arc<Minutes>>,
    open: Option<Arc<Minutes>>,
}

impl RecentMinutes {
    /// The last minute that has ended, and the one under way.
    pub fn get(&self) -> Vec<Arc<Minutes>> {
        let latest = self.lock();
        latest.ended.iter().chain(&latest.open).cloned().collect()
    }

    pub(crate) fn add(&self, counted: Minutes, max_rows: usize) {
        Arc::make_mut(self.lock().open.get_or_insert_default()).add(counted, max_rows);
    }

    pub(crate) fn end_minute(&self) -> Option<Arc<Minutes>> {
        let mut latest = self.lock();
        latest.ended = latest.open.take();
        latest.ended.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Latest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
