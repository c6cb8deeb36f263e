//! Counts the frames that a card lost, from the standard counters and the driver's own.

use std::collections::HashMap;
use std::time::Duration;

use sensor_core::time::Time;

use super::drivers::{Counter, Driver};
use crate::capture::ethtool::{Ethtool, StatisticsBuffer};
use crate::capture::netlink::{LinkStatus, ReceiveErrors};

/// To give one of its own counters, a driver collects all of them, some from the firmware.
const NAMED_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Frames for which the card had no room.
    pub overruns: u64,
    pub wrong_length: u64,
    pub crc_errors: u64,
}

/// Follows the counters of one interface.
pub struct CardCounters {
    tally: Tally,
    named: NamedCounters,
    next_named: Time,
}

impl CardCounters {
    /// What the card has counted so far is left out.
    pub fn start(status: &LinkStatus) -> CardCounters {
        let driver = Ethtool::of_index(status.index).and_then(|it| it.driver());
        let driver = Driver::named(&driver.unwrap_or_default());
        let (tally, named) = (Tally::new(driver), NamedCounters::new(driver));
        let mut counters = CardCounters { tally, named, next_named: Time::default() };
        counters.news(status, Time::default());
        counters
    }

    /// All that the card has counted since its counters were last reset.
    pub fn totals(status: &LinkStatus) -> Counts {
        CardCounters::start(status).tally.add_up(|it| it.last)
    }

    /// What the card has counted since the last call.
    pub fn news(&mut self, status: &LinkStatus, now: Time) -> Counts {
        let mut named = Vec::new();
        if !self.named.wanted.is_empty() && now >= self.next_named {
            self.next_named = now + NAMED_INTERVAL;
            named = Ethtool::of_index(status.index)
                .and_then(|ethtool| self.named.read(&ethtool))
                .unwrap_or_default();
        }
        self.tally.news(&status.errors, &named)
    }
}

/// A driver's own counters, as `ethtool -S` lists them.
trait Statistics {
    fn names(&self) -> Option<Vec<String>>;
    /// Fails if they do not fit in `buffer`.
    fn values(&self, buffer: &mut StatisticsBuffer) -> Option<Vec<u64>>;
}

impl Statistics for Ethtool {
    fn names(&self) -> Option<Vec<String>> {
        self.statistic_names()
    }

    fn values(&self, buffer: &mut StatisticsBuffer) -> Option<Vec<u64>> {
        self.statistics(buffer)
    }
}

struct NamedCounters {
    wanted: Vec<&'static str>,
    layout: Option<Layout>,
}

/// Where the wanted counters are in the driver's list.
struct Layout {
    places: Vec<(&'static str, usize)>,
    len: usize,
    buffer: StatisticsBuffer,
}

impl NamedCounters {
    fn new(driver: &Driver) -> NamedCounters {
        let wanted = driver.overruns.iter().copied().flatten().filter_map(|it| match it {
            Counter::Named(name) => Some(*name),
            _ => None,
        });
        NamedCounters { wanted: wanted.collect(), layout: None }
    }

    fn read(&mut self, card: &impl Statistics) -> Option<Vec<(&'static str, u64)>> {
        // Each queue has counters in the list. So with other queues, the wanted ones move.
        self.layout.as_mut().and_then(|layout| layout.read(card)).or_else(|| {
            let names = card.names()?;
            let place = |&name| Some((name, names.iter().position(|it| it == name)?));
            let places = self.wanted.iter().filter_map(place).collect();
            let buffer = StatisticsBuffer::for_counters(names.len())?;
            self.layout.insert(Layout { places, len: names.len(), buffer }).read(card)
        })
    }
}

impl Layout {
    fn read(&mut self, card: &impl Statistics) -> Option<Vec<(&'static str, u64)>> {
        let values = card.values(&mut self.buffer).filter(|it| it.len() == self.len)?;
        Some(self.places.iter().map(|&(name, place)| (name, values[place])).collect())
    }
}

/// Turns readings of the counters into counts in which no frame is twice.
struct Tally {
    driver: &'static Driver,
    counters: HashMap<Counter, Progress>,
    reported: Counts,
}

struct Progress {
    last: u64,
    /// Since the first reading, through any reset.
    increase: u64,
}

impl Tally {
    fn new(driver: &'static Driver) -> Tally {
        Tally { driver, counters: HashMap::new(), reported: Counts::default() }
    }

    fn news(&mut self, errors: &ReceiveErrors, named: &[(&'static str, u64)]) -> Counts {
        let standard = [
            (Counter::Missed, errors.missed),
            (Counter::Fifo, errors.fifo),
            (Counter::Over, errors.over),
            (Counter::Length, errors.length),
            (Counter::Crc, errors.crc),
        ];
        let named = named.iter().map(|&(name, value)| (Counter::Named(name), value));
        for (counter, value) in standard.into_iter().chain(named) {
            let it = self.counters.entry(counter).or_insert(Progress { last: value, increase: 0 });
            // After a reset, a counter starts again at 0. A small step back is only a correction.
            let was_reset = value < it.last / 2;
            it.increase += if was_reset { value } else { value.saturating_sub(it.last) };
            it.last = value;
        }
        // Two counters of the same frames may show them at different times. So compare totals.
        let total = self.add_up(|it| it.increase);
        let before = std::mem::replace(&mut self.reported, total);
        Counts {
            overruns: total.overruns - before.overruns,
            wrong_length: total.wrong_length - before.wrong_length,
            crc_errors: total.crc_errors - before.crc_errors,
        }
    }

    fn add_up(&self, part: fn(&Progress) -> u64) -> Counts {
        let of = |counter: &Counter| self.counters.get(counter).map_or(0, part);
        let places = self.driver.overruns.iter();
        Counts {
            overruns: places.filter_map(|same| same.iter().map(of).max()).sum(),
            wrong_length: of(&Counter::Length),
            crc_errors: of(&Counter::Crc),
        }
    }
}

#[cfg(test)]
mod tests;
