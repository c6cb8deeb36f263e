//! What is wrong with each session, the evidence, and what to change.

mod exit;
mod layout;
mod origin;
mod overload;
mod remedy;
mod timers;
mod unrecovered;

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::net::SocketAddrV4;
use std::time::Duration;

use remedy::Remedy;

use super::thresholds::FEWEST_NOTABLE;
use crate::config::CoreConfig;
use crate::profile::Profile;
use crate::report::{Finding, FindingCode, LossPeriod, Report, Session, Severity, TimerRanges};
use crate::words::time_of_day;

/// At most this many receivers of one session get a finding of the same kind.
const MAX_RECEIVERS: usize = 10;

/// What a finding may look at: one session, its report and the config.
struct Case<'a> {
    session: &'a Session,
    source: SocketAddrV4,
    config: &'a CoreConfig,
    report: &'a Report,
    ranges: LazyCell<TimerRanges, Box<dyn FnOnce() -> TimerRanges + 'a>>,
}

/// A finding and its weight, which orders findings of the same severity and kind.
struct Weighed(Finding, u64);

struct Text<'a> {
    summary: String,
    evidence: String,
    remedy: Remedy<'a>,
}

impl Case<'_> {
    fn finding(&self, code: FindingCode, severity: Severity, harm: u64, text: Text<'_>) -> Weighed {
        let (summary, evidence, remedy) = (text.summary, text.evidence, text.remedy.into_text());
        let source = Some(self.session.source);
        Weighed(Finding { code, severity, source, receiver: None, summary, evidence, remedy }, harm)
    }

    fn profile(&self) -> &Profile {
        &self.session.evidence.profile
    }

    fn remedy(&self) -> Remedy<'_> {
        Remedy::new(self.profile())
    }

    fn periods(&self) -> impl Iterator<Item = &LossPeriod> {
        self.session.evidence.periods.iter().map(AsRef::as_ref)
    }

    /// Runs `find` on each period, and keeps the most severe finding for each receiver.
    fn in_worst_periods(&self, find: fn(&Self, &LossPeriod) -> Option<Weighed>) -> Vec<Weighed> {
        let mut found: Vec<_> = self.periods().filter_map(|period| find(self, period)).collect();
        found.sort_by_key(|Weighed(it, harm)| (it.receiver.clone(), Reverse((it.severity, *harm))));
        found.dedup_by(|a, b| a.0.receiver == b.0.receiver);
        found
    }

    /// As in "the minute from 14:30:01.250".
    fn minute(&self, period: &LossPeriod) -> String {
        format!("the minute from {}", time_of_day(self.report.clock.wall(period.began)))
    }

    /// Every network loses a little. That is worth knowing, but is no warning.
    fn severity_of_losing(&self, period: &LossPeriod, datagrams: u64) -> Severity {
        let notable = datagrams >= FEWEST_NOTABLE
            && period.share(datagrams) >= self.config.alerts.notable_loss_ratio;
        if notable { Severity::Warning } else { Severity::Info }
    }

    fn worst_severity_of_losing(&self, datagrams: fn(&LossPeriod) -> u64) -> Severity {
        let severities = self.periods().map(|it| self.severity_of_losing(it, datagrams(it)));
        severities.max().unwrap_or(Severity::Info)
    }

    /// The NAK generation interval: the configured one, or the nearest that fits the wire.
    fn generation(&self) -> Duration {
        let configured = self.profile().timers.nak_generation_interval;
        let on_wire = self.ranges.nak_generation_interval.as_ref();
        on_wire.map_or(configured, |range| range.nearest(configured))
    }

    /// The shortest that a receiver's NAK generation interval may be, in milliseconds.
    fn shortest_generation(&self) -> u64 {
        let configured = self.profile().values("transport_lbtrm_nak_generation_interval").first();
        let on_wire = self.ranges.nak_generation_interval.as_ref().filter(|it| it.max.is_some());
        let on_wire = on_wire.map(|range| (range.min * 1e3) as u64);
        configured.copied().or(on_wire).unwrap_or(u64::MAX).min(millis(self.generation()))
    }

    /// A sentence on how the application may still get lost messages. Usually empty.
    fn other_recovery(&self) -> String {
        self.profile().other_recovery_note().map(|note| format!(" {note}.")).unwrap_or_default()
    }

    /// The UDP payload of an average original.
    fn datagram_bytes(&self) -> u64 {
        self.session.tally.traffic.bytes[0] / self.session.data.originals.max(1)
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

impl Weighed {
    fn about(mut self, receiver: impl ToString) -> Self {
        self.0.receiver = Some(receiver.to_string());
        self
    }
}

pub fn fill_in(report: &mut Report, config: &CoreConfig) {
    let mut found = Vec::new();
    for session in &report.sessions {
        let ranges = LazyCell::new(Box::new(|| session.timers.ranges()) as Box<dyn FnOnce() -> _>);
        let case = Case { session, source: session.source.endpoint, config, report, ranges };
        found.extend(exit::before_recovery(&case));
        found.extend(exit::stranded_messages(&case));
        found.extend(unrecovered::unrecovered_loss(&case));
        found.extend(unrecovered::naks_rejected(&case));
        found.extend(unrecovered::burst_loss(&case));
        found.extend(timers::window_too_small(&case));
        found.extend(case.in_worst_periods(timers::backoff_below_ignore_interval));
        found.extend(timers::um_config_mismatch(&case));
        found.extend(overload::nak_storm(&case));
        found.extend(overload::slow_receivers(&case));
        found.extend(case.in_worst_periods(overload::retransmit_rate_limited));
        found.extend(case.in_worst_periods(origin::upstream));
        found.extend(case.in_worst_periods(origin::receiver_side));
        found.extend(layout::topics_share_session(&case));
        found.extend(layout::ip_fragmentation(&case));
    }
    found.sort_by_key(|Weighed(finding, harm)| {
        (Reverse(finding.severity), finding.code, Reverse(*harm))
    });
    let all = found.len();
    // One fault on every session must not push the other kinds out.
    let most_of_a_kind =
        if all > config.limits.findings { config.limits.findings.div_ceil(4) } else { all };
    let kinds = found.chunk_by(|a, b| (a.0.severity, a.0.code) == (b.0.severity, b.0.code));
    let kept = kinds.flat_map(|kind| kind.iter().take(most_of_a_kind)).take(config.limits.findings);
    report.findings = kept.map(|Weighed(finding, _)| finding.clone()).collect();
    report.findings_omitted = (all - report.findings.len()) as u64;
}
