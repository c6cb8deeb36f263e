//! Where loss arises: before the mirror, at one receiver, or at several together.

use std::cmp::Reverse;
use std::net::Ipv4Addr;

use super::overload::LARGE_SOCKET_BUFFER;
use super::{Case, Text, Weighed};
use crate::diagnosis::common_subnet;
use crate::report::{FindingCode, Severity};
use crate::words::{count, counted, frame, list, percent};

/// A host with this share of a session's losses is the one to look at.
const LIONS_SHARE: f64 = 0.8;
/// A mirror's gaps are NAKed as often as anything else. Upstream ones, this many times as often.
const UPSTREAM_CONTRAST: f64 = 3.0;
const FEWEST_UPSTREAM: u64 = 3;

impl Case<'_> {
    fn loses_upstream(&self) -> bool {
        let (data, origins) = (self.session.data, self.session.evidence.origins);
        let of_unseen = origins.unseen as f64 / data.unseen.max(1) as f64;
        let of_seen = origins.seen as f64 / data.originals.max(1) as f64;
        // With few receivers each NAK shows, so it takes a clear majority or a clear contrast.
        let is_clear =
            of_unseen >= 0.9 || of_unseen >= 0.2 && of_unseen >= of_seen * UPSTREAM_CONTRAST;
        data.unseen > 0 && is_clear && (origins.unseen >= FEWEST_UPSTREAM || origins.seen == 0)
    }

    /// Unrecovered losses make any amount of loss worth a look.
    fn severity_of_origin(&self, datagrams: u64) -> Severity {
        let has_harmed = self.session.losses.unrecovered() > self.session.losses.uncertain();
        if has_harmed { Severity::Warning } else { self.severity_of_losing(datagrams) }
    }

    /// Of `losses`, no more than the datagrams that passed the mirror and were asked for.
    fn amount_missed(&self, losses: u64) -> String {
        let missed = losses.min(self.session.evidence.origins.seen);
        format!(
            "{} of {} ({})",
            counted(missed, "datagram"),
            self.source,
            percent(self.share_of_originals(missed))
        )
    }

    fn burst_in_words(&self) -> String {
        let group =
            self.report.groups.binary_search_by_key(&self.session.source.group, |it| it.group);
        let peak = group.map(|index| self.report.groups[index].peak_packets_per_second);
        peak.map(|peak| {
            format!(" The group's busiest millisecond ran at {} packets a second.", count(peak))
        })
        .unwrap_or_default()
    }
}

pub fn upstream(case: &Case<'_>) -> Option<Weighed> {
    if !case.loses_upstream() {
        return None;
    }
    let (data, origins) = (case.session.data, case.session.evidence.origins);
    let lost = origins.unseen.min(data.unseen);
    let (sqn, asked_in) = origins.first_unseen?;
    let text = Text {
        summary: format!(
            "Loss arises before the mirror: {} of {} ({}) never reached it.",
            counted(lost, "datagram"),
            case.source,
            percent(case.share_of_originals(lost))
        ),
        evidence: format!(
            "Receivers asked for {} of the {} that the sensor did not see, first for {sqn}{}, and for {} of the {} that it saw.{}",
            count(lost),
            count(data.unseen),
            frame(asked_in),
            count(origins.seen),
            count(data.originals),
            case.burst_in_words()
        ),
        remedy: format!(
            "# Check {} for transmit drops, and the switches up to the mirror for discards.\n\
             # If they come in bursts, this spreads the source's packets more evenly:\n\
             context transport_lbtrm_rate_interval 5",
            case.source.ip()
        ),
    };
    Some(case.finding(FindingCode::UpstreamLoss, case.severity_of_origin(lost), lost, text))
}

pub fn receiver_side(case: &Case<'_>) -> Option<Weighed> {
    let (session, origins) = (case.session, case.session.evidence.origins);
    // A few of the seen are asked for along with upstream losses, where the mirror reorders.
    if origins.seen == 0 || case.loses_upstream() && origins.seen < origins.unseen / 10 {
        return None;
    }
    let mut hosts: Vec<_> =
        session.tally.hosts.iter().map(|(&host, losses)| (host, losses.lost)).collect();
    hosts.sort_by_key(|&(host, lost)| (Reverse(lost), host));
    let &(worst_host, worst_lost) = hosts.first()?;
    let (text, receiver) = if worst_lost as f64 >= session.losses.lost as f64 * LIONS_SHARE {
        at_one_host(case, worst_host)?
    } else {
        (at_several(case, &hosts), None)
    };
    let finding = case.finding(
        FindingCode::ReceiverSideLoss,
        case.severity_of_origin(origins.seen),
        origins.seen,
        text,
    );
    Some(receiver.into_iter().fold(finding, Weighed::about))
}

fn at_one_host(case: &Case<'_>, host: Ipv4Addr) -> Option<(Text, Option<String>)> {
    let receivers =
        || case.session.receivers.iter().filter(|receiver| *receiver.address.ip() == host);
    let worst = receivers().max_by_key(|receiver| receiver.losses.lost)?;
    let of_host = case.session.tally.hosts[&host].lost;
    let is_alone = worst.losses.lost as f64 >= of_host as f64 * LIONS_SHARE;
    let amount = case.amount_missed(if is_alone { worst.losses.lost } else { of_host });
    let (who, place, remedy) = if is_alone {
        let remedy = format!(
            "# Check {host} for UDP receive errors (nstat); raise net.core.rmem_max to match.\n{LARGE_SOCKET_BUFFER}"
        );
        (worst.address.to_string(), "one receiver".to_owned(), remedy)
    } else {
        let remedy = format!(
            "# Its receivers suffer alike: check the NIC of {host} for drops (ethtool -S), enlarge its\n# receive ring (ethtool -G), and check its switch port for output discards."
        );
        (
            host.to_string(),
            format!("the {} of one host", counted(receivers().count() as u64, "receiver")),
            remedy,
        )
    };
    let text = Text {
        summary: format!("Loss arises after the mirror, at {place}: {who} missed {amount}."),
        evidence: format!(
            "Each had passed the mirror; the host has {} of the session's {} losses, from its first NAK{} on.{}",
            count(of_host),
            count(case.session.losses.lost),
            frame(worst.first_nak_frame),
            case.burst_in_words()
        ),
        remedy,
    };
    Some((text, Some(who)))
}

fn at_several(case: &Case<'_>, hosts: &[(Ipv4Addr, u64)]) -> Text {
    let amount = case.amount_missed(case.session.losses.lost);
    let subnet = common_subnet(hosts.iter().map(|&(host, _)| host))
        .map(|subnet| format!(" in {subnet}"))
        .unwrap_or_default();
    let first_nak =
        case.session.receivers.iter().map(|receiver| receiver.first_nak_frame).min().unwrap_or(0);
    Text {
        summary: format!(
            "Loss arises after the mirror, at {} hosts{subnet} together: they missed {amount}.",
            count(hosts.len() as u64)
        ),
        evidence: format!(
            "Each had passed the mirror. From the first NAK{} on, {}. More than one host NAKed {} of them; \
             more may be shared, since one host's NAK spares the others theirs.{}",
            frame(first_nak),
            list(
                hosts.iter().map(|(host, lost)| format!("{host} lost {}", count(*lost))),
                hosts.len(),
                3
            ),
            count(case.session.evidence.origins.shared),
            case.burst_in_words()
        ),
        remedy: format!(
            "# Check the switch ports that these hosts share for output discards, and each host for UDP\n\
             # receive errors (nstat). For the latter, with net.core.rmem_max to match:\n{LARGE_SOCKET_BUFFER}"
        ),
    }
}
