//! Writes and reads minutes. A thousand sessions have 43 million in a month, so each minute is
//! one compressed row that refers to its sessions by number.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use rusqlite::{OptionalExtension, params};
use sensor_core::past::{Counts, LossSums, Minutes};
use sensor_core::report::Names;
use sensor_core::time::{Span, WallTime};
use serde::{Deserialize, Serialize};

use super::compressed::{compress, decompress};
use super::{HistoryReader, RecordWriter, micros, wall_time};
use crate::sync::lock;

/// A party's row is written this far ahead, so that it outlasts its minutes and is seldom written.
const PARTY_LEAD: Duration = Duration::from_hours(1);
/// For the counts that had no room for a row of their own. No party has this id.
const NO_PARTY: i64 = 0;

/// By the minute's number since 1970.
type StoredMinutes = BTreeMap<u32, StoredMinute>;

/// The first three are columns, which compress better than rows.
#[derive(Default, Serialize, Deserialize)]
struct StoredMinute {
    /// Each session's id, minus the one before.
    sources: Vec<i64>,
    originals: Vec<u64>,
    bytes: Vec<u64>,
    /// The ids of a session and of a host.
    losses: Vec<(i64, i64, LossSums)>,
    /// The whole plant: the second in the minute, and its originals, lost and unrecovered.
    seconds: Vec<(u8, u64, i64, i64)>,
}

/// A session or a host.
#[derive(Default)]
pub struct Party {
    /// A source string, or a host's address.
    pub address: String,
    pub names: Names,
}

/// The ids are for [`HistoryReader::party`].
pub enum MinuteRow<'a> {
    Traffic { minute: u32, source: i64, originals: u64, bytes: u64 },
    Losses { minute: u32, source: i64, host: i64, sums: &'a LossSums },
    Second(u64, Counts),
}

impl RecordWriter<'_> {
    pub(super) fn minutes(&self, minutes: &Minutes) -> Result<()> {
        let Minutes { start, end, sources, hosts, seconds } = minutes;
        let mut traffic = Vec::with_capacity(sources.len());
        // In the order of their names, so that new sessions get their ids in that order.
        for (&(minute, source), row) in BTreeMap::from_iter(sources) {
            traffic.push((minute, self.party(source, &row.names)?, row.originals, row.bytes));
        }
        traffic.sort_unstable();
        let (mut stored, mut before) = (StoredMinutes::new(), 0);
        for (minute, id, originals, bytes) in traffic {
            let minute = stored.entry(minute).or_default();
            minute.sources.push(id - if minute.sources.is_empty() { 0 } else { before });
            minute.originals.push(originals);
            minute.bytes.push(bytes);
            before = id;
        }
        for (&(minute, parties), row) in BTreeMap::from_iter(hosts) {
            let source = self.party(parties.map(|it| it.0), &row.source_names)?;
            let host = self.party(parties.map(|it| it.1), &row.host_names)?;
            stored.entry(minute).or_default().losses.push((source, host, row.losses.clone()));
        }
        for (&second, it) in seconds {
            let minute = stored.entry((second / 60) as u32).or_default();
            minute.seconds.push(((second % 60) as u8, it.originals, it.lost, it.unrecovered));
        }
        let earliest =
            stored.keys().next().map_or(*start, |&first| WallTime::of_minute(first).min(*start));
        let counts = compress(&stored)?;
        // Otherwise a file that is read twice would count twice.
        self.execute(
            "UPDATE minutes SET counts = x'' WHERE ended > ? AND began < ? AND run != ?",
            params![start.micros(), end.micros(), self.run],
        )?;
        self.execute(
            "INSERT INTO minutes (written, began, ended, earliest, run, counts) VALUES (?, ?, ?, ?, ?, ?)",
            params![self.written, start.micros(), end.micros(), earliest.micros(), self.run, counts],
        )
    }

    fn party(&self, address: Option<impl ToString>, names: &Names) -> Result<i64> {
        let Some(address) = address else { return Ok(NO_PARTY) };
        let (address, names) = (address.to_string(), serde_json::to_string(names)?);
        let select = "SELECT id FROM parties WHERE address = ? AND names = ? AND written >= ?";
        let values = params![address, names, self.written];
        if let Some(id) = self
            .connection
            .prepare_cached(select)?
            .query_row(values, |row| row.get(0))
            .optional()?
        {
            return Ok(id);
        }
        let mut renew = self.connection.prepare_cached(
            "INSERT INTO parties (address, names, written) VALUES (?1, ?2, ?3)
                ON CONFLICT DO UPDATE SET written = ?3 RETURNING id",
        )?;
        Ok(renew.query_row(params![address, names, self.written + micros(PARTY_LEAD)], |row| {
            row.get(0)
        })?)
    }
}

impl HistoryReader {
    /// Passes each row of these minutes to `add`. Returns the times that were counted. A damaged
    /// record is left out of both, and so is what was counted during `except`.
    pub fn minutes(
        &self,
        minutes: Range<u32>,
        except: Span<WallTime>,
        mut add: impl FnMut(MinuteRow<'_>),
    ) -> Result<Vec<Span<WallTime>>> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(
            "SELECT began, ended, counts FROM minutes INDEXED BY minutes_by_end
                WHERE ended >= ? AND earliest < ? AND (began < ? OR began >= ?)",
        )?;
        let [since, until] = [minutes.start, minutes.end].map(WallTime::of_minute);
        let mut rows =
            statement.query([since, until, except.first, except.last].map(WallTime::micros))?;
        let mut counted = Vec::new();
        while let Some(row) = rows.next()? {
            let Some(stored) = decompress::<StoredMinutes>(row, 2) else { continue };
            counted.push(Span::between(wall_time(row.get(0)?), wall_time(row.get(1)?)));
            for (&minute, rows) in stored.iter().filter(|(number, _)| minutes.contains(number)) {
                let mut source = 0_i64;
                for ((step, &originals), &bytes) in
                    rows.sources.iter().zip(&rows.originals).zip(&rows.bytes)
                {
                    source = source.wrapping_add(*step);
                    add(MinuteRow::Traffic { minute, source, originals, bytes });
                }
                for &(source, host, ref sums) in &rows.losses {
                    add(MinuteRow::Losses { minute, source, host, sums });
                }
                for &(second, originals, lost, unrecovered) in &rows.seconds {
                    let second = u64::from(minute) * 60 + u64::from(second);
                    add(MinuteRow::Second(second, Counts { originals, lost, unrecovered }));
                }
            }
        }
        Ok(counted)
    }

    /// Those of a session or a host. It has one for each set of names that it has had.
    pub fn party_ids(&self, address: &str) -> Result<Vec<i64>> {
        let connection = lock(&self.0);
        let mut select = connection.prepare_cached("SELECT id FROM parties WHERE address = ?")?;
        Ok(select.query_map([address], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// None if its row has been deleted, or if the counts had no row of their own.
    pub fn party(&self, id: i64) -> Result<Option<Party>> {
        let connection = lock(&self.0);
        let mut select =
            connection.prepare_cached("SELECT address, names FROM parties WHERE id = ?")?;
        let found = select.query_row([id], |row| <(String, String)>::try_from(row)).optional()?;
        Ok(found.map(|(address, names)| Party {
            address,
            names: serde_json::from_str(&names).unwrap_or_default(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddrV4;

    use sensor_core::report::SourceName;
    use sensor_core::time::Nanos;

    use super::*;
    use crate::config::HistoryConfig;
    use crate::history::History;

    /// Each session has its own rate and message size, which vary by a fifth from minute to minute.
    fn busy_minute(minute: u32, random: &mut fastrand::Rng) -> Minutes {
        let (start, end) = (WallTime::of_minute(minute), WallTime::of_minute(minute + 1));
        let mut minutes = Minutes { start, end, ..Minutes::default() };
        for nth in 0..1_000 {
            let endpoint = SocketAddrV4::new((0x0a01_0000 + nth).into(), 14390);
            let source =
                SourceName { endpoint, id: nth, group: "239.1.1.1:14400".parse().unwrap() };
            let row = minutes.sources.entry((minute, Some(source))).or_default();
            row.originals = u64::from(nth + 1) * random.u64(100..120) + random.u64(..100);
            row.bytes = row.originals * random.u64(100..120) + random.u64(..100);
            if random.u8(..20) == 0 {
                let parties = Some((source, (0x0a02_0000 + random.u32(..50)).into()));
                let losses = &mut minutes.hosts.entry((minute, parties)).or_default().losses;
                (losses.lost, losses.recovered) = (10, 10);
                (0..10).for_each(|_| {
                    losses.latency.record(Nanos::from_micros(random.u32(25_000..75_000)))
                });
            }
        }
        for second in u64::from(minute) * 60..u64::from(minute + 1) * 60 {
            let counts = Counts {
                originals: random.u64(500_000..1_500_000),
                lost: random.i64(0..100),
                unrecovered: 0,
            };
            minutes.seconds.insert(second, counts);
        }
        minutes
    }

    #[test]
    fn thirty_days_of_a_thousand_sessions_fit_the_default_size() {
        const MINUTES: u32 = 40;
        let (history, config) = (History::in_memory().unwrap(), HistoryConfig::default());
        let mut random = fastrand::Rng::with_seed(1);
        let mut write = |minute| {
            history.write(&config, |it| it.minutes(&busy_minute(minute, &mut random))).unwrap()
        };
        let sizes = Vec::from_iter((29_000_000..=29_000_000 + MINUTES).map(&mut write));
        let month = (sizes[MINUTES as usize] - sizes[0]) * 30 * 24 * 60 / u64::from(MINUTES);
        assert!(month < config.max_bytes, "{} MiB", month >> 20);
    }
}
