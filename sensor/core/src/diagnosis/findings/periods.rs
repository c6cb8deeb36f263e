//! Findings that are judged by single minutes, and dated by all the minutes that show them.

use super::{FindingContext, RankedFinding};
use crate::report::{Fault, LossPeriod, Severity, Sighting};
use crate::time::{Span, WallTime};
use crate::words::time_of_day;

impl FindingContext<'_> {
    pub(super) fn periods(&self) -> impl Iterator<Item = &LossPeriod> {
        self.session.evidence.periods.iter().map(AsRef::as_ref)
    }

    fn sightings(&self, period: &LossPeriod) -> impl Iterator<Item = Sighting> {
        period.sightings(self.config.alerts.notable_loss_ratio)
    }

    /// The period's fault that `is_wanted`. Its times are those of all periods that show the same.
    pub(super) fn fault_in(
        &self,
        period: &LossPeriod,
        is_wanted: fn(Fault) -> bool,
    ) -> Option<(Fault, Severity, Span<WallTime>)> {
        let own = self.sightings(period).find(|it| is_wanted(it.fault))?;
        let alike = self.all_sightings.iter().filter_map(|it| it.joined(own));
        Some((own.fault, own.severity, self.during(alike.map(|it| it.seen))?))
    }

    /// Runs `find` on each period, and keeps the most severe finding for each receiver.
    pub(super) fn in_worst_periods(
        &self,
        find: fn(&Self, &LossPeriod) -> Option<RankedFinding>,
    ) -> Vec<RankedFinding> {
        let mut found: Vec<_> = self.periods().filter_map(|period| find(self, period)).collect();
        found.sort_by_key(|it| (it.0.receiver.clone(), it.rank()));
        found.dedup_by(|a, b| a.0.receiver == b.0.receiver);
        found
    }

    /// As in "the minute from 14:30:01.250".
    pub(super) fn minute(&self, period: &LossPeriod) -> String {
        format!("the minute from {}", time_of_day(self.report.clock.wall(period.began)))
    }

    /// Follows a count of one period in a summary, if the finding's times reach beyond that period.
    pub(super) fn if_one_of_many(&self, period: &LossPeriod, seen: Span<WallTime>) -> &'static str {
        let own = self.report.clock.wall_span(Span::between(period.began, period.last_packet));
        if seen.first < own.first || own.last < seen.last { " in one minute" } else { "" }
    }

    /// When the session lost enough `datagrams` for a warning. None if it never did. `is_loss`
    /// picks the faults that count those datagrams.
    pub(super) fn notable_loss(
        &self,
        datagrams: fn(&LossPeriod) -> u64,
        is_loss: fn(Fault) -> bool,
    ) -> Option<Span<WallTime>> {
        let ratio = self.config.alerts.notable_loss_ratio;
        let notable = self
            .periods()
            .filter(|it| it.severity_of_losing(datagrams(it), ratio) > Severity::Info);
        self.during(notable.filter_map(|period| {
            let faults = self
                .sightings(period)
                .filter(|it| it.severity > Severity::Info && is_loss(it.fault));
            // Loss on both sides of the mirror may be notable only in its sum.
            let whole = Span::between(period.began, period.last_packet);
            Span::covering(faults.map(|it| it.seen)).or(Some(whole))
        }))
    }
}
