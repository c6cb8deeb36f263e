//! Why a topic was stale at one moment.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;
use sensor_core::past::{Coverage, Stall, StallCause, View};
use sensor_core::report::SourceName;
use sensor_core::time::{Span, WallTime};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Past, blind, why_text};
use crate::history::{Carrier, Deafness};
use crate::when::{self, When};

/// A stall this near may be the one that the user means.
const NEAR: Duration = Duration::from_secs(60);
const MAX_NEARBY: usize = 3;
const MAX_STALLS: usize = 1_000;
const MAX_SIMILAR: u32 = 5;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Why {
    pub topic: String,
    /// The time that was asked about.
    pub at: WallTime,
    pub answer: Answer,
    /// The answer in words, a paragraph each.
    pub conclusion: Vec<String>,
    /// Those that were under way, the longest first.
    pub stalls: Vec<Stall>,
    pub stalls_omitted: u64,
    /// If there are none, the nearest within a minute.
    pub nearby: Vec<Stall>,
    /// The sessions that carried the topic then.
    pub sources: Vec<SourceName>,
    /// What limited the sensor's view then.
    pub blind: Vec<Coverage>,
    /// The faults of topic resolution and IGMP that touched the topic then, or in the minute before.
    pub deafness: Vec<Deafness>,
    /// Whether `deafness` may lack a fault, because the map lacked packets or entries.
    pub map_incomplete: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Stalled,
    NothingWrong,
    CouldNotSee,
    NoLongerKept,
    /// The sensor has never seen the topic.
    UnknownTopic,
    /// No message of the topic had passed yet.
    NotStarted,
}

impl Past<'_> {
    pub fn why(&self, topic: &str, when: &When) -> Result<Why> {
        let at = when.read(&self.clocks);
        let carriers = self.history.carriers(topic)?;
        let recently = Span::between(when::earlier(at, self.threshold), at);
        let mut coverage = self.history.coverage(recently)?;
        coverage.extend(self.running);
        // A watch that has only just begun is no blindness.
        let watched = self.watch_at(at)?.map_or(Vec::new(), |_| vec![recently]);
        let mut blind = blind::within(recently, watched, &coverage);
        blind.retain(|it| it.view != View::MirrorQuiet || it.end >= at);

        let around = Span::between(
            when::earlier(at, NEAR),
            WallTime(at.0.saturating_add(NEAR.as_nanos() as u64)),
        );
        let (mut stalls, mut nearby): (Vec<_>, Vec<_>) = self
            .stalls_of(topic, &carriers, around)?
            .into_iter()
            .partition(|it| distance(it, at).is_zero());
        let sources = self.sending(&carriers, at)?;
        // The subscribers did not wait for a source that has gone if another has the topic.
        let gone = Vec::from_iter(
            stalls.extract_if(.., |it| it.is_gone_for_good() && !sources.is_empty()),
        );
        // A stall by a source that has gone begins at its last message, but it may have run on.
        let idle = Vec::from_iter(
            stalls.iter().filter(|it| it.cause == StallCause::SourceIdle).map(|it| it.source),
        );
        stalls.retain(|it| it.cause != StallCause::SourceGone || !idle.contains(&it.source));
        stalls.sort_by_key(|it| {
            (Reverse(it.seconds), it.source, it.start, it.receiver, it.loss.map(|it| it.sqn))
        });
        let stalls_omitted = stalls.len().saturating_sub(MAX_STALLS) as u64;
        stalls.truncate(MAX_STALLS);
        nearby.retain(|it| distance(it, at) <= NEAR);
        nearby.sort_by_key(|it| (distance(it, at), it.source, it.receiver));
        nearby.truncate(if stalls.is_empty() { MAX_NEARBY } else { 0 });

        let [deleted, _] = self.history.deleted_through()?;
        let is_later = |it: &Carrier| it.starts.first().is_none_or(|&first| first > at);
        let answer = match () {
            () if !stalls.is_empty() => Answer::Stalled,
            () if at <= deleted => Answer::NoLongerKept,
            () if !blind.is_empty() || at > self.clocks.known.last => Answer::CouldNotSee,
            () if carriers.is_empty() => Answer::UnknownTopic,
            () if deleted == WallTime(0) && carriers.iter().all(is_later) => Answer::NotStarted,
            () => Answer::NothingWrong,
        };
        let similar = match carriers.is_empty() {
            true => Some(self.history.topics_like(topic, MAX_SIMILAR)?),
            false => None,
        };
        let before = Span::between(around.first, at);
        let deafness = self.history.deafness(topic, &carriers, before)?;
        let map_incomplete = self.history.map_was_incomplete(before)?;
        let (topic, conclusion) = (topic.to_owned(), Vec::new());
        let why = Why {
            topic,
            at,
            answer,
            conclusion,
            stalls,
            stalls_omitted,
            nearby,
            sources,
            blind,
            deafness,
            map_incomplete,
        };
        let context = why_text::Context { past: self, when, deleted, gone, similar };
        Ok(Why { conclusion: context.conclusion(&why), ..why })
    }
}

pub(super) fn distance(stall: &Stall, at: WallTime) -> Duration {
    Span::between(stall.start, stall.end()).gap_to(Span::at(at))
}
