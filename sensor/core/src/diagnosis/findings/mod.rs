//! What is wrong with each session, the evidence, and what to change.

mod exit;
mod loss_location;
mod overload;
mod remedy;
mod session_layout;
mod timers;
mod unrecovered;

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::net::SocketAddrV4;
use std::time::Duration;

use remedy::Remedy;

use super::thresholds::MIN_NOTABLE_LOSSES;
use crate::config::CoreConfig;
use crate::profile::Profile;
use crate::report::{Finding, FindingCode, LossPeriod, Report, Session, Severity, TimerRanges};
use crate::words::time_of_day;

/// At most this many receivers of one session get a finding of the same kind.
const MAX_RECEIVERS: usize = 10;

/// What a finding may look at: one session, its report and the config.
struct FindingContext<'a> {
    session: &'a Session,
    source: SocketAddrV4,
    config: &'a CoreConfig,
    report: &'a Report,
    ranges: LazyCell<TimerRanges, Box<dyn FnOnce() -> TimerRanges + 'a>>,
}

/// A finding and its weight, which orders findings of the same severity and kind.
struct RankedFinding(Finding, u64);

struct FindingText<'a> {
    summary: String,
    evidence: String,
    remedy: Remedy<'a>,
}

impl FindingContext<'_> {
    fn finding(
        &self,
        code: FindingCode,
        severity: Severity,
        weight: u64,
        text: FindingText<'_>,
    ) -> RankedFinding {
        let (summary, evidence, remedy) = (text.summary, text.evidence, text.remedy.into_text());
        let source = Some(self.session.source);
        RankedFinding(
            Finding { code, severity, source, receiver: None, summary, evidence, remedy },
            weight,
        )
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
    fn in_worst_periods(
        &self,
        find: fn(&Self, &LossPeriod) -> Option<RankedFinding>,
    ) -> Vec<RankedFinding> {
        let mut found: Vec<_> = self.periods().filter_map(|period| find(self, period)).collect();
        found.sort_by_key(|RankedFinding(it, weight)| {
            (it.receiver.clone(), Reverse((it.severity, *weight)))
        });
        found.dedup_by(|a, b| a.0.receiver == b.0.receiver);
        found
    }

    /// As in "the minute from 14:30:01.250".
    fn minute(&self, period: &LossPeriod) -> String {
        format!("the minute from {}", time_of_day(self.report.clock.wall(period.began)))
    }

    /// Every network loses a little. That is worth knowing, but is no warning.
    fn severity_of_losing(&self, period: &LossPeriod, datagrams: u64) -> Severity {
        let notable = datagrams >= MIN_NOTABLE_LOSSES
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

impl RankedFinding {
    fn about(mut self, receiver: impl ToString) -> Self {
        self.0.receiver = Some(receiver.to_string());
        self
    }
}

pub fn fill_in(report: &mut Report, config: &CoreConfig) {
    let mut found = Vec::new();
    for session in &report.sessions {
        let ranges = LazyCell::new(Box::new(|| session.timers.ranges()) as Box<dyn FnOnce() -> _>);
        let ctx =
            FindingContext { session, source: session.source.endpoint, config, report, ranges };
        found.extend(exit::before_recovery(&ctx));
        found.extend(exit::stranded_messages(&ctx));
        found.extend(unrecovered::unrecovered_loss(&ctx));
        found.extend(unrecovered::naks_rejected(&ctx));
        found.extend(unrecovered::burst_loss(&ctx));
        found.extend(timers::window_too_small(&ctx));
        found.extend(ctx.in_worst_periods(timers::backoff_below_ignore_interval));
        found.extend(timers::um_config_mismatch(&ctx));
        found.extend(overload::nak_storm(&ctx));
        found.extend(overload::slow_receivers(&ctx));
        found.extend(ctx.in_worst_periods(overload::retransmit_rate_limited));
        found.extend(ctx.in_worst_periods(loss_location::upstream));
        found.extend(ctx.in_worst_periods(loss_location::receiver_side));
        found.extend(session_layout::topics_share_session(&ctx));
        found.extend(session_layout::ip_fragmentation(&ctx));
    }
    found.sort_by_key(|RankedFinding(finding, weight)| {
        (Reverse(finding.severity), finding.code, Reverse(*weight))
    });
    let all = found.len();
    // One fault on every session must not push the other kinds out.
    let max_of_a_kind =
        if all > config.limits.findings { config.limits.findings.div_ceil(4) } else { all };
    let kinds = found.chunk_by(|a, b| (a.0.severity, a.0.code) == (b.0.severity, b.0.code));
    let kept = kinds.flat_map(|kind| kind.iter().take(max_of_a_kind)).take(config.limits.findings);
    report.findings = kept.map(|RankedFinding(finding, _)| finding.clone()).collect();
    report.findings_omitted = (all - report.findings.len()) as u64;
}
