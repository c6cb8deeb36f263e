//! The inventory: the owner of each address, and the hours when each source should be up.

mod capacity;
mod expectations;
mod index;
mod schedule;
mod selector;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

pub use capacity::{BitRate, Capacity};
pub use expectations::{Expectations, IdleLimit, Leg, OpenHours};
use index::Index;
pub use schedule::Schedule;
pub use selector::{Addresses, Selector, TopicPattern};

use jiff::tz::TimeZone;

use crate::time::WallTime;

#[derive(Debug, Default)]
pub struct Inventory {
    /// The most specific first.
    entries: Vec<Entry>,
    index: Index,
    schedules: Vec<Schedule>,
    /// The opening hours of the whole plant, as an index into `schedules`.
    plant: Option<usize>,
    pairs: expectations::Pairs,
    has_expectations: bool,
}

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    /// False if `name` is only the text of the selector.
    pub is_named: bool,
    pub selector: Selector,
    pub labels: BTreeMap<String, String>,
    /// The entry's own labels, and those of the wider entries that cover it.
    pub labels_when_missing: BTreeMap<String, String>,
    pub up: Option<Up>,
    pub um_application: Option<String>,
    pub max_idle: Option<Duration>,
    pub expectations: Expectations,
    pub capacity: Capacity,
}

impl Entry {
    fn is_required(&self) -> bool {
        self.up.is_some() || self.max_idle.is_some()
    }
}

/// When an entry's sources should be up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Up {
    Always,
    /// They may come and go, whatever a wider entry says.
    Optional,
    /// An index into `Inventory::schedules`.
    During(usize),
}

/// What is looked up: a source, or a host.
#[derive(Clone, Debug, Default)]
pub struct Subject<'a> {
    pub endpoint: Option<SocketAddrV4>,
    pub host: Option<Ipv4Addr>,
    pub group: Option<SocketAddrV4>,
    pub topics: Vec<&'a str>,
}

impl<'a> Subject<'a> {
    pub fn session(endpoint: SocketAddrV4, group: SocketAddrV4, topics: Vec<&'a str>) -> Self {
        let group = Some(group).filter(|group| !group.ip().is_unspecified());
        Subject { endpoint: Some(endpoint), host: Some(*endpoint.ip()), group, topics }
    }

    pub fn host(host: Ipv4Addr) -> Self {
        Subject { host: Some(host), ..Subject::default() }
    }

    pub fn group(group: SocketAddrV4) -> Self {
        Subject { group: Some(group), ..Subject::default() }
    }

    fn address(&self) -> Option<Ipv4Addr> {
        self.host.or(self.endpoint.map(|endpoint| *endpoint.ip()))
    }
}

/// An entry that should have a source now.
#[derive(Clone, Copy, Debug)]
pub struct Expected<'a> {
    pub entry: &'a Entry,
    /// When its hours began; zero if it should always be up.
    pub since: WallTime,
    position: usize,
}

impl Inventory {
    /// `plant` is an index into `schedules`.
    pub fn new(mut entries: Vec<Entry>, schedules: Vec<Schedule>, plant: Option<usize>) -> Self {
        entries.sort_by_cached_key(|entry| std::cmp::Reverse(entry.selector.specificity()));
        let index = Index::new(entries.iter().map(|entry| &entry.selector));
        let pairs = expectations::pairs(&entries);
        let has_limit = |it: &Entry| {
            it.max_idle.or(it.expectations.restart_grace).is_some()
                || it.capacity.link_speed.or(it.capacity.rate_limit).is_some()
        };
        let has_expectations = !pairs.is_empty() || entries.iter().any(has_limit);
        let mut inventory = Inventory { entries, index, schedules, plant, pairs, has_expectations };
        inventory.inherit_labels();
        inventory
    }

    /// The plant's. UTC if the inventory gives none.
    pub fn time_zone(&self) -> TimeZone {
        self.plant.map_or(TimeZone::UTC, |plant| self.schedules[plant].time_zone().clone())
    }

    /// A source that never started has no packets to look up, yet its alert must reach the team
    /// that owns its subnet. So an entry takes on the labels of the wider ones that cover it.
    fn inherit_labels(&mut self) {
        for position in 0..self.entries.len() {
            let entry = &self.entries[position];
            let mut labels = entry.labels.clone();
            for other in self.index.candidates(&entry.selector.example()) {
                let other = &self.entries[other];
                if other.selector.covers(&entry.selector) {
                    add_missing(&mut labels, &other.labels);
                }
            }
            self.entries[position].labels_when_missing = labels;
        }
    }

    /// Each label comes from the most specific entry that has it.
    pub fn labels_for(&self, subject: &Subject) -> BTreeMap<String, String> {
        let mut labels = BTreeMap::new();
        for position in self.matching(subject) {
            add_missing(&mut labels, &self.entries[position].labels);
        }
        labels
    }

    /// The names of the matching entries that have one, the most specific first.
    pub fn names_for(&self, subject: &Subject) -> impl Iterator<Item = &str> {
        let entries = self.matching(subject).map(|position| &self.entries[position]);
        entries.filter(|entry| entry.is_named).map(|entry| entry.name.as_str())
    }

    /// The most specific entry with an `um_application` decides.
    pub fn um_application(&self, subject: &Subject) -> Option<&str> {
        self.matching(subject).find_map(|position| self.entries[position].um_application.as_deref())
    }

    pub fn um_applications(&self) -> BTreeSet<&str> {
        self.entries.iter().filter_map(|entry| entry.um_application.as_deref()).collect()
    }

    /// The most specific entry with an `up` decides. Without one, a source with a `max_idle` should
    /// be up in the plant's hours.
    pub fn should_be_up(&self, subject: &Subject, now: WallTime) -> bool {
        self.matching(subject).any(|position| self.entries[position].is_required())
            && self.open_hours(self.hours_of(subject), now).is_some()
    }

    /// The names of the matching entries that raise `LbtSourceMissing`.
    pub fn required_entries(&self, subject: &Subject) -> impl Iterator<Item = &str> {
        let entries = self.matching(subject).map(|position| &self.entries[position]);
        entries.filter(|entry| entry.is_required()).map(|entry| entry.name.as_str())
    }

    pub fn plant_is_closed(&self, now: WallTime) -> bool {
        self.plant.is_some_and(|plant| !self.schedules[plant].is_open(now))
    }

    /// How long the plant has been open: zero while it is closed, and for ever without hours.
    pub fn open_for(&self, now: WallTime) -> Duration {
        let Some(plant) = self.plant else { return Duration::MAX };
        self.schedules[plant].open_since(now).map_or(Duration::ZERO, |since| now.since(since))
    }

    /// The entries that should be up, and have had their time to start.
    pub fn expected(&self, now: WallTime) -> Vec<Expected<'_>> {
        let due: Vec<_> = self.schedules.iter().map(|schedule| schedule.due_since(now)).collect();
        let expected = self.entries.iter().enumerate().filter_map(|(position, entry)| {
            let implied = || entry.max_idle.map(|_| self.hours_of(&entry.selector.example()));
            let since = match entry.up.or_else(implied)? {
                Up::Always => WallTime(0),
                Up::During(schedule) => due[schedule]?,
                Up::Optional => return None,
            };
            Some(Expected { entry, since, position })
        });
        expected.collect()
    }

    /// The expected entries that match none of `present`, at one look-up for each subject.
    pub fn missing<'s>(
        &self,
        now: WallTime,
        present: impl IntoIterator<Item = Subject<'s>>,
    ) -> Vec<Expected<'_>> {
        let mut expected = self.expected(now);
        if !expected.is_empty() {
            let mut seen = vec![false; self.entries.len()];
            for subject in present {
                self.matching(&subject).for_each(|position| seen[position] = true);
            }
            expected.retain(|expected| !seen[expected.position]);
        }
        expected
    }

    /// Indexes into `entries`, the most specific first.
    fn matching(&self, subject: &Subject) -> impl Iterator<Item = usize> {
        let candidates = self.index.candidates(subject).into_iter();
        candidates.filter(move |&position| self.entries[position].selector.matches(subject))
    }
}

fn add_missing(labels: &mut BTreeMap<String, String>, more: &BTreeMap<String, String>) {
    for (name, value) in more {
        if !labels.contains_key(name) {
            labels.insert(name.clone(), value.clone());
        }
    }
}
