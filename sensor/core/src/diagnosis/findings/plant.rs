//! Findings about topic resolution and multicast groups, which belong to no single session.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use super::remedy::{Remedy, at_most};
use super::{FindingText, PlantContext, RankedFinding};
use crate::diagnosis::deafness::{self, Wording};
use crate::report::{FindingCode, MapFault, MapFaultKind, Severity, Version};
use crate::time::{Span, WallTime};

const HAS_SRS: Version = Version([6, 12, 0, 0]);
/// An Ethernet address holds only these bits of a group's.
const MAC_BITS: u32 = (1 << 23) - 1;

pub fn of_fault(ctx: &PlantContext<'_>, fault: &MapFault) -> RankedFinding {
    let inventory = &ctx.config.inventory;
    let Wording { code, summary, evidence } = deafness::describe(fault, ctx.report, inventory);
    let is_note = code == FindingCode::HeadLoss || inventory.plant_is_closed(fault.seen.last);
    let severity = if is_note { Severity::Info } else { Severity::Warning };
    let text = FindingText { summary: summary + ".", evidence, remedy: remedy(ctx, fault) };
    let mut finding = ctx.finding(code, severity, fault.hosts.len() as u64, Some(fault.seen), text);
    if let MapFaultKind::NoData { source, .. } | MapFaultKind::HeadLoss { source, .. } = fault.kind
    {
        finding.0.source = Some(source);
        let session = ctx.report.session(source.session_id());
        finding.0.source_inventory = session.map(|it| it.inventory.clone()).unwrap_or_default();
    }
    match fault.hosts[..] {
        [host] => finding.about_address(host, ctx.host_names(host)),
        _ => finding,
    }
}

fn remedy<'a>(ctx: &'a PlantContext<'_>, fault: &MapFault) -> Remedy<'a> {
    let with_srs = |remedy: Remedy<'a>, hosts: &[Ipv4Addr]| match hosts
        .iter()
        .filter_map(|&it| ctx.report.version_on(it))
        .min()
        .filter(|&it| it < HAS_SRS)
    {
        None => remedy.may_help("resolve topics through SRS.", &[]),
        Some(old) => remedy.may_help(
            &format!("upgrade UM {old} to 6.12 or later, which can resolve through SRS."),
            &[],
        ),
    };
    let remedy = ctx.remedy();
    match &fault.kind {
        MapFaultKind::Unresolved { advertised_on: None, .. } => {
            let remedy = remedy
                .check("the topic's spelling, that its publisher runs, and that multicast or lbmrd joins the two.")
                .may_help("receivers then go on asking. By default they stop after 65 s.", &[at_most("receiver", "resolver_query_minimum_sustain_duration", 0)]);
            with_srs(remedy, &fault.hosts)
        }
        MapFaultKind::Unresolved { advertised_on: Some(other), .. } if other.ip().is_multicast() => remedy
            .check("the resolver's separate incoming and outgoing options, and resolver_unicast_daemon.")
            .may_help("the receivers then use the publisher's resolver. Or join the two by a DRO.", &[])
            .line(format!("context resolver_multicast_address {}", other.ip()))
            .line(format!("context resolver_multicast_port {}", other.port())),
        MapFaultKind::Unresolved { .. } => remedy.check("that both sides have the same resolver_unicast_daemon. It overrides multicast."),
        MapFaultKind::Storm { contexts, .. } => {
            let remedy = remedy
                .check("that resolution_number_of_sources_query_threshold is the number of a topic's sources.\nA very large plant must raise alerts.resolution_storm_packets.")
                .may_help("sources then answer with their next scheduled advertisement.", &[at_most("source", "resolver_advertisement_send_immediate_response", 0)]);
            with_srs(remedy, &Vec::from_iter(contexts.iter().map(|it| *it.0.ip())))
        }
        MapFaultKind::NoData { .. } => remedy
            .check("multicast routing, IGMP snooping and firewalls between the source and the mirror.\nAlso resolver_multicast_ttl, and the interface that the source sends on."),
        MapFaultKind::NoQuerier { .. } => remedy.check("that a switch or a router in this VLAN has its IGMP querier on.\nWithout IGMP snooping, no querier is needed."),
        MapFaultKind::Lapsed { .. } => remedy.check("that the host's firewall lets IGMP queries in and reports out, and the switches' IGMP timers."),
        MapFaultKind::HeadLoss { .. } => remedy.may_help("wait after creating a source, or use late join or persistence.", &[]),
    }
}

pub fn mac_aliasing(ctx: &PlantContext<'_>) -> Vec<RankedFinding> {
    let report = ctx.report;
    let of_sessions = report.sessions.iter().filter_map(|it| {
        Some((it.vlan, *it.source.group.ip(), Span::between(it.first_packet, it.last_packet?)))
    });
    let mut by_mac = BTreeMap::<_, BTreeMap<Ipv4Addr, Option<Span<WallTime>>>>::new();
    for (vlan, group, times) in of_sessions.filter(|it| it.1.is_multicast()) {
        times.add_to(
            by_mac.entry((group.to_bits() & MAC_BITS, vlan)).or_default().entry(group).or_default(),
        );
    }
    let members =
        |group| BTreeSet::from_iter(report.groups_at(group).iter().flat_map(|it| &it.members));
    let finding = |((low_bits, _), groups): (
        (u32, _),
        BTreeMap<Ipv4Addr, Option<Span<WallTime>>>,
    )| {
        let mut groups = groups.into_iter().filter_map(|(group, times)| Some((group, times?)));
        let (first, times) = groups.next()?;
        let is_unwanted = |&(other, own): &(_, Span<WallTime>)| {
            own.gap_to(times).is_zero()
                && (members(first).is_empty() || members(first) != members(other))
        };
        let [_, b, c, d] = low_bits.to_be_bytes();
        let mac = format!("01:00:5e:{b:02x}:{c:02x}:{d:02x}");
        let (severity, summary, evidence) = match groups.find(is_unwanted) {
            Some((other, _)) => {
                let only_one = Vec::from_iter(
                    members(first).symmetric_difference(&members(other)).map(|it| **it),
                );
                let summary =
                    format!("The groups {first} and {other} share the MAC address {mac}.");
                match deafness::hosts(&only_one, &ctx.config.inventory, 3) {
                    _ if only_one.is_empty() => (
                        Severity::Info,
                        summary,
                        "A host that joins one may get both. No member of either was seen."
                            .to_owned(),
                    ),
                    hosts => (
                        Severity::Warning,
                        summary,
                        format!(
                            "Only one of them was joined by {hosts}, but a switch that forwards by MAC address sends both."
                        ),
                    ),
                }
            }
            None if low_bits <= 0xff => (
                Severity::Info,
                format!(
                    "The group {first} has the MAC address {mac}, which switches flood to every port."
                ),
                format!("It shares that address with 224.0.0.{d}."),
            ),
            None => return None,
        };
        let remedy = ctx.remedy().check("renumber the group, so that its last 23 bits are its own and it is not x.0.0.y or x.128.0.y.");
        Some(ctx.finding(
            FindingCode::MacAliasing,
            severity,
            0,
            Some(times),
            FindingText { summary, evidence, remedy },
        ))
    };
    by_mac.into_iter().filter_map(finding).collect()
}
