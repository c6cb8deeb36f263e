//! Finds the times in which a source or a topic sent no message for longer than its `max_idle`.
//! The sweep compares byte counts, so a packet costs nothing more.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::liveness::Liveness;
use super::topics::Topics;
use crate::config::Timers;
use crate::inventory::{IdleLimit, Inventory, OpenHours, Subject, Up};
use crate::report::{IdlePeriod, Idleness, Session, Warning, WarningCode};
use crate::time::Time;
use crate::words::{counted, list};

/// At most this many periods that are under way go into a session's report.
const MAX_REPORTED: usize = 100;

/// What one sweep knows of the session.
pub struct SessionView<'a> {
    pub liveness: &'a Liveness,
    pub topics: &'a Topics,
    pub timers: &'a Timers,
    /// Originals that the source sent and the sensor did not see.
    pub unseen: u64,
}

#[derive(Default)]
pub struct IdleWatch {
    /// By topic index. None is the source as a whole.
    watched: BTreeMap<Option<u32>, Watched>,
    /// The count of unseen originals, and when it last rose.
    unseen: (u64, Time),
    latest: Option<IdlePeriod>,
    longest: Option<IdlePeriod>,
}

struct Watched {
    topic: Option<Arc<str>>,
    limit: IdleLimit,
    /// The topic's bytes at the last sweep.
    bytes: u64,
    last_message: Time,
    period: Option<IdlePeriod>,
}

impl IdleWatch {
    /// Applies the inventory's limits to what `old` watched. None if there is no limit.
    pub fn look_up(
        old: Option<Box<Self>>,
        now: Time,
        (source, topics): (&Subject, &Topics),
        inventory: &Inventory,
    ) -> Option<Box<Self>> {
        let mut watch = old.unwrap_or_default();
        let mut known = std::mem::take(&mut watch.watched);
        let of_topics = topics.named().map(|(index, name)| {
            (Some(index), Some(name), inventory.topic_idle_limit(source, name))
        });
        for (index, topic, limit) in
            of_topics.chain([(None, None, inventory.source_idle_limit(source))])
        {
            let Some(limit) = limit else { continue };
            let new =
                Watched { topic: topic.cloned(), limit, bytes: 0, last_message: now, period: None };
            watch.watched.insert(index, Watched { limit, ..known.remove(&index).unwrap_or(new) });
        }
        (!watch.watched.is_empty()).then_some(watch)
    }

    /// Returns whether a period has begun, changed or ended.
    pub fn sweep(&mut self, now: Time, session: &SessionView<'_>, shared: &Shared) -> bool {
        let SessionView { liveness, topics, timers, unseen } = *session;
        let Some(last_heard) = liveness.last_heard() else { return false };
        if unseen > self.unseen.0 {
            self.unseen.1 = last_heard;
        }
        self.unseen.0 = unseen;
        let is_alive = !liveness.is_overdue(now, timers);
        let wall = shared.clock().wall(now);
        // Most topics share their hours, and working out hours takes microseconds.
        let mut last_hours: Option<(Up, Option<OpenHours>)> = None;
        let mut changed = false;
        for (&index, watched) in &mut self.watched {
            let index = index.filter(|_| !topics.is_partial());
            let bytes = index.map(|index| topics.bytes(index));
            let last_message = match bytes {
                Some(bytes) if std::mem::replace(&mut watched.bytes, bytes) == bytes => {
                    watched.last_message
                }
                _ => liveness.last_message().max(watched.last_message),
            };
            let has_resumed =
                last_message > std::mem::replace(&mut watched.last_message, last_message);
            let IdleLimit { max_idle, hours } = watched.limit;
            // An original that the sensor did not see may have been this topic's. That excuses a
            // topic only once, or steady loss would hide a frozen topic.
            let maybe_sent = if index.is_some() {
                self.unseen.1.min(last_message + max_idle)
            } else {
                self.unseen.1
            };
            let start =
                shared.health.silence_start(last_heard, last_message, max_idle).max(maybe_sent);
            let start = start.max(shared.health.last_quiet);
            let is_over_limit = start + max_idle <= now && !liveness.has_exited();
            let stale_at = is_over_limit.then(|| {
                let open = match last_hours {
                    Some((known, open)) if known == hours => open,
                    _ => {
                        last_hours
                            .insert((hours, shared.config.inventory.open_hours(hours, wall)))
                            .1
                    }
                }?;
                Some(stale_at(start, now - wall.since(open.since), max_idle, open.start_grace))
            });
            let stale_at = stale_at.flatten().filter(|&at| at <= now);

            let has_ended = has_resumed || stale_at.is_none();
            if let Some(mut period) = watched.period.take_if(|_| has_ended) {
                period.until = Some(if has_resumed { last_message } else { now });
                changed = true;
                // A source that was not heard, and whose originals went unseen, was not idle.
                if period.source_was_alive || self.unseen.1 <= period.since {
                    if self.longest.as_ref().is_none_or(|it| it.length(now) <= period.length(now)) {
                        self.longest = Some(period.clone());
                    }
                    self.latest = Some(period);
                }
            }
            if let Some(stale_at) = stale_at {
                changed |=
                    watched.period.as_ref().is_none_or(|it| is_alive && !it.source_was_alive);
                let period = watched.period.get_or_insert_with(|| IdlePeriod {
                    topic: watched.topic.clone().filter(|_| index.is_some()),
                    max_idle,
                    since: last_message,
                    stale_at,
                    until: None,
                    source_was_alive: false,
                });
                period.source_was_alive |= is_alive;
            }
        }
        changed
    }

    pub fn report(&self, topics: &Topics) -> Box<Idleness> {
        let under_way = self.watched.values().filter_map(|it| it.period.as_ref());
        let over = self.latest.iter().chain(&self.longest);
        Box::new(Idleness {
            periods: under_way.take(MAX_REPORTED).chain(over).cloned().collect(),
            judges_source_only: topics.is_partial() && self.watched.keys().any(Option::is_some),
        })
    }
}

/// When a pause from `start` passes its limit. A feed that has not yet sent since the hours began
/// has the start grace too.
fn stale_at(start: Time, opened: Time, max_idle: Duration, start_grace: Duration) -> Time {
    if start >= opened { start + max_idle } else { opened + max_idle.max(start_grace) }
}

/// Says on which live sessions a topic's `max_idle` is applied to the whole source.
pub fn warning(sessions: &[Arc<Session>]) -> Option<Warning> {
    let is_batched = |it: &&Arc<Session>| {
        it.exit.is_none() && it.evidence.idleness.as_ref().is_some_and(|it| it.judges_source_only)
    };
    let sources: Vec<_> = sessions.iter().filter(is_batched).map(|it| it.source.endpoint).collect();
    let message = format!(
        "max_idle is judged for the whole source, and not for each topic, on {} ({}): the sensor sees only the first message of each batch; capture with AF_XDP to see them all",
        counted(sources.len() as u64, "session"),
        list(&sources, sources.len(), 3)
    );
    (!sources.is_empty()).then_some(Warning { code: WarningCode::TopicIdleNotJudged, message })
}
