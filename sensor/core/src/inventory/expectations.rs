//! What the inventory expects of a source: its pauses, its restarts, and the pair it belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Entry, Inventory, Subject, Up};
use crate::time::WallTime;

#[derive(Clone, Debug, Default)]
pub struct Expectations {
    /// How long the source may be away before anyone is told.
    pub restart_grace: Option<Duration>,
    pub leg: Option<Arc<Leg>>,
}

/// One of several feeds with the same content.
#[derive(Debug)]
pub struct Leg {
    pub pair: String,
    pub name: String,
    /// Trouble on this leg is only a warning while another leg is well.
    pub other_leg_covers: bool,
}

/// The longest time without a message, and the hours in which that limit applies.
#[derive(Clone, Copy, Debug)]
pub struct IdleLimit {
    pub max_idle: Duration,
    pub hours: Up,
}

/// The hours that are under way.
#[derive(Clone, Copy)]
pub struct OpenHours {
    /// Zero for hours with no start.
    pub since: WallTime,
    pub start_grace: Duration,
}

/// The most specific entry of each leg, by the names of the pair and the leg.
pub(super) type Pairs = BTreeMap<String, BTreeMap<String, usize>>;

pub(super) fn pairs(entries: &[Entry]) -> Pairs {
    let mut pairs = Pairs::new();
    for (position, entry) in entries.iter().enumerate() {
        if let Some(leg) = &entry.expectations.leg {
            let legs = pairs.entry(leg.pair.clone()).or_default();
            legs.entry(leg.name.clone()).or_insert(position);
        }
    }
    pairs
}

impl Inventory {
    /// Whether any entry has `max_idle`, `restart_grace`, `pair`, `link_speed` or `rate_limit`.
    pub fn has_expectations(&self) -> bool {
        self.has_expectations
    }

    /// Each comes from the most specific entry that has it.
    pub fn expectations(&self, subject: &Subject) -> Expectations {
        let all = || self.matching(subject).map(|position| &self.entries[position].expectations);
        Expectations {
            restart_grace: all().find_map(|it| it.restart_grace),
            leg: all().find_map(|it| it.leg.clone()),
        }
    }

    /// The limit for the source as a whole. It comes from an entry without a `topic`.
    pub fn source_idle_limit(&self, source: &Subject) -> Option<IdleLimit> {
        self.idle_limit(source, false)
    }

    /// The limit for one topic of a source. It comes from an entry with a `topic`.
    pub fn topic_idle_limit(&self, source: &Subject, topic: &str) -> Option<IdleLimit> {
        let Subject { endpoint, host, group, .. } = *source;
        self.idle_limit(&Subject { endpoint, host, group, topics: vec![topic] }, true)
    }

    fn idle_limit(&self, subject: &Subject, of_topic: bool) -> Option<IdleLimit> {
        let entries = self.matching(subject).map(|position| &self.entries[position]);
        let mut entries = entries.filter(|entry| entry.selector.topic.is_some() == of_topic);
        let max_idle = entries.find_map(|entry| entry.max_idle)?;
        Some(IdleLimit { max_idle, hours: self.hours_of(subject) })
    }

    /// The subject's `up`. Without one, the plant's hours.
    pub fn hours_of(&self, subject: &Subject) -> Up {
        let own = self.matching(subject).find_map(|position| self.entries[position].up);
        own.unwrap_or(self.plant.map_or(Up::Always, Up::During))
    }

    /// None outside the hours.
    pub fn open_hours(&self, hours: Up, now: WallTime) -> Option<OpenHours> {
        match hours {
            Up::Always => Some(OpenHours { since: WallTime(0), start_grace: Duration::ZERO }),
            Up::Optional => None,
            Up::During(schedule) => {
                let schedule = &self.schedules[schedule];
                let since = schedule.open_since(now)?;
                Some(OpenHours { since, start_grace: schedule.start_grace })
            }
        }
    }

    /// Whether the entry's hours are under way, and it has had its time to start.
    pub fn is_due(&self, entry: &Entry, now: WallTime) -> bool {
        let open = self.open_hours(self.hours_of(&entry.selector.example()), now);
        open.is_some_and(|open| now.since(open.since) >= open.start_grace)
    }

    pub fn pair_names(&self) -> impl Iterator<Item = &str> {
        self.pairs.keys().map(String::as_str)
    }

    /// The name of each leg of the pair, with the most specific entry of that leg.
    pub fn legs(&self, pair: &str) -> impl Iterator<Item = (&str, &Entry)> {
        let legs = self.pairs.get(pair).into_iter().flatten();
        legs.map(|(name, &position)| (name.as_str(), &self.entries[position]))
    }
}
