//! Compares a running sensor with another sensor, or with a file.
//!
//! Each side is asked for its sessions twice, `--settle` apart. Only packets that were sent before
//! the first request are compared, so a packet that is still on its way never counts as missing.

mod bisect;
mod checkpoint;
mod digest_source;
pub mod digests;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use sensor_core::report::TopicName;
use sensor_core::sqn::{ORIGIN, widen};
use sensor_ebpf::SessionKey;

use self::bisect::Chunk;
pub use self::checkpoint::Checkpoint;
pub use self::digest_source::{DigestSource, RemoteSensor};
use self::digests::{MAX_NUMBERS, Watch, WatchedSession};
use super::result::{Presence, SessionDiff, TimeSpan, Totals, ensure_concurrent};
use super::{Options, Side, try_both};

/// Limits how many answers are in memory at once.
const CHUNKS_PER_ROUND: usize = 32;

/// One session, as each side lists it.
type Listings<'a> = [Option<&'a WatchedSession>; 2];

/// The sequence numbers to compare, for a session that both sides have.
#[derive(Default)]
struct SessionRange {
    sqns: Range<u64>,
    /// Where the last comparison stopped, if a side has since forgotten the numbers that follow.
    forgotten_from: Option<u64>,
    cut_off_at: Option<Side>,
}

/// Starts each session at its number in `next`, and updates `next` for the following comparison.
pub fn compare(
    sides: &[DigestSource; 2],
    next: &mut BTreeMap<String, u32>,
    options: &Options,
) -> Result<Vec<SessionDiff>> {
    let before = try_both(sides, |side| side.watch(options.filter.needs_topics()))?;
    std::thread::sleep(options.settle);
    let after = try_both(sides, |side| side.watch(false))?;
    let is_live = Side::BOTH.map(|side| after[side].until > before[side].until);
    let (earlier, later) = (by_session(&before), by_session(&after));
    // Two live sides are both watching now, whatever their clocks say.
    if is_live != [true; 2] && !later.values().any(|listed| listed.iter().all(Option::is_some)) {
        ensure_concurrent(after.each_ref().map(span))?;
    }
    let sources = later.values().flatten().flatten().map(|session| session.source.to_string());
    let still_known: foldhash::HashSet<_> = sources.collect();
    next.retain(|source, _| still_known.contains(source));

    let (mut sessions, mut chunks) = (Vec::new(), Vec::new());
    for (key, &was) in &earlier {
        let is = later.get(key).copied().unwrap_or_default();
        let Some(source) = is[0].or(is[1]).map(|session| session.source) else { continue };
        if !options.filter.admits(source, &topics(was).iter().collect::<Vec<_>>()) {
            continue;
        }
        if let Some(lacking) = Side::BOTH.into_iter().find(|&side| was[side].or(is[side]).is_none())
        {
            let outside =
                is[lacking.other()].is_some_and(|it| is_outside(it, lacking, &after, is_live));
            sessions.push(SessionDiff::one_sided(source, lacking.other(), outside));
            continue;
        }
        let range = SessionRange::new(was, is, next.get(&source.to_string()), is_live);
        let SessionRange { sqns, forgotten_from, cut_off_at } = range.unwrap_or_default();
        let mut totals = Totals::default();
        if let Some(from) = forgotten_from {
            totals.compare(from, sqns.start - 1, [Presence::Unknown; 2]);
        }
        if !sqns.is_empty() {
            totals.set_range(forgotten_from.unwrap_or(sqns.start), sqns.end - 1);
            next.insert(source.to_string(), sqns.end as u32);
        }
        chunks.extend(sqns.clone().step_by(MAX_NUMBERS as usize).map(|first| {
            let count = (sqns.end - first).min(MAX_NUMBERS.into()) as u32;
            Chunk { session: sessions.len(), first, count }
        }));
        sessions.push(SessionDiff { cut_off_at, ..SessionDiff::shared(source, totals) });
    }
    let ask = |queries: &[_]| try_both(sides, |side| side.blocks(queries));
    for (round, some) in chunks.chunks(CHUNKS_PER_ROUND).enumerate() {
        (options.progress)((round * CHUNKS_PER_ROUND) as u64, Some(chunks.len() as u64));
        bisect::compare(some, &mut sessions, &ask)?;
    }
    Ok(sessions)
}

impl SessionRange {
    fn new(was: Listings, is: Listings, next: Option<&u32>, is_live: [bool; 2]) -> Option<Self> {
        let [a, b] = [is[0]?.range?, is[1]?.range?];
        let near = widen(a[1], ORIGIN);
        let leads = [a, b].map(|[_, last]| widen(last, near));
        let start =
            |side: Side| leads[side] - u64::from([a, b][side][1].wrapping_sub([a, b][side][0]));
        let earlier_leads = was.map(|session| Some(widen(session?.range?[1], near)));
        let sent = earlier_leads.into_iter().flatten().max()?;
        let is_stuck = |side: Side| earlier_leads[side] == Some(leads[side]) && leads[side] < sent;
        let cut_off_at = Side::BOTH.into_iter().find(|&side| is_live[side] && is_stuck(side));
        let next = next.map(|&next| widen(next, near));
        let first = start(Side::A).max(start(Side::B)).max(next.unwrap_or_default());
        let end = (sent.min(leads[0]).min(leads[1]) + 1).max(first);
        let forgotten_from = next.filter(|&next| next < first && first < end);
        Some(SessionRange { sqns: first..end, forgotten_from, cut_off_at })
    }
}

fn by_session(watches: &[Watch; 2]) -> BTreeMap<SessionKey, Listings<'_>> {
    let mut sessions: BTreeMap<_, Listings> = BTreeMap::new();
    for side in Side::BOTH {
        for session in &watches[side].sessions {
            sessions.entry(session.source.into()).or_default()[side] = Some(session);
        }
    }
    sessions
}

fn topics(listed: Listings) -> Vec<TopicName> {
    let topics = listed.into_iter().flatten().flat_map(|session| &session.topics);
    topics
        .map(|it| TopicName { name: it.name.as_deref().map(Into::into), index: it.index })
        .collect()
}

fn nanos(time: jiff::Timestamp) -> u64 {
    u64::try_from(time.as_nanosecond()).unwrap_or_default()
}

fn span(watch: &Watch) -> TimeSpan {
    TimeSpan(nanos(watch.since), nanos(watch.until))
}

/// True if the session ran only while the side `lacking` was not watching. The offset of two live
/// clocks is measured. Other clocks are trusted only if they show that the sides overlap in time.
fn is_outside(
    session: &WatchedSession,
    lacking: Side,
    watches: &[Watch; 2],
    is_live: [bool; 2],
) -> bool {
    let [own, other] = [lacking.other(), lacking].map(|side| span(&watches[side]));
    let active = TimeSpan(nanos(session.first_packet), nanos(session.last_packet));
    match is_live {
        // A live side is still watching, and has had the settle time to see a session that is new.
        [true, true] => active.shifted(other.1.wrapping_sub(own.1) as i64).1 < other.0,
        _ => !own.is_outside(other) && active.is_outside(other),
    }
}
