//! Adds up the minutes of a span: those in the history, and the latest, which may not be there yet.

use std::net::Ipv4Addr;
use std::ops::Range;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use sensor_core::past::{Counts, Coverage, LossSums, Minutes, View};
use sensor_core::report::{LatencySummary, Names, SourceName};
use sensor_core::time::{Span, WallTime};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Past, blind};
use crate::history::{MinuteRow, Party};

const MAX_STEPS: u64 = 480;
const STEP_SECONDS: [u64; 13] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Totals {
    pub originals: u64,
    /// The originals' UDP payload.
    pub bytes: u64,
    pub lost: u64,
    pub recovered: u64,
    pub unrecovered: u64,
    /// Of the unrecovered.
    pub uncertain: u64,
    pub pending: u64,
    /// Null without samples.
    pub recovery_seconds: Option<LatencySummary>,
}

#[derive(Default)]
pub struct Sums {
    originals: u64,
    bytes: u64,
    losses: LossSums,
}

/// Whose counts a series has. Only the whole plant's are kept by the second.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Only {
    Plant,
    Session(SourceName),
    Host(Ipv4Addr),
}

/// Counts in equal steps of time.
pub struct Series {
    /// In seconds since 1970.
    pub first: u64,
    pub step: u64,
    pub counts: Vec<Counts>,
}

pub struct Added {
    /// By a session's id and, for losses, a host's.
    sums: HashMap<(i64, Option<i64>), Sums>,
    parties: HashMap<i64, Party>,
    /// The times that were counted.
    counted: Vec<Span<WallTime>>,
    pub series: Series,
    only: Only,
    /// The ids of the party that `only` names.
    chosen: HashSet<i64>,
}

impl Past<'_> {
    /// The series has the steps that overlap `shown`.
    pub(super) fn add_up(
        &self,
        minutes: Range<u32>,
        shown: Span<WallTime>,
        only: Only,
    ) -> Result<Added> {
        let (sums, parties, counted, chosen) = Default::default();
        let mut added =
            Added { sums, parties, counted, series: Series::new(shown, only), only, chosen };
        if let Some(address) = only.address() {
            added.chosen.extend(self.history.party_ids(&address)?);
        }
        let recent = self.recent_minutes.iter().map(|it| Span::between(it.start, it.end));
        let except = Span::covering(recent).unwrap_or(Span::at(WallTime(0)));
        added.counted = self.history.minutes(minutes.clone(), except, |row| added.add(row))?;
        let ids = added.sums.keys().flat_map(|&(source, host)| host.into_iter().chain([source]));
        for id in HashSet::from_iter(ids) {
            added.parties.extend(self.history.party(id)?.map(|party| (id, party)));
        }
        self.recent_minutes.iter().for_each(|recent| added.add_recent(recent, &minutes));
        // The last second has not been counted yet, and the sensor is not blind in it.
        added
            .counted
            .extend(self.running.map(|it| Span::between(except.last.max(it.start), it.end)));
        Ok(added)
    }

    /// The times of `span` whose counts are missing or in doubt.
    pub(super) fn blind_in(&self, added: &Added, span: Span<WallTime>) -> Result<Vec<Coverage>> {
        let mut blind = blind::within(span, added.counted.clone(), &self.history.coverage(span)?);
        blind.retain(|it| it.view != View::TooManyStalls);
        Ok(blind)
    }
}

impl Added {
    /// Each sum with its session and, for losses, its host. A party may not be known.
    pub fn parts(&self) -> impl Iterator<Item = (Option<&Party>, Option<Option<&Party>>, &Sums)> {
        let party = |id| self.parties.get(&id);
        self.sums.iter().map(move |(&(source, host), sums)| (party(source), host.map(party), sums))
    }

    pub fn totals(&self) -> Totals {
        let mut all = Sums::default();
        self.sums.values().for_each(|part| all.add(part));
        all.totals()
    }

    #[inline]
    fn add(&mut self, row: MinuteRow<'_>) {
        let (minute, parties, counts) = match row {
            MinuteRow::Second(second, counts) if self.only == Only::Plant => {
                return self.series.add(second, counts);
            }
            MinuteRow::Second(..) => return,
            MinuteRow::Traffic { minute, source, originals, bytes } => {
                let sums = self.sums.entry((source, None)).or_default();
                sums.originals = sums.originals.saturating_add(originals);
                sums.bytes = sums.bytes.saturating_add(bytes);
                (minute, [source; 2], Counts { originals, ..Counts::default() })
            }
            MinuteRow::Losses { minute, source, host, sums } => {
                self.sums.entry((source, Some(host))).or_default().losses += sums;
                (
                    minute,
                    [source, host],
                    Counts { originals: 0, lost: sums.lost, unrecovered: sums.unrecovered },
                )
            }
        };
        if !self.chosen.is_empty() && parties.iter().any(|id| self.chosen.contains(id)) {
            self.series.add(u64::from(minute) * 60, counts);
        }
    }

    fn add_recent(&mut self, recent: &Minutes, minutes: &Range<u32>) {
        self.counted.push(Span::between(recent.start, recent.end));
        for (&(minute, source), row) in recent.sources.iter().filter(|it| minutes.contains(&it.0.0))
        {
            let source = self.new_party(source.map(Only::Session), &row.names);
            self.add(MinuteRow::Traffic {
                minute,
                source,
                originals: row.originals,
                bytes: row.bytes,
            });
        }
        for (&(minute, parties), row) in recent.hosts.iter().filter(|it| minutes.contains(&it.0.0))
        {
            let source = self.new_party(parties.map(|it| Only::Session(it.0)), &row.source_names);
            let host = self.new_party(parties.map(|it| Only::Host(it.1)), &row.host_names);
            self.add(MinuteRow::Losses { minute, source, host, sums: &row.losses });
        }
        recent
            .seconds
            .iter()
            .for_each(|(&second, &counts)| self.add(MinuteRow::Second(second, counts)));
    }

    /// Its id is negative, so that it is none of the history's.
    fn new_party(&mut self, party: Option<Only>, names: &Names) -> i64 {
        let Some(address) = party.and_then(Only::address) else { return 0 };
        let id = -1 - self.parties.len() as i64;
        self.parties.insert(id, Party { address, names: names.clone() });
        self.chosen.extend((party == Some(self.only)).then_some(id));
        id
    }
}

impl Only {
    fn address(self) -> Option<String> {
        match self {
            Only::Plant => None,
            Only::Session(source) => Some(source.to_string()),
            Only::Host(host) => Some(host.to_string()),
        }
    }
}

impl Series {
    fn new(shown: Span<WallTime>, only: Only) -> Series {
        let (first, last) = (
            shown.first.second(),
            WallTime(shown.last.0.saturating_sub(1)).max(shown.first).second(),
        );
        let least = ((last - first) / MAX_STEPS + 1).max(if only == Only::Plant { 1 } else { 60 });
        let step = STEP_SECONDS
            .into_iter()
            .find(|&it| it >= least)
            .unwrap_or(least.next_multiple_of(3600));
        let counts = vec![Counts::default(); (last / step - first / step + 1) as usize];
        Series { first: first / step * step, step, counts }
    }

    fn add(&mut self, second: u64, counts: Counts) {
        let place = second.checked_sub(self.first).map(|after| (after / self.step) as usize);
        place
            .and_then(|place| self.counts.get_mut(place))
            .into_iter()
            .for_each(|sum| *sum += counts);
    }
}

impl Sums {
    pub fn add(&mut self, other: &Sums) {
        self.originals = self.originals.saturating_add(other.originals);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.losses += &other.losses;
    }

    pub fn totals(&self) -> Totals {
        let Sums { originals, bytes, ref losses } = *self;
        let [lost, recovered, unrecovered, uncertain] =
            [losses.lost, losses.recovered, losses.unrecovered, losses.uncertain]
                .map(|it| it.max(0) as u64);
        let (pending, recovery_seconds) =
            (lost.saturating_sub(recovered + unrecovered), losses.latency.summary());
        Totals {
            originals,
            bytes,
            lost,
            recovered,
            unrecovered,
            uncertain,
            pending,
            recovery_seconds,
        }
    }
}
