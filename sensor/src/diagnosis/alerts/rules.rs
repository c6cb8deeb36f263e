//! What is wrong in one snapshot.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use super::{AlertName, Labels};
use crate::config::AlertConfig;
use crate::report::{Dropped, LossCounts, LossReason, Report, Session, Severity, SourceState};
use crate::time::{Time, WallTime};

pub struct Cause {
    pub labels: Labels,
    /// When it happened; the snapshot's time if it still holds.
    pub at: Time,
    /// Its time on the wire, where that is known better.
    pub began: Option<WallTime>,
    pub annotations: BTreeMap<String, String>,
}

impl Cause {
    fn new(
        name: AlertName,
        severity: Severity,
        at: Time,
        summary: String,
        description: String,
    ) -> Self {
        Self {
            labels: Labels { name, severity, source: None, group: None, receiver: None },
            at,
            began: None,
            annotations: [("summary".to_owned(), summary), ("description".to_owned(), description)]
                .into(),
        }
    }

    fn of(mut self, session: &Session) -> Self {
        self.labels.source = Some(session.source.endpoint);
        self.labels.group = Some(session.source.group);
        self.annotations.insert("session".to_owned(), session.source.to_string());
        self
    }

    fn at_host(mut self, host: Ipv4Addr) -> Self {
        self.labels.receiver = Some(host);
        self
    }
}

#[derive(Default)]
pub struct Rules {
    /// At the last snapshot.
    dropped: Dropped,
    evaluated: Time,
}

impl Rules {
    pub fn causes(&mut self, report: &Report, config: &AlertConfig) -> Vec<Cause> {
        // What has happened since the last snapshot counts even if the hold time is shorter.
        let since = (report.now - config.hold).min(self.evaluated);
        self.evaluated = report.now;
        let quiet = mirror_quiet(report, config);
        let can_see = quiet.is_none();
        let mut causes: Vec<_> = quiet.into_iter().chain(self.sensor_dropping(report)).collect();
        for session in &report.sessions {
            causes.extend(source_exited(session, since));
            causes.extend(can_see.then(|| source_silent(session, report.now)).flatten());
            causes.extend(unrecovered_loss(session, since));
            causes.extend(high_ncf_ratio(session, report.now, config));
            causes.extend(slow_recovery(session, report.now, config));
        }
        causes
    }

    fn sensor_dropping(&mut self, report: &Report) -> Option<Cause> {
        let before = std::mem::replace(&mut self.dropped, report.capture.dropped);
        let Dropped { nic, ring, limits } = self.dropped;
        (nic + ring + limits > before.nic + before.ring + before.limits).then(|| {
            Cause::new(
                AlertName::SensorDropping,
                Severity::Warning,
                report.now,
                "The sensor is losing packets itself".to_owned(),
                format!(
                    "Since it started: {nic} frames in the network card, {ring} in its rings, and {limits} \
                     turned away by [limits]. Losses from this time may be missing or uncertain."
                ),
            )
        })
    }
}

fn mirror_quiet(report: &Report, config: &AlertConfig) -> Option<Cause> {
    let capture = &report.capture;
    let down: Vec<_> =
        capture.links.iter().filter(|(_, up)| !**up).map(|(name, _)| name.as_str()).collect();
    let quiet_for = Duration::from_secs(report.now.since(capture.quiet_since).as_secs());
    let summary = if !down.is_empty() {
        format!("The link of {} is down", down.join(" and "))
    } else if capture.quiet_since + config.mirror_quiet <= report.now {
        format!("No frame of any kind has arrived for {}", humantime::format_duration(quiet_for))
    } else {
        return None;
    };
    let description =
        "The sensor cannot see. Check the cable, and the mirror session on the switch.";
    Some(Cause::new(
        AlertName::MirrorQuiet,
        Severity::Critical,
        report.now,
        summary,
        description.to_owned(),
    ))
}

fn source_exited(session: &Session, since: Time) -> Option<Cause> {
    let exit = session.exit?;
    let left_behind = exit.losses_left;
    let exited = session.found_absent;
    // Receivers may show what they lack only after the exit.
    let last_loss = session.receivers.iter().filter_map(|receiver| receiver.last_unrecovered).max();
    let at = if exited >= since { exited } else { last_loss.filter(|&at| at >= since)? };
    let source = session.source.endpoint;
    let (severity, summary) = match left_behind {
        0 => (Severity::Info, format!("Source {source} exited")),
        1 => (Severity::Critical, format!("Source {source} exited and left a loss unrecovered")),
        _ => (
            Severity::Critical,
            format!("Source {source} exited and left {left_behind} losses unrecovered"),
        ),
    };
    let description = format!(
        "It ended between {} and {}: {}.",
        exit.after,
        exit.before,
        exit.evidence.describe()
    );
    let cause = Cause::new(AlertName::SourceExited, severity, at, summary, description);
    Some(Cause { began: Some(exit.before), ..cause.of(session) })
}

fn source_silent(session: &Session, now: Time) -> Option<Cause> {
    let last_packet = session.last_packet.filter(|_| session.state == SourceState::Silent)?;
    let summary = format!("Source {} is silent", session.source.endpoint);
    let description = format!(
        "Its last packet passed at {last_packet}, and its next session message is overdue."
    );
    Some(Cause::new(AlertName::SourceSilent, Severity::Info, now, summary, description).of(session))
}

/// One for each host, however many of its receivers suffer.
fn unrecovered_loss(session: &Session, since: Time) -> impl Iterator<Item = Cause> {
    let mut hosts = BTreeMap::<Ipv4Addr, (Time, LossCounts)>::new();
    for receiver in &session.receivers {
        if let Some(at) = receiver.last_unrecovered.filter(|&at| at >= since) {
            let (latest, losses) = hosts.entry(*receiver.address.ip()).or_default();
            *latest = at.max(*latest);
            *losses += receiver.losses;
        }
    }
    hosts.into_iter().map(move |(host, (at, losses))| {
        let reasons = LossReason::ALL.into_iter().filter(|&reason| losses.certain(reason) > 0);
        let reasons: Vec<_> =
            reasons.map(|it| format!("{} because {}", losses.certain(it), it.describe())).collect();
        let summary = format!("{host} lost data from {} for good", session.source.endpoint);
        let description =
            format!("Datagrams not recovered on this session: {}.", reasons.join(", "));
        Cause::new(AlertName::UnrecoveredLoss, Severity::Critical, at, summary, description)
            .of(session)
            .at_host(host)
    })
}

fn high_ncf_ratio(session: &Session, now: Time, config: &AlertConfig) -> Option<Cause> {
    let recent = session.recent;
    let ratio = recent
        .ncf_ratio()
        .filter(|&ratio| recent.naks >= config.ncf_min_naks && ratio > config.ncf_ratio)?;
    let summary =
        format!("Source {} refuses {:.1}% of NAKs", session.source.endpoint, ratio * 100.0);
    let description = format!(
        "{} of {} recently NAKed sequence numbers drew an NCF. Each NCF silences a receiver for its suppress interval.",
        recent.ncfs, recent.naks
    );
    Some(
        Cause::new(AlertName::HighNcfRatio, Severity::Warning, now, summary, description)
            .of(session),
    )
}

fn slow_recovery(session: &Session, now: Time, config: &AlertConfig) -> Option<Cause> {
    let (slow, all) = (session.recent.slow_recoveries, session.recent.recoveries);
    if slow < config.slow_recovery_min_count
        || slow as f64 <= all as f64 * config.slow_recovery_ratio
    {
        return None;
    }
    let summary = format!("Recovery from {} is slow", session.source.endpoint);
    let limit = humantime::format_duration(config.slow_recovery);
    let description = format!("{slow} of {all} recent recoveries took longer than {limit}.");
    Some(
        Cause::new(AlertName::SlowRecovery, Severity::Warning, now, summary, description)
            .of(session),
    )
}
