//! What the map of the plant says of one topic, one session or one host.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use maud::{Markup, html};
use sensor_core::report::{DepartureEvidence, Load, Report, Session};
use sensor_core::words::{bit_rate, count, percent};

use crate::render::pages::PageLinks;
use crate::render::pages::widgets::{
    NONE, TOPIC_CHARACTERS, clipped, link, panel, receiver_link, table, text_cell, time, topic_link,
};

pub const LOWER_BOUND: &str =
    "A lower bound: only what topic resolution and IGMP have shown at the mirror.";
pub const LOAD_HEADINGS: [&str; 3] =
    [">Busiest second", ">Busiest millisecond", ">Of the link, in that second"];
const MAX_LISTED: usize = 50;

/// The first items, with commas between them.
pub fn listed(items: impl IntoIterator<Item = Markup>, max: usize) -> Markup {
    let mut items = items.into_iter();
    let (shown, more) = (Vec::from_iter(items.by_ref().take(max)), items.count());
    html! {
        @if shown.is_empty() { "none seen" }
        @for (nth, item) in shown.iter().enumerate() { @if nth > 0 { ", " } (item) }
        @if more > 0 { " " small { "+" (count(more as u64)) } }
    }
}

pub fn hosts<'a>(
    links: &PageLinks,
    hosts: impl IntoIterator<Item = &'a Ipv4Addr>,
    max: usize,
) -> Markup {
    listed(hosts.into_iter().map(|host| receiver_link(links, host)), max)
}

pub fn group_link(links: &PageLinks, address: Ipv4Addr, text: impl ToString) -> Markup {
    html! { span.address { (link(links.to(&format!("groups/{address}")), text.to_string())) } }
}

pub fn load_cells(load: Option<&Load>) -> Markup {
    let load = load.filter(|it| it.busiest_second > 0);
    let share = load.and_then(|it| Some(percent(it.busiest_second as f64 / it.link_speed? as f64)));
    let rates = [
        load.map(|it| bit_rate(it.busiest_second)),
        load.map(|it| bit_rate(it.busiest_millisecond)),
        share,
    ];
    html! { @for it in rates { (text_cell(it.unwrap_or(NONE.to_owned()))) } }
}

fn load_text(load: &Load) -> Markup {
    html! {
        (bit_rate(load.busiest_second)) " in the busiest second, " (bit_rate(load.busiest_millisecond)) " in the busiest millisecond"
        @if let Some(link) = load.link_speed { "; the link carries " (bit_rate(link)) }
        @if let Some(limit) = load.rate_limit { "; the rate limit is " (bit_rate(limit)) }
    }
}

/// Each row has a name and what it is.
pub fn facts(title: &str, rows: impl IntoIterator<Item = (&'static str, Markup)>) -> Markup {
    let rows =
        html! { @for (name, value) in rows { tr { td { (name) } td.prose.wide { (value) } } } };
    panel(title, LOWER_BOUND, table(&["What", "Seen"], rows))
}

pub fn of_topic(links: &PageLinks, report: &Report, name: &str) -> Markup {
    let Some(topic) = report.topic(name) else { return html! {} };
    let groups = BTreeSet::from_iter(topic.sources.iter().map(|it| it.group));
    let groups = listed(groups.iter().map(|it| group_link(links, *it.ip(), it)), MAX_LISTED);
    facts(
        "Subscribers",
        [
            ("Asked for by", hosts(links, &topic.queried_by, MAX_LISTED)),
            ("Advertised on the groups", groups),
        ],
    )
}

pub fn of_session(links: &PageLinks, report: &Report, session: &Session) -> Markup {
    let (group, lossy) = (
        session.source.group,
        BTreeSet::from_iter(session.receivers.iter().map(|it| *it.address.ip())),
    );
    let (asking, members) = (report.subscribers_of(session), report.groups_at(*group.ip()).first());
    let departure = report.departures.iter().find(|it| it.source == session.source).map(|it| {
        let evidence = match it.evidence {
            DepartureEvidence::UnansweredQueries => "it stopped answering queries",
            DepartureEvidence::FinalAdvertisement => "it sent its final advertisements",
        };
        ("The source went", html! { "between " (time(it.after, "%T%.3f")) " and " (time(it.before, "%T%.3f")) ": " (evidence) })
    });
    let rows = [
        ("Subscribers with NAKs", hosts(links, asking.intersection(&lossy), MAX_LISTED)),
        ("Subscribers with no NAK", hosts(links, asking.difference(&lossy), MAX_LISTED)),
        ("Group", group_link(links, *group.ip(), group)),
        (
            "Its members now",
            hosts(links, members.into_iter().flat_map(|it| &it.current_members), MAX_LISTED),
        ),
        ("Load of its originals", load_text(&session.load)),
    ];
    facts("Subscribers and load", rows.into_iter().chain(departure))
}

fn knows_host(report: &Report, host: Ipv4Addr) -> bool {
    report.subscribers.iter().any(|it| it.host == host)
        || report.contexts.iter().any(|it| *it.address.ip() == host)
}

pub fn of_host(links: &PageLinks, report: &Report, host: Ipv4Addr) -> Markup {
    if !knows_host(report, host) {
        return html! {};
    }
    let subscriber = report.subscribers.iter().find(|it| it.host == host);
    let topics = |is_advertised| {
        let own = report.topics.iter().filter(|it| {
            it.advertised == is_advertised && it.queried_by.binary_search(&host).is_ok()
        });
        listed(own.map(|it| topic_link(links, &it.name, TOPIC_CHARACTERS)), MAX_LISTED)
    };
    let patterns = report.patterns.iter().filter(|it| it.queried_by.contains(&host));
    let contexts = report.contexts.iter().filter(|it| *it.address.ip() == host).map(|it| {
        html! { "port " (it.address.port()) @if let Some(version) = it.version { " (UM " (version) ")" } }
    });
    let groups =
        subscriber.into_iter().flat_map(|it| &it.groups).map(|&it| group_link(links, it, it));
    let rows = [
        ("Topics that it asks for", topics(true)),
        ("Asked for, never advertised", topics(false)),
        (
            "Patterns",
            listed(patterns.map(|it| html! { code { (clipped(&it.pattern, 80)) } }), MAX_LISTED),
        ),
        ("Groups that it is in now", listed(groups, MAX_LISTED)),
        ("Contexts", listed(contexts, MAX_LISTED)),
    ];
    let load =
        subscriber.and_then(|it| it.load.as_ref()).map(|it| ("Load of its groups", load_text(it)));
    facts("Subscriptions", rows.into_iter().chain(load))
}
