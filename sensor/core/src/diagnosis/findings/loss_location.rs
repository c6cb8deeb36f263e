//! Where loss arises: before the mirror, or after it at one receiver, one host or several.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::remedy::at_most;
use super::{FindingContext, FindingText, RankedFinding};
use crate::diagnosis::common_subnet;
use crate::diagnosis::faults::DOMINANT_SHARE;
use crate::report::{Fault, FindingCode, LossPeriod, ReceiverPeriod};
use crate::time::{Span, WallTime};
use crate::words::{count, counted, frame, list, percent};

/// Hosts lose together if more than one of them NAKed this share of the lost datagrams.
const SHARED: f64 = 0.25;

impl FindingContext<'_> {
    /// As in "50 datagrams of 10.1.1.10:14390 (5.0% during the loss)".
    fn amount(&self, period: &LossPeriod, seen: Span<WallTime>, datagrams: u64) -> String {
        let minute = self.if_one_of_many(period, seen);
        let share = match datagrams {
            ..2 => minute.to_owned(),
            _ if datagrams >= period.span() => format!(" in a row{minute}"),
            _ => format!(
                "{minute} ({} during the loss)",
                percent(datagrams as f64 / period.span() as f64)
            ),
        };
        format!("{} of {}{share}", counted(datagrams, "datagram"), self.source)
    }

    fn describe_peak(&self) -> String {
        let (groups, group) = (&self.report.groups, self.session.source.group);
        let Ok(index) = groups.binary_search_by_key(&(false, group.into()), |it| it.place()) else {
            return String::new();
        };
        let peak = count(groups[index].peak_packets_per_second);
        format!(" The group's busiest millisecond ran at {peak} packets a second.")
    }
}

pub fn upstream(ctx: &FindingContext<'_>, period: &LossPeriod) -> Option<RankedFinding> {
    let origins = period.origins;
    let (_, severity, seen) = ctx.fault_in(period, |it| it == Fault::LossBeforeMirror)?;
    let ((sqn, asked_in), lost) = (origins.first_unseen?, period.lost_before_mirror());
    let text = FindingText {
        summary: format!(
            "Loss arises before the mirror: it never got {}.",
            ctx.amount(period, seen, lost)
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
                ctx.session.source.endpoint.ip()
            ))
            .may_help(
                "if the drops come in bursts, this spreads the source's packets more evenly.",
                &[at_most("context", "transport_lbtrm_rate_interval", 5)],
            ),
    };
    Some(ctx.finding(FindingCode::UpstreamLoss, severity, lost, seen, text).naming([sqn], None))
}

pub fn receiver_side(ctx: &FindingContext<'_>, period: &LossPeriod) -> Option<RankedFinding> {
    let (fault, severity, seen) =
        ctx.fault_in(period, |it| matches!(it, Fault::LossAfterMirror(_)))?;
    let finding = |text| {
        ctx.finding(FindingCode::ReceiverSideLoss, severity, period.origins.seen, seen, text)
    };
    let hosts = period.hosts();
    let Fault::LossAfterMirror(Some(host)) = fault else {
        return Some(finding(at_several(ctx, period, seen, &hosts)));
    };
    let all = hosts.iter().map(|(_, lost)| lost).sum();
    let (text, who) = at_one_host(ctx, period, seen, *hosts.first()?, all)?;
    Some(finding(text).about_address(who, ctx.host_names(host)))
}

fn at_one_host<'a>(
    ctx: &'a FindingContext<'_>,
    period: &LossPeriod,
    seen: Span<WallTime>,
    (host, of_host): (Ipv4Addr, u64),
    all: u64,
) -> Option<(FindingText<'a>, String)> {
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
    let amount = ctx.amount(period, seen, lost.min(period.origins.seen));
    let named = ctx.host_names(host).after(&who);
    let text = FindingText {
        summary: format!("Loss arises after the mirror, at {place}: {named} missed {amount}."),
        evidence: evidence + &ctx.describe_peak(),
        remedy: remedy
            .check(&format!("{host} for UDP receive errors (nstat)."))
            .with_socket_buffer(),
    };
    Some((text, who))
}

fn at_several<'a>(
    ctx: &'a FindingContext<'_>,
    period: &LossPeriod,
    seen: Span<WallTime>,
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
    let amounts = hosts
        .iter()
        .map(|&(host, lost)| format!("{} lost {}", ctx.host_names(host).after(host), count(lost)));
    let what_to_check =
        "each host for UDP receive errors (nstat), and their switch ports for output discards.";
    FindingText {
        summary: format!(
            "Loss arises after the mirror, at {} hosts{subnet}{together}: they missed {}.",
            count(hosts.len() as u64),
            ctx.amount(period, seen, origins.seen)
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
