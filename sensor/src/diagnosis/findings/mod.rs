//! What is wrong with each session, the evidence, and what to change.

mod exit;
mod layout;
mod origin;
mod overload;
mod timers;

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::net::SocketAddrV4;

use crate::config::Config;
use crate::report::{Finding, FindingCode, Report, Session, Severity, TimerRanges};

/// Receivers of one session that get a finding of one kind.
const MOST_RECEIVERS: usize = 10;

/// One session under examination.
struct Case<'a> {
    session: &'a Session,
    source: SocketAddrV4,
    config: &'a Config,
    report: &'a Report,
    ranges: LazyCell<TimerRanges, Box<dyn FnOnce() -> TimerRanges + 'a>>,
}

/// A finding, and how much harm it stands for among those of its kind.
struct Weighed(Finding, u64);

struct Text {
    summary: String,
    evidence: String,
    remedy: String,
}

impl Case<'_> {
    fn finding(&self, code: FindingCode, severity: Severity, harm: u64, text: Text) -> Weighed {
        let Text { summary, evidence, remedy } = text;
        let source = Some(self.session.source);
        Weighed(Finding { code, severity, source, receiver: None, summary, evidence, remedy }, harm)
    }

    fn share_of_originals(&self, datagrams: u64) -> f64 {
        datagrams as f64 / (self.session.data.originals + self.session.data.unseen).max(1) as f64
    }

    /// Every network loses a little. That is worth knowing, but is no warning.
    fn severity_of_losing(&self, datagrams: u64) -> Severity {
        const FEW: u64 = 10;
        let notable = datagrams >= FEW
            && self.share_of_originals(datagrams) >= self.config.alerts.notable_loss_ratio;
        if notable { Severity::Warning } else { Severity::Info }
    }

    /// The UDP payload of an average original.
    fn datagram_bytes(&self) -> u64 {
        self.session.tally.traffic.bytes[0] / self.session.data.originals.max(1)
    }
}

impl Weighed {
    fn about(mut self, receiver: impl ToString) -> Self {
        self.0.receiver = Some(receiver.to_string());
        self
    }
}

/// Fills in the report's findings.
pub fn diagnose(report: &mut Report, config: &Config) {
    let mut found = Vec::new();
    for session in &report.sessions {
        let ranges = LazyCell::new(Box::new(|| session.timers.ranges()) as Box<dyn FnOnce() -> _>);
        let case = Case { session, source: session.source.endpoint, config, report, ranges };
        found.extend(exit::before_recovery(&case));
        found.extend(exit::stranded_messages(&case));
        found.extend(timers::window_too_small(&case));
        found.extend(timers::backoff_below_ignore_interval(&case));
        found.extend(timers::um_config_mismatch(&case));
        found.extend(overload::nak_storm(&case));
        found.extend(overload::slow_receivers(&case));
        found.extend(overload::retransmit_rate_limited(&case));
        found.extend(origin::upstream(&case));
        found.extend(origin::receiver_side(&case));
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
