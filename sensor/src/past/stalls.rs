//! A topic's stalls in a span of time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use sensor_core::past::{Coverage, Stall, StallCause, View};
use sensor_core::report::SourceName;
use sensor_core::time::{Span, WallTime};

use super::{Past, blind};
use crate::history::Carrier;

/// What a topic's page shows of the past.
pub struct TopicPast {
    pub span: Span<WallTime>,
    /// The latest first.
    pub stalls: Vec<Stall>,
    pub blind: Vec<Coverage>,
    /// All sessions that are known to have carried it.
    pub sources: Vec<SourceName>,
    /// Stalls up to this time have been deleted. None unless that is within the span.
    pub deleted_through: Option<WallTime>,
}

impl Past<'_> {
    pub fn topic(&self, topic: &str, span: Span<WallTime>) -> Result<TopicPast> {
        let carriers = self.history.carriers(topic)?;
        let mut stalls = self.stalls_of(topic, &carriers, span)?;
        stalls.sort_by_key(|it| {
            (
                Reverse(it.start),
                it.source,
                it.receiver,
                it.cause,
                Reverse(it.seconds),
                it.loss.map(|it| it.sqn),
            )
        });
        // A receiver that lost a run of datagrams waited once.
        stalls.dedup_by_key(|it| (it.start, it.source, it.receiver, it.cause));
        if !self.sending(&carriers, self.clocks.known.last)?.is_empty() {
            stalls.retain(|it| !it.is_gone_for_good());
        }
        let coverage = Vec::from_iter(self.history.coverage(span)?.into_iter().chain(self.running));
        let [deleted, _] = self.history.deleted_through()?;
        Ok(TopicPast {
            span,
            stalls,
            blind: blind::within(span, blind::of_view(&coverage, View::Watching), &coverage),
            sources: carriers.iter().map(|it| it.source).collect(),
            deleted_through: Some(deleted).filter(|&it| it > span.first),
        })
    }

    /// By the topic's name, or its index.
    pub fn stall_counts(&self, span: Span<WallTime>) -> Result<BTreeMap<String, u64>> {
        self.history.stall_counts(span)
    }

    /// The sessions that had begun to send the topic by then, and had not gone.
    pub(super) fn sending(&self, carriers: &[Carrier], at: WallTime) -> Result<Vec<SourceName>> {
        let Some(watch) = self.watch_at(at)? else { return Ok(Vec::new()) };
        let mut sending = Vec::new();
        for carrier in carriers {
            let Some(&began) = carrier.starts.iter().rfind(|it| (watch.first..=at).contains(it))
            else {
                continue;
            };
            let stalls = self.history.stalls(carrier, Span::at(at))?;
            if !stalls.iter().any(|it| it.cause == StallCause::SourceGone && it.start >= began) {
                sending.push(carrier.source);
            }
        }
        Ok(sending)
    }

    /// The run of the sensor that was under way.
    pub(super) fn watch_at(&self, at: WallTime) -> Result<Option<Span<WallTime>>> {
        let coverage =
            Vec::from_iter(self.history.coverage(Span::at(at))?.into_iter().chain(self.running));
        let mut watches = blind::of_view(&coverage, View::Watching).into_iter();
        Ok(watches.find(|it| (it.first..=it.last).contains(&at)))
    }

    pub(super) fn stalls_of(
        &self,
        topic: &str,
        carriers: &[Carrier],
        span: Span<WallTime>,
    ) -> Result<Vec<Stall>> {
        let mut starts = Vec::from_iter(carriers.iter().flat_map(|it| &it.starts).copied());
        starts.sort_unstable();
        let mut stalls = Vec::new();
        for carrier in carriers {
            for mut stall in self.history.stalls(carrier, span)? {
                if stall.ongoing {
                    // Only the next session with the topic, or the sensor's next run, shows the end.
                    let next = starts.get(starts.partition_point(|&it| it <= stall.start));
                    stall.seconds = next.unwrap_or(&self.clocks.known.last).since(stall.start);
                    stall.ongoing = next.is_none();
                }
                let is_index = topic.parse() == Ok(carrier.topic_index);
                stall.topic = stall.topic.or_else(|| (!is_index).then(|| topic.to_owned()));
                stalls.extend(
                    Some(stall).filter(|it| it.seconds > self.threshold && it.end() >= span.first),
                );
            }
        }
        Ok(stalls)
    }
}
