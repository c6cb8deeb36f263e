//! The documents of `/api/v1/digests`, which describe a sensor's recent originals.

use anyhow::{Result, ensure};
use sensor_core::engine::{OriginalStatus, Recalled, Shard, Watched};
use sensor_core::report::{Report, SourceName};
use sensor_core::time::{Time, WallTime};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use xxhash_rust::xxh3::xxh3_64;

/// The most sequence numbers in one request. This keeps a packet thread's pause short.
pub const MAX_NUMBERS: u32 = 1 << 15;
/// Digests are cut to this length, because some JSON parsers round integers above 53 bits.
const DIGEST_BITS: u32 = 48;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Watch {
    #[schema(value_type = String)]
    pub since: jiff::Timestamp,
    /// The sensor's current time. It stops at the end of a capture file.
    #[schema(value_type = String)]
    pub until: jiff::Timestamp,
    /// The sessions whose source has sent a packet.
    pub sessions: Vec<WatchedSession>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WatchedSession {
    #[serde(deserialize_with = "parse_source")]
    pub source: SourceName,
    #[schema(value_type = String)]
    pub first_packet: jiff::Timestamp,
    #[schema(value_type = String)]
    pub last_packet: jiff::Timestamp,
    /// The first and the last sequence number that are remembered.
    #[schema(value_type = Option<Vec<u32>>)]
    pub range: Option<[u32; 2]>,
    /// Empty unless the request has `topics=true`.
    pub topics: Vec<WatchedTopic>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WatchedTopic {
    pub name: Option<String>,
    pub index: u32,
}

fn parse_source<'de, D: serde::Deserializer<'de>>(from: D) -> Result<SourceName, D::Error> {
    String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
}

impl Watch {
    pub fn of(report: &Report, watched: &[Watched], with_topics: bool) -> Watch {
        let ends = |it: &Watched| (it.source, [*it.sqns.start() as u32, *it.sqns.end() as u32]);
        let ranges: foldhash::HashMap<_, _> = watched.iter().map(ends).collect();
        let sessions = report.sessions.iter().filter_map(|session| {
            let topics = session.topics.iter().filter(|_| with_topics).map(|topic| WatchedTopic {
                name: topic.id.name.as_deref().map(str::to_owned),
                index: topic.id.index,
            });
            Some(WatchedSession {
                source: session.source,
                first_packet: session.first_packet.timestamp(),
                last_packet: session.last_packet.map(WallTime::timestamp)?,
                range: ranges.get(&session.source).copied(),
                topics: topics.collect(),
            })
        });
        let wall = |time: Time| report.clock.wall(time).timestamp();
        let since = wall(report.capture.watching_since);
        Watch { since, until: wall(report.now), sessions: sessions.collect() }
    }
}

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BlockQuery {
    /// A whole source string.
    #[serde(deserialize_with = "parse_source")]
    #[param(value_type = String)]
    pub source: SourceName,
    /// The first sequence number.
    pub first: u32,
    /// How many sequence numbers, up to 32768.
    pub count: u32,
    /// How many sequence numbers go into each digest.
    pub block: u32,
}

impl BlockQuery {
    pub fn check(&self) -> Result<()> {
        let is_valid = [self.count, self.block].iter().all(|it| (1..=MAX_NUMBERS).contains(it));
        ensure!(is_valid, "count and block must be from 1 to {MAX_NUMBERS}");
        Ok(())
    }

    pub fn ask(&self, shard: &Shard) -> Option<Recalled> {
        shard.recall(self.source, self.first, self.count)
    }

    pub fn blocks(&self) -> usize {
        self.count.div_ceil(self.block) as usize
    }
}

/// Inclusive ranges, counted from the first number asked for.
pub type Offsets = Vec<[u32; 2]>;

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Blocks {
    /// For each block, a digest of its originals' numbers and lengths; 0 if it has none.
    pub lengths: Vec<u64>,
    /// For each block, a digest of the payloads that were captured whole.
    pub payloads: Vec<u64>,
    /// Originals that were not seen, as inclusive offsets from `first`. So are the lists below.
    #[schema(value_type = Vec<Vec<u32>>)]
    pub unseen: Offsets,
    /// Dropped by the sensor itself, or not remembered.
    #[schema(value_type = Vec<Vec<u32>>)]
    pub unknown: Offsets,
    #[schema(value_type = Vec<Vec<u32>>)]
    pub naked: Offsets,
    #[schema(value_type = Vec<Vec<u32>>)]
    pub resent: Offsets,
}

impl Blocks {
    /// The query must have passed [`BlockQuery::check`].
    pub fn of(recalled: Option<&Recalled>, query: BlockQuery) -> Blocks {
        let zeros = vec![0; query.blocks()];
        let mut blocks = Blocks { lengths: zeros.clone(), payloads: zeros, ..Blocks::default() };
        let Some((first, statuses)) = recalled else {
            return Blocks { unknown: vec![[0, query.count - 1]], ..blocks };
        };
        for (recalled, offset) in statuses.iter().zip(0..) {
            let sqn = first + u64::from(offset);
            let block = (offset / query.block) as usize;
            match recalled.original {
                OriginalStatus::Seen { len, digest } => {
                    mix(&mut blocks.lengths[block], sqn, len.into());
                    digest.into_iter().for_each(|it| mix(&mut blocks.payloads[block], sqn, it));
                }
                OriginalStatus::Unseen => add(&mut blocks.unseen, offset),
                OriginalStatus::Unknown => add(&mut blocks.unknown, offset),
            }
            if recalled.naked {
                add(&mut blocks.naked, offset);
            }
            if recalled.resent {
                add(&mut blocks.resent, offset);
            }
        }
        blocks
    }
}

fn mix(digest: &mut u64, sqn: u64, value: u32) {
    let hash = xxh3_64(&(sqn << 32 | u64::from(value)).to_le_bytes());
    *digest = (*digest ^ hash >> (u64::BITS - DIGEST_BITS)).max(1);
}

fn add(offsets: &mut Offsets, offset: u32) {
    match offsets.last_mut() {
        Some([_, last]) if *last + 1 == offset => *last = offset,
        _ => offsets.push([offset, offset]),
    }
}
