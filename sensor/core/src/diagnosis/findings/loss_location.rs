//! Where loss arises: before the mirror, or after it at one receiver, one host or several.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use super::remedy::at_most;
use super::{FindingContext, FindingText, RankedFinding};
use crate::diagnosis::common_subnet;
use crate::report::{FindingCode, LossPeriod, ReceiverPeriod};
use crate::words::{count, counted, frame, list, percent};

/// A host with this share of a session's losses is the one to look at.
const DOMINANT_SHARE: f64 = 0.8;
/// Loss is upstream if unseen originals are NAKed this many times as often as seen ones. Originals
/// that only the mirror lost are NAKed no more often than others.
const UPSTREAM_CONTRAST: f64 = 3.0;
const MIN_UPSTREAM: u64 = 3;
/// Hosts lose together if more than one of them NAKed this share of the lost datagrams.
const SHARED: f64 = 0.25;

fn loses_upstream(period: &LossPeriod) -> bool {
    let origins = period.origins;
    let of_unseen = origins.unseen as f64 / period.unseen.max(1) as f64;
    let of_seen = origins.seen as f64 / period.span() as f64;
    // Nearly all unseen originals must have been NAKed, or a much larger share than of the seen.
    let is_clear = of_unseen >= 0.9 || of_unseen >= 0.2 && of_unseen >= of_seen * UPSTREAM_CONTRAST;
    period.unseen > 0 && is_clear && (origins.unseen >= MIN_UPSTREAM || origins.seen == 0)
}

impl FindingContext<'_> {
    /// As in "50 datagrams of 10.1.1.10:14390 (5.0% during the loss)".
    fn amount(&self, period: &LossPeriod, datagrams: u64) -> String {
        let share = match datagrams {
            ..2 => String::new(),
            _ if datagrams >= period.span() => " in a row".to_owned(),
            _ => format!(" ({} during the loss)", percent(datagrams as f64 / period.span() as f64)),
        };
        format!("{} of {}{share}", counted(datagrams, "datagram"), self.source)
    }

    fn describe_peak(&self) -> String {
        let (groups, group) = (&self.report.groups, self.session.source.group);
        let Ok(index) = groups.binary_search_by_key(&group, |it| it.group) else {
            return String::new();
        };
        let peak = count(groups[index].peak_packets_per_second);
        format!(" The group's busiest millisecond ran at {peak} packets a second.")
    }
}

pub fn upstream(ctx: &FindingContext<'_>, period: &LossPeriod) -> Option<RankedFinding> {
    let origins = period.origins;
    let (sqn, asked_in) = origins.first_unseen.filter(|_| loses_upstream(period))?;
    let lost = origins.unseen.min(period.unseen);
    let text = FindingText {
        summary: format!(
            "Loss arises before the mirror: it never got {}.",
            ctx.amount(period, lost)
        ),
        evidence: format!(
            "In {}, receivers asked for {} of the {} that the sensor did not see, first for {sqn}{}, and for {} that it saw.{}",
            ctx.minute(period),
            count(lost),
            count(period.unseen),
            frame(asked_in),
            count(origins.seen),
            ctx.describe_peak()
        ),
        remedy: ctx
            .remedy()
            .check(&format!(
                "{} for transmit drops, and the switches up to the mirror for discards.",
                ctx.source.ip()
            ))
            .may_help(
                "if the drops come in bursts, this spreads the source's packets more evenly.",
                &[at_most("context", "transport_lbtrm_rate_interval", 5)],
            ),
    };
    Some(ctx.finding(FindingCode::UpstreamLoss, ctx.severity_of_losing(period, lost), lost, text))
}

pub fn receiver_side(ctx: &FindingContext<'_>, period: &LossPeriod) -> Option<RankedFinding> {
    let origins = period.origins;
    // On a mirror that reorders, a few upstream losses look as if they had passed the mirror.
    if origins.seen == 0 || loses_upstream(period) && origins.seen < origins.unseen / 10 {
        return None;
    }
    let mut hosts = BTreeMap::<Ipv4Addr, u64>::new();
    for (address, part) in &period.receivers {
        *hosts.entry(*address.ip()).or_default() += part.lost;
    }
    let all: u64 = hosts.values().sum();
    let mut hosts = Vec::from_iter(hosts);
    hosts.sort_by_key(|&(host, lost)| (Reverse(lost), host));
    let &(worst_host, worst_lost) = hosts.first()?;
    let (text, receiver) = if worst_lost as f64 >= all as f64 * DOMINANT_SHARE {
        at_one_host(ctx, period, (worst_host, worst_lost), all)?
    } else {
        (at_several(ctx, period, &hosts), None)
    };
    let severity = ctx.severity_of_losing(period, origins.seen);
    let finding = ctx.finding(FindingCode::ReceiverSideLoss, severity, origins.seen, text);
    Some(receiver.into_iter().fold(finding, RankedFinding::about))
}

fn at_one_host<'a>(
    ctx: &'a FindingContext<'_>,
    period: &LossPeriod,
    (host, of_host): (Ipv4Addr, u64),
    all: u64,
) -> Option<(FindingText<'a>, Option<String>)> {
    let ports = SocketAddrV4::new(host, 0)..=SocketAddrV4::new(host, u16::MAX);
    let receivers = || period.receivers.range(ports.clone());
    let (address, worst) = receivers().max_by_key(|(_, part)| part.lost)?;
    let is_alone = worst.lost as f64 >= of_host as f64 * DOMINANT_SHARE;
    let mut evidence = format!(
        "The mirror saw each of them. In {}, the host's receivers had {} of the {} losses of all receivers, from its first NAK{} on.",
        ctx.minute(period),
        count(of_host),
        count(all),
        frame(worst.first_nak_frame),
    );
    let mut remedy = ctx.remedy();
    let (who, place, lost) = if is_alone {
        (address.to_string(), "one receiver".to_owned(), worst.lost)
    } else {
        let overlaps = |it: &ReceiverPeriod| {
            it.first_loss <= worst.last_loss && worst.first_loss <= it.last_loss
        };
        if receivers().filter(|(_, part)| overlaps(part)).count() > 1 {
            remedy = remedy.check(&format!(
                "the NIC of {host} for drops (ethtool -S), and its switch port for output discards."
            ));
        } else {
            evidence +=
                " They lost at different times, as one application would that was restarted.";
        }
        let place = format!("the {} of one host", counted(receivers().count() as u64, "receiver"));
        (host.to_string(), place, of_host)
    };
    let amount = ctx.amount(period, lost.min(period.origins.seen));
    let text = FindingText {
        summary: format!("Loss arises after the mirror, at {place}: {who} missed {amount}."),
        evidence: evidence + &ctx.describe_peak(),
        remedy: remedy
            .check(&format!("{host} for UDP receive errors (nstat)."))
            .with_socket_buffer(),
    };
    Some((text, Some(who)))
}

fn at_several<'a>(
    ctx: &'a FindingContext<'_>,
    period: &LossPeriod,
    hosts: &[(Ipv4Addr, u64)],
) -> FindingText<'a> {
    let origins = period.origins;
    let subnet = common_subnet(hosts.iter().map(|&(host, _)| host))
        .map(|subnet| format!(" in {subnet}"))
        .unwrap_or_default();
    let (together, doubt) = match origins.shared as f64 >= origins.seen as f64 * SHARED {
        true => (" together", ""),
        false => (
            "",
            " They may still have a common cause: once one host has NAKed a datagram, the others need not.",
        ),
    };
    let first_nak = period.receivers.values().map(|part| part.first_nak_frame).min().unwrap_or(0);
    let amounts = hosts.iter().map(|(host, lost)| format!("{host} lost {}", count(*lost)));
    let what_to_check =
        "each host for UDP receive errors (nstat), and their switch ports for output discards.";
    FindingText {
        summary: format!(
            "Loss arises after the mirror, at {} hosts{subnet}{together}: they missed {}.",
            count(hosts.len() as u64),
            ctx.amount(period, origins.seen)
        ),
        evidence: format!(
            "The mirror saw each of them. In {}{}, {}. More than one host NAKed {} of them.{doubt}{}",
            ctx.minute(period),
            frame(first_nak),
            list(amounts, hosts.len(), 3),
            count(origins.shared),
            ctx.describe_peak()
        ),
        remedy: ctx.remedy().check(what_to_check).with_socket_buffer(),
    }
}
