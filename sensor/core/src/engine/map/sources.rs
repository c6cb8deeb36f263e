//! What topic resolution says of each LBT-RM session: that its source is alive, or has gone.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::Judging;
use super::members::Members;
use super::topics::Topics;
use crate::report::{Departure, DepartureEvidence, MapFault, MapFaultKind, Session, SourceName};
use crate::time::{Span, Time};

/// An idle source sends a session message every 10 s.
const NO_DATA_AFTER: Duration = Duration::from_secs(30);
/// One unanswered query may be a lost packet.
const MIN_UNANSWERED: u32 = 3;
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// A later join is no reaction to the session's start.
const MAX_JOIN_DELAY: Duration = Duration::from_secs(10);

struct Advertised {
    times: Span,
    topic: Arc<str>,
    /// Those that have had no final advertisement.
    live_topics: i64,
    /// The last advertisement that was not a final one.
    last_live: Time,
    has_answered: bool,
    /// The queries since the last advertisement: when they came, and how many.
    unanswered: Option<(Span, u32)>,
}

#[derive(Default)]
pub struct Sources(HashMap<SourceName, Advertised>);

impl Sources {
    pub fn advertise(
        &mut self,
        source: SourceName,
        topic: &str,
        (at, is_final): (Time, bool),
        live_topics: i64,
    ) {
        let it = self.0.entry(source).or_insert_with(|| Advertised {
            times: Span::at(at),
            topic: topic.into(),
            live_topics: 0,
            last_live: at,
            has_answered: false,
            unanswered: None,
        });
        it.has_answered |=
            it.unanswered.take().is_some_and(|(times, _)| at <= times.last + ANSWER_TIME);
        (it.times.last, it.live_topics) = (at, it.live_topics + live_topics);
        it.last_live = if is_final { it.last_live } else { at };
    }

    pub fn query(&mut self, source: SourceName, at: Time) {
        if let Some(it) = self.0.get_mut(&source) {
            let (times, count) = it.unanswered.get_or_insert((Span::at(at), 0));
            // One packet may ask for several of its topics.
            *count = count.saturating_add(u32::from(*count == 0 || at > times.last));
            times.last = at;
        }
    }

    /// A table that is over its limit drops its older half.
    pub fn limit(&mut self, limit: usize) {
        if self.0.len() > limit {
            let mut times =
                Vec::from_iter(self.0.iter().map(|(source, it)| (it.times.last, *source)));
            let (older, ..) = times.select_nth_unstable(self.0.len() / 2);
            older.iter().for_each(|(_, source)| _ = self.0.remove(source));
        }
    }

    pub fn age(&mut self, oldest: Time, judging: &Judging<'_>) {
        self.0.retain(|&source, it| it.times.last >= oldest || judging.session(source).is_some());
    }

    pub fn departures(&self, judging: &Judging<'_>) -> Vec<Departure> {
        let departure = |(&source, it): (&SourceName, &Advertised)| {
            let is_ignored = |&(times, count): &(Span, u32)| {
                it.has_answered
                    && count >= MIN_UNANSWERED
                    && times.last >= times.first + ANSWER_TIME
                    && judging.blind_until < it.times.last
            };
            let (after, before, evidence) = match it.unanswered.filter(is_ignored) {
                _ if it.live_topics <= 0 && it.last_live < it.times.last => {
                    (it.last_live, it.times.last, DepartureEvidence::FinalAdvertisement)
                }
                Some((times, _)) => {
                    (it.times.last, times.first, DepartureEvidence::UnansweredQueries)
                }
                None => return None,
            };
            let (session, [after, before]) =
                (judging.session(source)?, [after, before].map(|it| judging.clock.wall(it)));
            let after = after.max(session.last_packet?);
            let before = session
                .exit
                .filter(|exit| exit.before >= after)
                .map_or(before, |exit| exit.before.min(before));
            (after <= before).then_some(Departure { source, after, before, evidence })
        };
        let mut all = Vec::from_iter(self.0.iter().filter_map(departure));
        all.sort_by_key(|it| it.source);
        all
    }

    /// Sessions that are advertised while a member of their group gets nothing of them.
    pub fn without_data(&self, members: &Members, judging: &Judging<'_>) -> Vec<MapFault> {
        let last_data = judging.sessions.iter().filter_map(|it| it.heard).map(|it| it.0).max();
        let fault = |(&source, it): (&SourceName, &Advertised)| {
            let (first, last) = (it.times.first.max(judging.blind_until), it.last_live);
            (last.since(first) >= NO_DATA_AFTER && last >= judging.sessions_kept_from)
                .then_some(())?;
            let hosts =
                members.during(*source.group.ip(), Span::between(last - NO_DATA_AFTER, last));
            (!hosts.is_empty()).then_some(())?;
            let heard = judging.session(source).and_then(|it| it.heard).map(|it| it.0);
            let first = first.max(heard.unwrap_or_default());
            (last.since(first) >= NO_DATA_AFTER && (heard.is_some() || last_data? > first))
                .then_some(())?;
            let kind = MapFaultKind::NoData {
                source,
                topic: it.topic.clone(),
                was_heard: heard.is_some(),
            };
            Some((source, judging.fault(Span::between(first, last), hosts, kind)))
        };
        let mut all = Vec::from_iter(self.0.iter().filter_map(fault));
        all.sort_by_key(|it| it.0);
        all.into_iter().map(|it| it.1).collect()
    }
}

pub fn head_loss(
    session: &Session,
    topics: &Topics,
    members: &Members,
    judging: &Judging<'_>,
) -> Option<MapFault> {
    let first =
        Time(session.first_packet.0.saturating_add_signed(judging.clock.0.saturating_neg()));
    session.evidence.began_at_zero.then_some(())?;
    let late =
        members.joins(*session.source.group.ip(), Span::between(first, first + MAX_JOIN_DELAY));
    let asked_for = |host| {
        let mut own = session.topic_names().filter_map(|name| topics.get(name));
        own.find(|it| it.first_asked(host).is_some_and(|at| at < first))
    };
    let late = Vec::from_iter(late.filter_map(|(host, at)| Some((host, at, asked_for(host)?))));
    let &(_, joined, topic) = late.iter().max_by_key(|it| it.1)?;
    let kind = MapFaultKind::HeadLoss { source: session.source, topic: topic.view.name.clone() };
    Some(judging.fault(Span::between(first, joined), late.iter().map(|it| it.0), kind))
}
