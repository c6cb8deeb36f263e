//! Drops idle topics. A periodic check compares byte counts, so packets need no timestamp for this.

use std::time::Duration;

use super::{AdvertisedTopics, Topics};
use crate::engine::Shared;
use crate::engine::quotas::Quotas;
use crate::time::Time;

const CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// The times that one check of all topics uses.
#[derive(Clone, Copy)]
pub struct IdleCheck {
    /// A topic that had traffic since the last check counts as active at this time.
    pub(super) active_at: Time,
    /// A topic that was last active before this is dropped.
    pub(super) expired_before: Time,
    /// A topic that was last active before this is dropped if the table is full.
    idle_before: Time,
}

#[derive(Default)]
pub struct TopicAgeing {
    /// None before the first sweep.
    next_check: Option<Time>,
    /// How many of this shard's topics were idle at the last check.
    pub idle: usize,
}

impl TopicAgeing {
    /// Begins a check if one is due. The caller then passes it to each session's topics.
    pub fn begin_check(
        &mut self,
        now: Time,
        advertised: &mut AdvertisedTopics,
        Shared { config, quotas, .. }: &mut Shared,
    ) -> Option<IdleCheck> {
        let due = *self.next_check.get_or_insert(now);
        let needs_room = quotas.topics.used() > quotas.topics.limit;
        if now < due && !(needs_room && self.idle > 0) {
            return None;
        }
        self.next_check = Some(now + CHECK_INTERVAL);
        let mut check = IdleCheck {
            // A packet after the due time would have started this check.
            active_at: due.min(now),
            expired_before: now - config.engine.topic_retention,
            idle_before: now - config.alerts.hold,
        };
        advertised.expire(check);
        if needs_room {
            check.expired_before = check.expired_before.max(check.idle_before);
        }
        quotas.idle_topics.release(std::mem::take(&mut self.idle));
        Some(check)
    }
}

impl Topics {
    /// Counts the idle topics that stay. Returns whether any topic was dropped.
    pub fn age(&mut self, check: IdleCheck, idle: &mut usize, quotas: &mut Quotas) -> bool {
        let (before, mut details) = (self.topics.len(), self.details.iter_mut());
        self.topics.retain(|topic| {
            let details = details.next().expect("each topic has its details");
            if std::mem::replace(&mut details.bytes_when_checked, topic.bytes) != topic.bytes {
                details.active = details.active.max(check.active_at);
            }
            let stays = details.active >= check.expired_before;
            if stays && details.active < check.idle_before {
                *idle += 1;
                quotas.idle_topics.force_take();
            }
            self.other_messages += if stays { 0 } else { topic.messages };
            stays
        });
        if self.topics.len() == before {
            return false;
        }
        quotas.topics.release(before - self.topics.len());
        self.details.retain(|details| details.active >= check.expired_before);
        self.details.shrink_to_fit();
        (self.positions, self.any_aged_out) = (Default::default(), true);
        self.topics.shrink_to_fit();
        self.index_new_topics();
        true
    }
}
