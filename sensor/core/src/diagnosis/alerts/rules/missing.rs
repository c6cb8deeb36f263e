//! Entries of the inventory that should have a source, and have none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::stops::{Stop, should_be_up};
use super::{AlertName, Cause, RuleContext};
use crate::inventory::Expected;
use crate::report::{Session, SessionId, Severity};
use crate::time::{Time, WallTime};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct MissingRule {
    found: Vec<Cause<'static>>,
    next_check: Time,
    /// By entry: the session that took over from its source, if that is still running.
    successors: BTreeMap<String, SessionId>,
    /// When the sensor last saw nothing at all.
    last_blind: Time,
}

impl MissingRule {
    fn watching_since(&self, ctx: RuleContext<'_, '_>) -> Time {
        ctx.report.capture.watching_since.max(self.last_blind)
    }

    pub(super) fn has_seen_all(&self, ctx: RuleContext<'_, '_>) -> bool {
        ctx.now >= self.watching_since(ctx) + ctx.config.timers.time_to_see_all_sources()
    }

    pub(super) fn causes(
        &mut self,
        ctx: RuleContext<'_, '_>,
        is_blind: bool,
        stops: &[Stop<'_>],
    ) -> Vec<Cause<'static>> {
        if is_blind {
            self.last_blind = ctx.now;
        }
        if !self.has_seen_all(ctx) {
            self.found.clear();
        } else if ctx.now >= self.next_check {
            self.next_check = ctx.now + CHECK_INTERVAL;
            self.follow_successors(ctx, stops);
            self.found = self.check(ctx, stops);
        }
        self.found.iter_mut().for_each(|cause| cause.at = ctx.now);
        self.found.clone()
    }

    fn follow_successors(&mut self, ctx: RuleContext<'_, '_>, stops: &[Stop<'_>]) {
        for (stop, next) in stops.iter().filter_map(|stop| Some((stop, stop.successor?))) {
            let (id, subject) = (stop.session.source.session_id(), stop.session.subject());
            for entry in ctx.inventory.required_entries(&subject) {
                self.successors.entry(entry.to_owned()).or_insert(id);
            }
            self.successors.values_mut().filter(|it| **it == id).for_each(|it| *it = next);
        }
        self.successors.retain(|_, id| ctx.report.session(*id).is_some_and(|it| it.exit.is_none()));
    }

    fn check(&self, ctx: RuleContext<'_, '_>, stops: &[Stop<'_>]) -> Vec<Cause<'static>> {
        // This alert takes over from an exit's just before that resolves, so the incident stays open.
        let has_alert = |stop: &Stop<'_>| {
            stop.noticed() >= ctx.since + CHECK_INTERVAL * 2
                && should_be_up(ctx, stop.session, ctx.wall(stop.noticed()))
        };
        let accounted_for = stops.iter().filter(|stop| stop.is_awaited() || has_alert(stop));
        let accounted_for = BTreeSet::from_iter(accounted_for.map(|stop| stop.session.source));
        let is_present = |it: &&Session| {
            it.heard.is_some() && (it.exit.is_none() || accounted_for.contains(&it.source))
        };
        let present = ctx.sessions().filter(is_present).map(Session::subject);
        let missing = ctx.inventory.missing(ctx.wall(ctx.now), present);
        missing.iter().filter_map(|expected| self.source_missing(ctx, expected)).collect()
    }

    fn source_missing(
        &self,
        ctx: RuleContext<'_, '_>,
        expected: &Expected<'_>,
    ) -> Option<Cause<'static>> {
        let entry = expected.entry;
        let expectations = ctx.inventory.expectations(&entry.selector.example());
        // The sensor may have started while the source was restarting.
        if ctx.now < self.watching_since(ctx) + expectations.restart_grace.unwrap_or_default() {
            return None;
        }
        let summary = format!("Source {} should be up, and is not", entry.name);
        let hours = match expected.since {
            WallTime(0) => "at all times".to_owned(),
            since => format!("since {since}"),
        };
        let successor = self.successors.get(&entry.name).and_then(|&id| ctx.report.session(id));
        let is_unnamed = |it: &Session| {
            !it.has_stopped() && it.topics.iter().any(|topic| topic.id.name.is_none())
        };
        let doubt = match successor {
            Some(it) => {
                Some(format!(" Its publisher is back as {}, so change the entry.", it.source))
            }
            // Only `up` asks for a page whatever the sensor knows.
            None => (entry.up.is_none()
                && entry.selector.topic.is_some()
                && ctx.sessions().any(is_unnamed))
            .then(|| {
                " It may be among the topics whose advertisements the sensor has not seen."
                    .to_owned()
            }),
        };
        let severity = if doubt.is_some() { Severity::Warning } else { Severity::Critical };
        let doubt = doubt.unwrap_or_default();
        let description =
            format!("The inventory expects it {hours}, and no live session matches it.{doubt}");
        let mut cause = Cause::new(AlertName::SourceMissing, severity, ctx.now);
        cause.labels.entry = Some(entry.name.clone());
        cause.labels.inventory = entry.labels_when_missing.clone();
        let other_legs = expectations.leg.and_then(|leg| ctx.pairs.now(&leg));
        Some(cause.saying(summary, description).on_pairs(other_legs))
    }
}
