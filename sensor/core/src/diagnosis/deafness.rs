//! The faults of topic resolution and IGMP in words. Findings and alerts share them.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};

use crate::inventory::{Inventory, Subject};
use crate::report::{
    DepartureEvidence, FindingCode, MapFault, MapFaultKind, Names, Report, Session,
};
use crate::words::{count, counted, duration, list, time_of_day};

const NAMED: usize = 3;

pub struct Wording {
    pub code: FindingCode,
    /// Without a full stop.
    pub summary: String,
    pub evidence: String,
}

pub fn hosts(hosts: &[Ipv4Addr], inventory: &Inventory, max: usize) -> String {
    list(
        hosts.iter().map(|&it| Names::of(&Subject::host(it), inventory).after(it)),
        hosts.len(),
        max,
    )
}

fn resolver(address: SocketAddrV4) -> String {
    if address.ip().is_unspecified() {
        "a unicast resolver".to_owned()
    } else {
        address.to_string()
    }
}

/// The sessions whose data the fault can keep from its hosts.
pub fn sessions_at_stake<'a>(
    fault: &'a MapFault,
    report: &'a Report,
) -> impl Iterator<Item = &'a Session> {
    report.sessions.iter().map(AsRef::as_ref).filter(|it: &&Session| match fault.kind {
        MapFaultKind::Lapsed { group, .. } => *it.source.group.ip() == group,
        MapFaultKind::NoQuerier { vlan, .. } => it.vlan == vlan,
        MapFaultKind::NoData { source, .. } => it.source == source,
        _ => false,
    })
}

/// Those that fell silent when a switch would have dropped their group.
pub fn pruned<'a>(fault: &'a MapFault, report: &'a Report) -> impl Iterator<Item = &'a Session> {
    const MARGIN: std::time::Duration = std::time::Duration::from_secs(130);
    let closed = LazyCell::new(|| {
        let departures = report.departures.iter();
        let closed = departures.filter(|it| it.evidence == DepartureEvidence::FinalAdvertisement);
        BTreeSet::from_iter(closed.map(|it| it.source))
    });
    sessions_at_stake(fault, report).filter(move |it| {
        let has_no_proof =
            it.exit.is_none_or(|exit| exit.evidence == crate::report::ExitEvidence::Silence);
        let is_near = |last| {
            crate::time::Span::at(last).gap_to(crate::time::Span::at(fault.seen.first)) <= MARGIN
        };
        it.has_stopped()
            && has_no_proof
            && it.last_packet.is_some_and(is_near)
            && !closed.contains(&it.source)
    })
}

pub fn describe(fault: &MapFault, report: &Report, inventory: &Inventory) -> Wording {
    let (who, length) =
        (hosts(&fault.hosts, inventory, NAMED), duration(fault.seen.last.since(fault.seen.first)));
    let stopped = || {
        let pruned = Vec::from_iter(pruned(fault, report).map(Session::named));
        let sources = list(&pruned, pruned.len(), NAMED);
        if pruned.is_empty() {
            String::new()
        } else {
            format!(
                " The data of {sources} stopped then. The switch may have dropped the group while the source runs on."
            )
        }
    };
    let (code, summary, evidence) = match &fault.kind {
        MapFaultKind::Unresolved { topic, queries, resolver: asked, advertised_on } => {
            let asking = format!(
                "{} in {length} on {asked} got no answer.",
                counted(*queries, "query packet")
            );
            match advertised_on.map(resolver) {
                None => (
                    FindingCode::UnresolvedTopic,
                    format!("Nobody advertises {topic}, which is asked for by {who}"),
                    format!("{asking} Other topics are advertised."),
                ),
                Some(other) => (
                    FindingCode::SplitResolver,
                    format!("{topic} is advertised on {other}, but asked for on {asked} by {who}"),
                    asking,
                ),
            }
        }
        MapFaultKind::Storm { resolver, peak, contexts, topics } => (
            FindingCode::ResolutionStorm,
            format!(
                "Topic resolution on {resolver} ran at up to {} packets a second for {length}",
                count(*peak)
            ),
            format!(
                "The busiest contexts are {}. The busiest topics are {}.",
                list(contexts.iter().map(|it| it.0), contexts.len(), NAMED),
                list(topics.iter().map(|it| &it.0), topics.len(), NAMED)
            ),
        ),
        MapFaultKind::NoData { source, topic, was_heard } => (
            FindingCode::AdvertisedNoData,
            format!(
                "Source {} advertises {topic}, but its data on {} does not arrive for {who}",
                source.endpoint, source.group
            ),
            format!(
                "It advertised for {length} {}. So it had not exited.",
                if *was_heard {
                    "after its last packet"
                } else {
                    "with no data or session message, while other sessions sent"
                }
            ),
        ),
        MapFaultKind::NoQuerier { vlan, querier, timeout } => (
            FindingCode::NoIgmpQuerier,
            format!(
                "No IGMP querier is running{}, so a snooping switch drops the groups of {who}",
                vlan.map(|it| format!(" in VLAN {it}")).unwrap_or_default()
            ),
            format!(
                "No general query, and no answer to one, passed for {}.{}{}",
                duration(*timeout + fault.seen.last.since(fault.seen.first)),
                querier.map(|it| format!(" The last querier was {it}.")).unwrap_or_default(),
                stopped()
            ),
        ),
        MapFaultKind::Lapsed { group, last_report } => (
            FindingCode::MembershipLapsed,
            format!("The membership of {who} in {group} has run out"),
            format!(
                "Its last IGMP report was at {}, and it has not left. Queries went on, and so did its UM packets.{}",
                time_of_day(*last_report),
                stopped()
            ),
        ),
        MapFaultKind::HeadLoss { source, topic } => (
            FindingCode::HeadLoss,
            format!("The first messages of {topic} passed before its group was joined by {who}"),
            format!(
                "The join came {length} after the first datagram of {}. Such messages are never NAKed, and UM reports no loss.",
                source.endpoint
            ),
        ),
    };
    Wording { code, summary, evidence }
}
