//! What a post-mortem needs of an alert, days after its sessions have aged out.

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
#[schema(as = AlertEvidence)]
pub struct Evidence<'a> {
    /// When it was taken, on the capture's clock.
    time: WallTime,
    /// With the sensor's own drops and warnings.
    capture: &'a Capture,
    findings: Vec<&'a Finding>,
    /// The worst of those that the alert is about.
    sessions: Vec<SessionEvidence<'a>>,
    sessions_omitted: usize,
    /// Those of `sessions`.
    groups: Vec<&'a Group>,
}

#[derive(Serialize, ToSchema)]
struct SessionEvidence<'a> {
    #[serde(flatten)]
    session: Session,
    #[schema(value_type = Object)]
    timeline: &'a Timeline,
    recovery_histogram: Histogram<'a>,
}

/// Each count is of the recoveries up to its bound in seconds; the last, of those beyond all.
#[derive(Serialize, ToSchema)]
struct Histogram<'a> {
    bounds: &'a [f64],
    counts: &'a [u64],
    /// Those of `counts` that met an NCF.
    after_ncf: &'a [u64],
}

impl<'a> Evidence<'a> {
    /// `concerned` is from [`concerned`].
    pub(super) fn new(report: &'a Report, alert: &Alert, concerned: &Concerned<'a>) -> Self {
        let (host, sessions) = (alert.labels.receiver, &concerned.worst);
        let bears_on_it = |finding: &&Finding| match finding.source {
            Some(source) => sessions.iter().any(|session| session.source == source),
            None => true,
        };
        let in_use = |group: &&Group| sessions.iter().any(|it| it.source.group == group.group);
        let with_timeline = |session: &&'a Session| SessionEvidence {
            session: abridged(session, host),
            timeline: &session.timeline,
            recovery_histogram: Histogram {
                bounds: &sensor_core::report::RECOVERY_BUCKETS,
                counts: &session.tally.recovery.counts,
                after_ncf: &session.evidence.recovery_after_ncf.counts,
            },
        };
        Evidence {
            time: report.clock.wall(report.now),
            capture: &report.capture,
            findings: report.findings.iter().filter(bears_on_it).take(MAX_FINDINGS).collect(),
            sessions: sessions.iter().map(with_timeline).collect(),
            sessions_omitted: concerned.omitted,
            groups: report.groups.iter().filter(in_use).collect(),
        }
    }
}

pub struct Concerned<'a> {
    pub worst: Vec<&'a Session>,
    omitted: usize,
}

/// The sessions that fit the alert's labels: all of them, for an alert about the sensor.
pub fn concerned<'a>(report: &'a Report, alert: &Alert) -> Concerned<'a> {
    let labels = &alert.labels;
    let fits = |session: &&Session| {
        labels.source.is_none_or(|source| source == session.source.endpoint)
            && labels.group.is_none_or(|group| group == session.source.group)
            && (labels.receiver.is_none()
                || session.receivers.iter().any(|receiver| is_on(receiver, labels.receiver)))
    };
    let mut worst: Vec<_> = report.sessions.iter().map(AsRef::as_ref).filter(fits).collect();
    let named = alert.annotations.get("session");
    worst.sort_by_cached_key(|session| {
        let is_named = named.is_some_and(|named| *named == session.source.to_string());
        let was_there = session.exit.is_none_or(|exit| exit.before >= alert.starts_at);
        Reverse((is_named, session.recent.naks, was_there, session.last_packet))
    });
    let omitted = worst.len().saturating_sub(MAX_SESSIONS);
    worst.truncate(MAX_SESSIONS);
    Concerned { worst, omitted }
}

/// With its worst receivers, those on `host` first, and its busiest topics.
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

/// Gives how many went.
fn cut<T>(list: &mut Vec<T>, most: usize) -> u64 {
    list.drain(most.min(list.len())..).count() as u64
}
