//! The evidence that is stored with an alert. It lets an operator study the alert days later, when
//! its sessions have aged out.

use std::cmp::Reverse;
use std::net::Ipv4Addr;

use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Capture, Finding, Group, Receiver, Report, Session, Timeline};
use sensor_core::time::WallTime;
use serde::Serialize;
use utoipa::ToSchema;

const MAX_SESSIONS: usize = 5;
const MAX_FINDINGS: usize = 20;
const MAX_RECEIVERS: usize = 10;
const MAX_TOPICS: usize = 50;

#[derive(Serialize, ToSchema)]
pub struct AlertEvidence<'a> {
    /// When the evidence was taken, on the capture's clock.
    time: WallTime,
    /// The health of the capture, with the sensor's own drops and warnings.
    capture: &'a Capture,
    findings: Vec<&'a Finding>,
    /// The worst of the sessions that the alert is about.
    sessions: Vec<SessionEvidence<'a>>,
    sessions_omitted: usize,
    /// The multicast groups of `sessions`.
    groups: Vec<&'a Group>,
}

#[derive(Serialize, ToSchema)]
struct SessionEvidence<'a> {
    #[serde(flatten)]
    session: Session,
    #[schema(value_type = Object)]
    timeline: &'a Timeline,
    recovery_histogram: StoredHistogram<'a>,
}

/// Recovery latency. Each count belongs to one upper bound in seconds. The last count is for the
/// recoveries above all bounds.
#[derive(Serialize, ToSchema)]
#[schema(as = Histogram)]
struct StoredHistogram<'a> {
    bounds: &'a [f64],
    counts: &'a [u64],
    /// How many of each count met an NCF.
    after_ncf: &'a [u64],
}

impl<'a> AlertEvidence<'a> {
    pub(super) fn new(report: &'a Report, alert: &Alert, all: &[&'a Session]) -> Self {
        let (host, sessions) = (alert.labels.receiver, &all[..all.len().min(MAX_SESSIONS)]);
        let is_relevant = |finding: &&Finding| match finding.source {
            Some(source) => sessions.iter().any(|session| session.source == source),
            None => true,
        };
        let in_use =
            |group: &&Group| sessions.iter().any(|it| group.group == it.source.group.into());
        let with_timeline = |session: &&'a Session| SessionEvidence {
            session: abridged(session, host),
            timeline: &session.timeline,
            recovery_histogram: StoredHistogram {
                bounds: &sensor_core::report::RECOVERY_BUCKETS,
                counts: &session.tally.recovery.counts,
                after_ncf: &session.evidence.recovery_after_ncf.counts,
            },
        };
        AlertEvidence {
            time: report.clock.wall(report.now),
            capture: &report.capture,
            findings: report.findings.iter().filter(is_relevant).take(MAX_FINDINGS).collect(),
            sessions: sessions.iter().map(with_timeline).collect(),
            sessions_omitted: all.len() - sessions.len(),
            groups: report.groups.iter().filter(in_use).collect(),
        }
    }
}

/// The sessions that the alert is about and that the report still has, the worst first.
pub fn sessions_of<'a>(report: &'a Report, alert: &Alert) -> Vec<&'a Session> {
    let sessions = alert.sessions.iter().filter_map(|source| report.session(source.session_id()));
    let mut sessions = Vec::from_iter(sessions);
    sessions.sort_by_key(|it| Reverse((it.losses.unrecovered(), it.recent.naks, it.last_packet)));
    sessions
}

/// A smaller copy, with only the worst receivers and the busiest topics. Receivers on `host` come
/// first.
pub fn abridged(session: &Session, host: Option<Ipv4Addr>) -> Session {
    let mut session = session.clone();
    session.receivers.sort_by_key(|receiver| !is_on(receiver, host));
    session.receivers_omitted += cut(&mut session.receivers, MAX_RECEIVERS);
    session.topics_omitted += cut(&mut session.topics, MAX_TOPICS);
    session
}

fn is_on(receiver: &Receiver, host: Option<Ipv4Addr>) -> bool {
    Some(*receiver.address.ip()) == host
}

/// Returns how many items it removed.
fn cut<T>(list: &mut Vec<T>, max: usize) -> u64 {
    list.drain(max.min(list.len())..).count() as u64
}
