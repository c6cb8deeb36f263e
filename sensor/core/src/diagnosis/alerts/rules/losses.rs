//! Hosts that lose packets, and losses that are not recovered.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use super::recent_losses::{Losses, RecentLosses};
use super::{AlertKey, AlertName, Cause, RuleContext, symptoms};
use crate::diagnosis::pairs::{OtherLegs, Pairs};
use crate::report::{BurstLoss, LossReason, Session, Severity};
use crate::time::Time;
use crate::words::{count, counted, list};

/// The sessions on which one host sends most of the NAKs.
#[derive(Default)]
struct HostLosses<'a> {
    sessions: Vec<&'a Session>,
    naks: f64,
    last_nak: Time,
    /// Running sessions on which it has lately lost data permanently.
    unrecovered: Vec<&'a Session>,
    /// Sessions on which it drives a NAK storm.
    storms: usize,
}

#[derive(Default)]
pub struct LossRules {
    /// Hosts with an alert of their own: when it last had a cause, its key and its severity.
    alerted_hosts: BTreeMap<Ipv4Addr, (Time, (AlertKey, Severity))>,
    recent: RecentLosses,
}

impl LossRules {
    pub(super) fn causes<'a>(&mut self, ctx: RuleContext<'a, '_>) -> Vec<Cause<'a>> {
        let lossy = ctx.sessions().filter(|session| !session.receivers.is_empty());
        let lossy: Vec<_> = lossy.map(|session| (session, top_nak_host(ctx, session))).collect();
        let mut causes = self.host_losses(ctx, &lossy);
        for (session, top_nak_host) in lossy {
            causes.extend(taken_back(ctx, session));
            let of_session = unrecovered_loss(ctx, session, &mut self.recent);
            for mut cause in of_session.into_iter().chain(symptoms::causes(ctx, session)) {
                cause.host = cause.host.or(top_nak_host.map(|(host, _)| host));
                let cover = cause.host.and_then(|host| self.alerted_hosts.get(&host));
                // What a stopped source leaves behind is no fault of the host.
                causes.push(match cover {
                    Some((_, cover)) if !is_left_by_stop(session, &cause) => cause.under(cover),
                    _ => cause,
                });
            }
        }
        self.recent.advance(ctx);
        causes
    }

    fn host_losses<'a>(
        &mut self,
        ctx: RuleContext<'a, '_>,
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
        // The host's alert replaces its alerts on every session, so count its losses on all of them.
        for &(session, _) in lossy {
            // A session that the host had lost data on may stop later.
            let before_stop = session
                .heard
                .filter(|_| session.has_stopped())
                .map_or(Time::NEVER, |(heard, _)| heard);
            let is_recent = |at: Time| (ctx.since..=before_stop).contains(&at);
            let receivers =
                session.receivers.iter().filter(|it| it.last_unrecovered.is_some_and(is_recent));
            for host in BTreeSet::from_iter(receivers.map(|receiver| *receiver.address.ip())) {
                hosts.entry(host).or_default().unrecovered.push(session);
            }
        }
        let is_over_threshold = |totals: &HostLosses<'_>| {
            totals.sessions.len() >= config.host_loss_sessions
                && (totals.naks >= config.host_loss_min_naks as f64
                    || totals.unrecovered.len() >= config.host_loss_sessions)
        };
        self.alerted_hosts.retain(|_, (at, _)| *at >= ctx.since);
        let mut causes = Vec::new();
        for (host, totals) in hosts {
            // Once a host has this alert, unrecovered loss keeps it firing even with few NAKs.
            let goes_on = !totals.unrecovered.is_empty()
                && !totals.sessions.is_empty()
                && self.alerted_hosts.contains_key(&host);
            if (is_over_threshold(&totals) || goes_on) && totals.last_nak >= ctx.since {
                let cause = host_loss(ctx, host, totals, &mut self.recent);
                self.alerted_hosts.insert(host, (cause.at, (cause.key(), cause.labels.severity)));
                causes.push(cause);
            }
        }
        causes
    }
}

fn is_left_by_stop(session: &Session, cause: &Cause<'_>) -> bool {
    let is_after_stop =
        session.has_stopped() && session.heard.is_some_and(|(heard, _)| cause.at > heard);
    is_after_stop && cause.labels.name == AlertName::UnrecoveredLoss
}

/// The host that has sent most of the session's recent NAKs, and how many.
fn top_nak_host(ctx: RuleContext<'_, '_>, session: &Session) -> Option<(Ipv4Addr, f64)> {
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

fn host_loss<'a>(
    ctx: RuleContext<'a, '_>,
    host: Ipv4Addr,
    totals: HostLosses<'a>,
    recent: &mut RecentLosses,
) -> Cause<'a> {
    let HostLosses { mut sessions, unrecovered, storms, last_nak, .. } = totals;
    let sources = list(sessions.iter().map(|session| session.source.endpoint), sessions.len(), 5);
    let lost = sessions.iter().map(|session| recent.of(session, host, last_nak).lost).sum();
    let mut description = format!(
        "It sends most of the NAKs to {sources}, and has lost {} from these sources.",
        counted(lost, "datagram")
    );
    if !unrecovered.is_empty() {
        description += &format!(
            " On {} it has lost data permanently.",
            counted(unrecovered.len() as u64, "session")
        );
        let notes = sessions.iter().filter_map(|it| it.evidence.profile.other_recovery_note());
        description.extend(notes.take(1).map(|note| format!(" {note}.")));
    }
    if storms > 0 {
        description += &format!(" On {} it drives a NAK storm.", counted(storms as u64, "session"));
    }
    let severity =
        if unrecovered.len() + storms > 0 { Severity::Critical } else { Severity::Warning };
    let summary = format!(
        "Host {} is losing packets on {} sessions",
        ctx.host(host),
        count(sessions.len() as u64)
    );
    let judged = Pairs::worst(unrecovered.iter().map(|it| other_legs(ctx, it, host)));
    // A storm harms the other receivers too.
    let judged = judged.map(|it| OtherLegs { lowers_page: it.lowers_page && storms == 0, ..it });
    let cause =
        Cause::new(AlertName::ReceiverHostLoss, severity, last_nak).saying(summary, description);
    let mut cause = cause.on_pairs(judged).at_host(host).weighing(lost);
    sessions.extend(unrecovered);
    cause.sessions = sessions;
    cause
}

fn other_legs(ctx: RuleContext<'_, '_>, session: &Session, host: Ipv4Addr) -> Option<OtherLegs> {
    ctx.pairs.at_losses(
        session,
        host,
        ctx.wall(ctx.since - ctx.config.timers.nak_generation_interval),
    )
}

/// One cause for each host. It is only a warning if none of the losses is certain.
fn unrecovered_loss<'a>(
    ctx: RuleContext<'a, '_>,
    session: &'a Session,
    counts: &mut RecentLosses,
) -> Vec<Cause<'a>> {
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
        }
    }
    let causes = hosts.into_iter().filter_map(|(host, unrecovered)| {
        let (severity, verb, at) = match unrecovered.certain {
            Some(at) => (Severity::Critical, "lost", at),
            None => (Severity::Warning, "may have lost", unrecovered.in_doubt?),
        };
        let losses = counts.of(session, host, at);
        let summary =
            format!("{} {verb} data from {} permanently", ctx.host(host), session.named());
        let cause = Cause::new(AlertName::UnrecoveredLoss, severity, at);
        let cause = cause.saying(summary, unrecovered.describe(ctx, session, losses));
        let weight = losses.certain.iter().sum::<u64>() + losses.in_doubt;
        Some(
            cause
                .on_pairs(other_legs(ctx, session, host))
                .of(session)
                .at_host(host)
                .weighing(weight),
        )
    });
    causes.collect()
}

/// What one host has lately lost on one session, or may have.
#[derive(Default)]
struct HostUnrecovered<'a> {
    certain: Option<Time>,
    in_doubt: Option<Time>,
    burst: Option<&'a BurstLoss>,
}

impl HostUnrecovered<'_> {
    fn describe(&self, ctx: RuleContext<'_, '_>, session: &Session, losses: Losses) -> String {
        let Losses { certain, in_doubt, .. } = losses;
        let reasons = LossReason::ALL.into_iter().zip(certain).filter(|&(_, lost)| lost > 0);
        let reasons =
            Vec::from_iter(reasons.map(|(it, lost)| format!("{lost} because {}", it.describe())));
        let since = ctx.since - ctx.config.timers.nak_generation_interval;
        let firewall = session.evidence.rejections.as_deref().filter(|it| it.last >= since);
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
fn taken_back<'a>(ctx: RuleContext<'_, '_>, session: &'a Session) -> Vec<Cause<'a>> {
    let Some(at) = session.evidence.exit_taken_back.filter(|&at| at >= ctx.since) else {
        return Vec::new();
    };
    let hosts = session.receivers.iter().filter(|it| it.losses.taken_back > 0);
    let withdrawn = Cause::taken_back(AlertName::UnrecoveredLoss, at).of(session);
    hosts.map(|it| withdrawn.clone().at_host(*it.address.ip())).collect()
}
