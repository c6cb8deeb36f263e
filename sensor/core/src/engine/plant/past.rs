//! Joins the shards' records of the past, and adds their counts up to minutes.

use std::sync::Arc;

use crate::engine::past_log::PastPart;
use crate::past::{Minutes, Records};

#[derive(Default)]
pub struct PlantPast {
    pub records: Records,
    /// The last minute that has ended, and the one under way.
    ended: Option<Arc<Minutes>>,
    open: Option<Arc<Minutes>>,
    has_ended: bool,
}

impl PlantPast {
    pub fn add(&mut self, part: PastPart, max_rows: usize) {
        self.records.append(part.records);
        self.has_ended |= part.ends_minute;
        if let Some(counted) = part.counted {
            Arc::make_mut(self.open.get_or_insert_default()).add(counted, max_rows);
        }
    }

    /// Call after adding every shard's part.
    pub fn end_merge(&mut self) {
        if std::mem::take(&mut self.has_ended) {
            self.ended = self.open.take();
            self.records.minutes.extend(self.ended.clone());
        }
    }

    pub fn recent_minutes(&self) -> Vec<Arc<Minutes>> {
        self.ended.iter().chain(&self.open).cloned().collect()
    }
}
