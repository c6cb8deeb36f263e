//! Joins the shards' records of the past, and adds their counts up to minutes.

use crate::engine::past_log::PastPart;
use crate::past::{RecentMinutes, Records};

#[derive(Default)]
pub struct PlantPast {
    pub records: Records,
    pub recent: RecentMinutes,
    has_ended: bool,
}

impl PlantPast {
    pub fn add(&mut self, part: PastPart, max_rows: usize) {
        self.records.append(part.records);
        self.has_ended |= part.ends_minute;
        part.counted.into_iter().for_each(|counted| self.recent.add(counted, max_rows));
    }

    /// Call after adding every shard's part.
    pub fn end_merge(&mut self) {
        if std::mem::take(&mut self.has_ended) {
            self.records.minutes.extend(self.recent.end_minute());
        }
    }
}
