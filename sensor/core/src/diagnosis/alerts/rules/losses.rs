//! Loss, and recovery that is slow or fails.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use super::{AlertName, Cause, RuleContext};
use crate::report::{BurstLoss, LossCounts, LossReason, Session, Severity};
use crate::time::Time;
use crate::words::{count, counted, list, percent};

/// The sessions on which one host sends most of the NAKs.
#[derive(Default)]
struct HostLosses<'a> {
    sessions: Vec<&'a Session>,
    naks: f64,
    last_nak: Time,
    /// Sessions on which it has lately lost data permanently.
    unrecovered_sessions: usize,
    /// Sessions on which it drives a NAK storm.
    storms: usize,
}

#[derive(Default)]
pub struct LossRules {
    /// Hosts with an alert of their own: when it last had a cause, and how severe it is.
    alerted_hosts: BTreeMap<Ipv4Addr, (Time, Severity)>,
}

impl LossRules {
    pub(super) fn causes<'a>(&mut self, ctx: RuleContext<'a>) -> Vec<Cause<'a>> {
        let lossy = ctx.report.sessions.iter().filter(|session| !session.receivers.is_empty());
        let lossy: Vec<_> = lossy.map(|session| (&**session, top_nak_host(ctx, session))).collect();
        let mut causes = self.host_losses(ctx, &lossy);
        for (session, top_nak_host) in lossy {
            let symptoms = [
                nak_storm(ctx, session),
                high_ncf_ratio(ctx, session),
                slow_recovery(ctx, session),
            ];
            let of_hosts = unrecovered_loss(ctx, session).chain(slow_receivers(ctx, session));
            causes.extend(taken_back(ctx, session));
            causes.extend(symptoms.into_iter().flatten().chain(of_hosts).map(|cause| {
                let host = cause.labels.receiver.or(top_nak_host.map(|(host, _)| host));
                let cover = host.and_then(|host| self.alerted_hosts.get(&host));
                let covered = cover.is_some_and(|&(_, severity)| severity >= cause.labels.severity);
                Cause { covered, ..cause }
            }));
        }
        causes
    }

    fn host_losses<'a>(
        &mut self,
        ctx: RuleContext<'a>,
        lossy: &[(&'a Session, Option<(Ipv4Addr, f64)>)],
    ) -> Vec<Cause<'a>> {
        let config = &ctx.config.alerts;
        let mut hosts = BTreeMap::<Ipv4Addr, HostLosses<'a>>::new();
        for &(session, top_nak_host) in lossy {
            // What never reached the mirror is not the receiver's fault.
            let origins = session.evidence.periods.last().map(|it| it.origins).unwrap_or_default();
            let Some((host, naks)) = top_nak_host.filter(|_| origins.seen >= origins.unseen) else {
                continue;
            };
            let totals = hosts.entry(host).or_default();
            let receivers =
                || session.receivers.iter().filter(|receiver| *receiver.address.ip() == host);
            totals.sessions.push(session);
            totals.naks += naks;
            let last_naks = receivers().map(|receiver| receiver.recent_naks.last_added);
            totals.last_nak = last_naks.fold(totals.last_nak, Time::max);
            let storm = session.evidence.storm.as_ref();
            totals.storms += usize::from(storm.is_some_and(|storm| storm.last_seen >= ctx.since));
        }
        // The host's alert replaces its alerts on every session, so count its losses on all of
        // them.
        for (session, _) in lossy {
            let receivers = session.receivers.iter();
            let unrecovered_sessions =
                receivers.filter(|it| it.last_unrecovered >= Some(ctx.since));
            for host in
                unrecovered_sessions.map(|receiver| *receiver.address.ip()).collect::<BTreeSet<_>>()
            {
                hosts.entry(host).or_default().unrecovered_sessions += 1;
            }
        }
        let is_over_threshold = |totals: &HostLosses<'_>| {
            totals.sessions.len() >= config.host_loss_sessions
                && (totals.naks >= config.host_loss_min_naks as f64
                    || totals.unrecovered_sessions >= config.host_loss_sessions)
        };
        self.alerted_hosts.retain(|_, (at, _)| *at >= ctx.since);
        let mut causes = Vec::new();
        for (host, totals) in hosts {
            // Once a host has this alert, unrecovered loss keeps it firing even with few NAKs.
            let goes_on = totals.unrecovered_sessions > 0
                && !totals.sessions.is_empty()
                && self.alerted_hosts.contains_key(&host);
            if (is_over_threshold(&totals) || goes_on) && totals.last_nak >= ctx.since {
                let cause = host_loss(host, &totals);
                self.alerted_hosts.insert(host, (totals.last_nak, cause.labels.severity));
                causes.push(cause);
            }
        }
        causes
    }
}

/// The host that has sent most of the session's recent NAKs, and how many.
fn top_nak_host(ctx: RuleContext<'_>, session: &Session) -> Option<(Ipv4Addr, f64)> {
    if session.recent.naks == 0 {
        return None;
    }
    let mut hosts = BTreeMap::<Ipv4Addr, f64>::new();
    for receiver in &session.receivers {
        *hosts.entry(*receiver.address.ip()).or_default() += receiver.recent_naks.at(ctx.now);
    }
    let all: f64 = hosts.values().sum();
    // Half is not enough: of two hosts with equal loss, one always has a little over half.
    hosts.into_iter().find(|&(_, naks)| naks > all * 0.75)
}

fn host_loss(host: Ipv4Addr, totals: &HostLosses<'_>) -> Cause<'static> {
    let sessions = count(totals.sessions.len() as u64);
    let losses = totals.sessions.iter().filter_map(|session| session.tally.hosts.get(&host));
    let sources = totals.sessions.iter().map(|session| session.source.endpoint);
    let sources = list(sources, totals.sessions.len(), 5);
    let lost = counted(losses.map(|losses| losses.lost).sum(), "datagram");
    let mut description =
        format!("It sends most of the NAKs to {sources}, and has lost {lost} from these sources.");
    if totals.unrecovered_sessions > 0 {
        description += &format!(
            " On {} it has lost data permanently.",
            counted(totals.unrecovered_sessions as u64, "session")
        );
        let notes =
            totals.sessions.iter().filter_map(|it| it.evidence.profile.other_recovery_note());
        description.extend(notes.take(1).map(|note| format!(" {note}.")));
    }
    if totals.storms > 0 {
        description +=
            &format!(" On {} it drives a NAK storm.", counted(totals.storms as u64, "session"));
    }
    let severity = if totals.unrecovered_sessions + totals.storms > 0 {
        Severity::Critical
    } else {
        Severity::Warning
    };
    let summary = format!("Host {host} is losing packets on {sessions} sessions");
    Cause::new(AlertName::ReceiverHostLoss, severity, totals.last_nak)
        .saying(summary, description)
        .at_host(host)
}

fn nak_storm<'a>(ctx: RuleContext<'_>, session: &'a Session) -> Option<Cause<'a>> {
    let storm = session.evidence.storm.as_ref().filter(|storm| storm.last_seen >= ctx.since)?;
    let drivers = list(storm.drivers.iter().map(|(driver, _)| driver), storm.drivers.len(), 3);
    let summary = format!("A NAK storm on {}, driven by {drivers}", session.source.endpoint);
    let cause = Cause::new(AlertName::NakStorm, Severity::Critical, storm.last_seen);
    Some(cause.saying(summary, format!("{}.", storm.describe())).of(session).since(storm.began))
}

/// One cause for each host. It is only a warning if none of the losses is certain.
fn unrecovered_loss<'a>(
    ctx: RuleContext<'a>,
    session: &'a Session,
) -> impl Iterator<Item = Cause<'a>> + use<'a> {
    let mut hosts = BTreeMap::<Ipv4Addr, HostUnrecovered<'a>>::new();
    let recent = move |at: Option<Time>| at.filter(|&at| at >= ctx.since);
    for receiver in &session.receivers {
        let burst = receiver.burst.as_deref().filter(|burst| burst.last_seen >= ctx.since);
        let certain = recent(receiver.last_unrecovered);
        let in_doubt = recent(receiver.last_in_doubt).max(burst.map(|burst| burst.last_seen));
        if certain.or(in_doubt).is_some() {
            let unrecovered = hosts.entry(*receiver.address.ip()).or_default();
            (unrecovered.certain, unrecovered.in_doubt) =
                (unrecovered.certain.max(certain), unrecovered.in_doubt.max(in_doubt));
            unrecovered.burst = unrecovered.burst.or(burst);
            unrecovered.losses += receiver.losses;
        }
    }
    hosts.into_iter().filter_map(move |(host, unrecovered)| {
        let (severity, verb, at) = match unrecovered.certain {
            Some(at) => (Severity::Critical, "lost", at),
            None => (Severity::Warning, "may have lost", unrecovered.in_doubt?),
        };
        let summary = format!("{host} {verb} data from {} permanently", session.source.endpoint);
        let cause = Cause::new(AlertName::UnrecoveredLoss, severity, at);
        Some(cause.saying(summary, unrecovered.describe(ctx, session)).of(session).at_host(host))
    })
}

/// What one host has lately lost on one session, or may have.
#[derive(Default)]
struct HostUnrecovered<'a> {
    certain: Option<Time>,
    in_doubt: Option<Time>,
    burst: Option<&'a BurstLoss>,
    losses: LossCounts,
}

impl HostUnrecovered<'_> {
    fn describe(&self, ctx: RuleContext<'_>, session: &Session) -> String {
        let losses = self.losses;
        let reasons = LossReason::ALL.into_iter().filter(|&reason| losses.certain(reason) > 0);
        let reasons: Vec<_> =
            reasons.map(|it| format!("{} because {}", losses.certain(it), it.describe())).collect();
        let in_doubt = losses.uncertain() + losses.unproven_recovered;
        let since = ctx.since - ctx.config.timers.nak_generation_interval;
        let firewall = session.evidence.rejections.filter(|it| it.last >= since);
        let sentences = [
            self.certain.map(|_| format!("Datagrams not recovered on this session: {}", reasons.join(", "))),
            (in_doubt > 0).then(|| format!("The sensor cannot tell whether {} arrived in the end", counted(in_doubt, "datagram"))),
            self.burst.map(|it| {
                format!(
                    "It missed {} of {} in a row, which UM discards: see delivery_control_maximum_burst_loss",
                    counted(it.messages, "message"),
                    it.topic
                )
            }),
            firewall.map(|it| format!("A firewall at {} rejects NAKs", it.by)),
            session.evidence.profile.other_recovery_note(),
        ];
        sentences.into_iter().flatten().collect::<Vec<_>>().join(". ") + "."
    }
}

/// Withdraws the alerts of an exit that proved false, unless they still have a cause.
fn taken_back<'a>(ctx: RuleContext<'_>, session: &'a Session) -> Vec<Cause<'a>> {
    let Some(at) = session.evidence.exit_taken_back.filter(|&at| at >= ctx.since) else {
        return Vec::new();
    };
    let hosts = session.receivers.iter().filter(|it| it.losses.taken_back > 0);
    let withdrawn = Cause::withdrawal(AlertName::UnrecoveredLoss, at).of(session);
    hosts.map(|it| withdrawn.clone().at_host(*it.address.ip())).collect()
}

fn slow_receivers<'a>(
    ctx: RuleContext<'a>,
    session: &'a Session,
) -> impl Iterator<Item = Cause<'a>> {
    session.receivers.iter().filter_map(move |receiver| {
        let period = receiver.slow.filter(|period| period.last_seen >= ctx.since)?;
        let lag = counted(period.worst_lag, "datagram");
        let summary =
            format!("Receiver {} fell {lag} behind {}", receiver.address, session.source.endpoint);
        let cause = Cause::new(AlertName::SlowReceiver, Severity::Warning, period.last_seen);
        let cause = cause.saying(summary, period.describe()).of(session);
        Some(cause.at_host(*receiver.address.ip()).since(period.began))
    })
}

fn high_ncf_ratio<'a>(ctx: RuleContext<'_>, session: &'a Session) -> Option<Cause<'a>> {
    let (recent, config) = (session.recent, &ctx.config.alerts);
    let ratio = recent.ncf_ratio().filter(|_| config.refuses_too_many(recent))?;
    let summary = format!("Source {} refuses {} of NAKs", session.source.endpoint, percent(ratio));
    let description = format!(
        "{} of {} recently NAKed sequence numbers were refused with an NCF. After an NCF, a receiver waits for its suppress interval before it asks again.",
        recent.ncfs, recent.naks
    );
    let cause = Cause::new(AlertName::HighNcfRatio, Severity::Warning, ctx.now);
    Some(cause.saying(summary, description).of(session))
}

fn slow_recovery<'a>(ctx: RuleContext<'_>, session: &'a Session) -> Option<Cause<'a>> {
    let (slow, all, config) =
        (session.recent.slow_recoveries, session.recent.recoveries, &ctx.config.alerts);
    if !config.recovers_too_slowly(session.recent) {
        return None;
    }
    let summary = format!("Recovery from {} is slow", session.source.endpoint);
    let limit = humantime::format_duration(config.slow_recovery);
    let description = format!("{slow} of {all} recent recoveries took longer than {limit}.");
    let cause = Cause::new(AlertName::SlowRecovery, Severity::Warning, ctx.now);
    Some(cause.saying(summary, description).of(session))
}
