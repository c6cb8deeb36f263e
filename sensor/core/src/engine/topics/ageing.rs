//! Drops idle topics. A periodic check compares byte counts, so packets need no timestamp for this.

use std::time::Duration;

use super::Topics;
use crate::engine::Engine;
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

impl Engine {
    pub(in crate::engine) fn age_topics(&mut self, now: Time) {
        let due = *self.next_topic_check.get_or_insert(now);
        let (config, quotas) = (&self.shared.config, &mut self.shared.quotas);
        let needs_room = quotas.topics.used > quotas.topics.limit;
        if now < due && !(needs_room && quotas.idle_topics > 0) {
            return;
        }
        self.next_topic_check = Some(now + CHECK_INTERVAL);
        let mut check = IdleCheck {
            // A packet after the due time would have started this check.
            active_at: due.min(now),
            expired_before: now - config.engine.topic_retention,
            idle_before: now - config.alerts.hold,
        };
        self.advertised.expire(check);
        if needs_room {
            check.expired_before = check.expired_before.max(check.idle_before);
        }
        quotas.idle_topics = 0;
        self.table.all_mut().for_each(|session| session.age_topics(check, quotas));
    }
}

impl Topics {
    /// Returns whether any topic was dropped.
    pub fn age(&mut self, check: IdleCheck, quotas: &mut Quotas) -> bool {
        let (cold, before) = (&mut *self.cold, self.topics.len());
        let mut details = cold.details.iter_mut();
        self.topics.retain(|topic| {
            let details = details.next().expect("each topic has its details");
            if std::mem::replace(&mut details.bytes_when_checked, topic.bytes) != topic.bytes {
                details.active = details.active.max(check.active_at);
            }
            let stays = details.active >= check.expired_before;
            quotas.idle_topics += usize::from(stays && details.active < check.idle_before);
            cold.other_messages += if stays { 0 } else { topic.messages };
            stays
        });
        if self.topics.len() == before {
            return false;
        }
        quotas.topics.release(before - self.topics.len());
        cold.details.retain(|details| details.active >= check.expired_before);
        cold.details.shrink_to_fit();
        (cold.positions, cold.any_aged_out) = (Default::default(), true);
        self.topics.shrink_to_fit();
        self.index_new_topics();
        true
    }
}
