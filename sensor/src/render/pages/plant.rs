//! The map of the plant: its groups, subscribing hosts, contexts and patterns. And one group.

use std::net::Ipv4Addr;

use maud::{Markup, html};
use sensor_core::report::{Finding, FindingCode, Group, Report};

use super::panels::findings;
use super::panels::map::{
    LOAD_HEADINGS, LOWER_BOUND, facts, group_link, hosts, listed, load_cells,
};
use super::widgets::{
    NONE, TOPIC_CHARACTERS, clipped, count_cell, date_time, left_out, note, paged, pager, panel,
    receiver_link, session_link, table, topic_link,
};
use super::{PageLinks, View};

const PAGE_ROWS: usize = 100;
const IN_A_CELL: usize = 4;
const MAX_LISTED: usize = 200;

/// All four tables turn their pages together.
pub fn view(links: &PageLinks, report: &Report, page: usize) -> View {
    let body = html! {
        div.title { h1 { "Plant" } p { (LOWER_BOUND) " Peaks are since the sensor started." } }
        (findings::list(links, report.findings.iter().filter(is_of_plant), None))
        @if report.map.omitted > 0 { p.callout { "A limit has kept some packets or entries out of the map." } }
        (list(links, ("Groups", "No group has been seen."), &group_headings(), (&report.groups, page), |it| group_row(links, it)))
        (list(links, ("Subscribing hosts", "No topic query and no IGMP report has been seen."), &[&["Host", "Groups now"][..], &LOAD_HEADINGS].concat(), (&report.subscribers, page), |it| html! {
            td { (receiver_link(links, it.host)) }
            td.prose { (listed(it.groups.iter().map(|&it| group_link(links, it, it)), IN_A_CELL)) }
            (load_cells(it.load.as_ref()))
        }))
        (list(links, ("Contexts", "No topic resolution has been seen."), &["Address", "Id", "UM version", "Resolver", ">Queries", ">Advertisements", "Last seen"], (&report.contexts, page), |it| html! {
            td { (receiver_link(links, it.address)) @if let Some(kind) = it.kind { " " small { (kind.name()) } } }
            td { (it.id.as_deref().unwrap_or(NONE)) }
            td { (it.version.map_or(NONE.to_owned(), String::from)) }
            td { (it.resolver) } (count_cell(it.queries)) (count_cell(it.advertisements))
            td { (date_time(it.last_seen)) }
        }))
        (list(links, ("Patterns", "No wildcard receiver has been seen."), &["Pattern", "Asked for by"], (&report.patterns, page), |it| html! {
            td.prose { code { (clipped(&it.pattern, 120)) } @if !it.compiled { " " small { "cannot be compiled, so matches no topic here" } } }
            td.prose { (hosts(links, &it.queried_by, IN_A_CELL)) }
        }))
    };
    View::new("plant", "Plant", body)
}

fn is_of_plant(finding: &&Finding) -> bool {
    finding.source.is_none()
        || matches!(finding.code, FindingCode::AdvertisedNoData | FindingCode::HeadLoss)
}

fn list<T>(
    links: &PageLinks,
    (title, none): (&str, &str),
    headings: &[&str],
    (all, page): (&[T], usize),
    cells: impl Fn(&T) -> Markup,
) -> Markup {
    let (page, shown) = paged(all, page, PAGE_ROWS);
    panel(
        title,
        "",
        html! {
            @if all.is_empty() { (note(none)) } @else { (table(headings, html! { @for it in shown { tr { (cells(it)) } } })) }
            @if links.is_live() { (pager(page, PAGE_ROWS, all.len(), |page| links.query(&[("page", page)]))) }
            @else { (left_out((all.len() - shown.len()) as u64, "further rows")) }
        },
    )
}

fn group_headings() -> Vec<&'static str> {
    [&["Group", "Members now"][..], &LOAD_HEADINGS].concat()
}

fn group_row(links: &PageLinks, it: &Group) -> Markup {
    html! {
        td { (group_link(links, it.group.ip, it.group)) }
        td.prose { (hosts(links, &it.current_members, IN_A_CELL)) }
        (load_cells(Some(&it.load)))
    }
}

/// None if the group is not known.
pub fn group(links: &PageLinks, report: &Report, address: Ipv4Addr) -> Option<View> {
    let ports = report.groups_at(address);
    let Group { members, current_members, .. } = ports.first()?;
    let sessions = report.sessions.iter().filter(|it| *it.source.group.ip() == address);
    let topics =
        report.topics.iter().filter(|it| it.sources.iter().any(|it| *it.group.ip() == address));
    let (text, is_no_address) = (address.to_string(), |it: char| !it.is_ascii_digit() && it != '.');
    let names_it =
        |it: &&Finding| it.summary.split(is_no_address).any(|it| it.trim_end_matches('.') == text);
    let body = html! {
        div.title { h1 { "Group " (address) } }
        (findings::list(links, report.findings.iter().filter(is_of_plant).filter(names_it), None))
        (facts("Who sends and who listens", [
            ("Members now", hosts(links, current_members, MAX_LISTED)),
            ("Earlier members", hosts(links, members.iter().filter(|it| current_members.binary_search(it).is_err()), MAX_LISTED)),
            ("Sessions", listed(sessions.map(|it| session_link(links, it.source)), MAX_LISTED)),
            ("Topics", listed(topics.map(|it| topic_link(links, &it.name, TOPIC_CHARACTERS)), MAX_LISTED)),
        ]))
        (list(links, ("Load", ""), &group_headings(), (ports, 1), |it| group_row(links, it)))
    };
    Some(View::new(format!("groups/{address}"), format!("Group {address}"), body))
}
