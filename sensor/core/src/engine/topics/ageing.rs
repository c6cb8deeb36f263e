//! Drops idle topics. A periodic check compares byte counts, so packets need no timestamp for this.

use std::time::Duration;

use super::Topics;
use crate::engine::Engine;
use crate::engine::room::Room;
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
        let (config, room) = (&self.shared.config, &mut self.shared.room);
        let needs_room = room.topics.used() > room.topics.limit();
        if now < due && !(needs_room && room.idle_topics > 0) {
            return;
        }
        self.next_topic_check = Some(now + CHECK_INTERVAL);
        let mut check = IdleCheck {
            // A packet after the due time would have started this check.
            active_at: due.min(now),
            expired_before: now - config.engine.topic_retention,
            idle_before: now - config.alerts.hold,
        };
        self.directory.expire(check);
        if needs_room {
            check.expired_before = check.expired_before.max(check.idle_before);
        }
        room.idle_topics = 0;
        self.table.all_mut().for_each(|session| session.age_topics(check, room));
    }
}

impl Topics {
    /// Returns whether any topic was dropped.
    pub fn age(&mut self, check: IdleCheck, room: &mut Room) -> bool {
        let (rest, before) = (&mut *self.rest, self.topics.len());
        let mut details = rest.details.iter_mut();
        self.topics.retain(|topic| {
            let details = details.next().expect("each topic has its details");
            if std::mem::replace(&mut details.bytes_when_checked, topic.bytes) != topic.bytes {
                details.active = details.active.max(check.active_at);
            }
            let stays = details.active >= check.expired_before;
            room.idle_topics += usize::from(stays && details.active < check.idle_before);
            rest.other_messages += if stays { 0 } else { topic.messages };
            stays
        });
        if self.topics.len() == before {
            return false;
        }
        room.topics.release(before - self.topics.len());
        rest.details.retain(|details| details.active >= check.expired_before);
        rest.details.shrink_to_fit();
        (rest.places, rest.any_aged_out) = (Default::default(), true);
        self.topics.shrink_to_fit();
        self.hash_new_places();
        true
    }
}
