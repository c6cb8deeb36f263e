//! Receivers by host, across sessions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use maud::{Markup, html};
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::diagnosis::lead_finding;
use sensor_core::report::{Event, LossTrace, Names, Report, Session, SourceName};
use sensor_core::time::{Span, WallTime};
use sensor_core::words::{count, counted, list as in_words, percent};

use super::panels::{alerts, events, findings, map};
use super::search::{self, Field};
use super::widgets::{
    NONE, TOPIC_CHARACTERS, all_time_link, badge, count_cell, covered, date_time, duration,
    inventory_name, inventory_names, left_out, loss_cell, note, paged, pager, panel, receiver_link,
    session_link, stranded_cell, table, text_cell, tile, topic_link,
};
use super::{PageLinks, View, charts, links, loss};
use crate::past::figures::Figures;
use crate::past::{Only, Totals};

const PAGE_ROWS: usize = 100;
const MAX_LOSSES: usize = 30;
const MAX_PORTS: usize = 3;

pub struct Host {
    pub address: Ipv4Addr,
    /// Within the span.
    pub totals: Totals,
    pub inventory: Names,
    sessions: u64,
    lag: u64,
    last_nak: Option<WallTime>,
}

impl Host {
    pub(super) fn fields(&self) -> Vec<Field> {
        [("host", self.address.to_string())]
            .into_iter()
            .chain(self.inventory.words().map(|it| ("name", it)))
            .collect()
    }
}

/// Those with a loss in the span, the worst first. `with_others` adds all that the sensor knows.
pub fn hosts(report: &Report, figures: &Figures, with_others: bool) -> Vec<Host> {
    let new = |address| Host {
        address,
        totals: Totals::default(),
        inventory: Names::default(),
        sessions: 0,
        lag: 0,
        last_nak: None,
    };
    let in_map = report
        .subscribers
        .iter()
        .map(|it| it.host)
        .chain(report.contexts.iter().map(|it| *it.address.ip()));
    let others =
        report.losses_by_host().into_iter().map(|it| it.0).chain(in_map).filter(|_| with_others);
    let mut hosts = BTreeMap::from_iter(others.map(|address| (address, new(address))));
    for (&address, it) in &figures.hosts {
        let (totals, inventory, sessions) =
            (it.totals.clone(), it.names.clone(), it.sessions.len() as u64);
        hosts.insert(address, Host { totals, inventory, sessions, ..new(address) });
    }
    for receiver in report.sessions.iter().flat_map(|session| &session.receivers) {
        if let Some(host) = hosts.get_mut(receiver.address.ip()) {
            host.lag = host.lag.max(receiver.lag_packets);
            host.last_nak = host.last_nak.max(Some(receiver.last_nak));
            host.inventory.clone_from(&receiver.inventory);
        }
    }
    let mut hosts = Vec::from_iter(hosts.into_values());
    hosts.sort_by_key(|it| Reverse((it.totals.unrecovered, it.totals.lost)));
    hosts
}

pub fn list(links: &PageLinks, hosts: &[Host], figures: &Figures, page: usize) -> View {
    let (page, shown) = paged(hosts, page, PAGE_ROWS);
    let none = "No NAK has been seen in this span: either nothing was lost, or the mirror does not carry unicast to the sources.";
    let body = html! {
        div.title { h1 { "Receivers" } p { "A receiver's losses show on the wire only when it NAKs. " (super::widgets::link(links.to("plant"), "The plant's page")) " lists the other subscribers." } }
        @if let Some(caveat) = &figures.caveat { p.callout { (caveat) } }
        (panel("Hosts", html! { "The worst first. " (covered(figures.covered)) }, html! {
            @if hosts.is_empty() { (note(html! { (none) (all_time_link(links, &[])) })) } @else { (draw_table(links, shown, figures)) }
            (more_rows(links, page, hosts.len(), "hosts with less harm"))
        }))
    };
    View::new("receivers", "Receivers", body)
}

pub(super) fn draw_table(links: &PageLinks, hosts: &[Host], figures: &Figures) -> Markup {
    let rows = html! {
        @for host in hosts {
            tr data-key=(host.address) data-text=[(!links.is_live()).then(|| search::text_of(&host.fields()))] {
                td { (receiver_link(links, host.address)) (inventory_name(&host.inventory)) }
                (count_cell(host.totals.lost)) (loss_cell(host.totals.unrecovered))
                (text_cell(percent(host.totals.lost as f64 / figures.totals.lost.max(1) as f64)))
                (count_cell(host.sessions))
                (count_cell(host.totals.pending)) (count_cell(host.lag))
                td { (date_time(host.last_nak)) }
            }
        }
    };
    let headings = [
        "Host",
        ">Lost",
        ">Unrecovered",
        ">Share of all lost",
        ">Sessions",
        ">Pending",
        ">Lag, packets",
        "Last NAK",
    ];
    table(&headings, rows)
}

fn more_rows(links: &PageLinks, page: usize, total: usize, what: &str) -> Markup {
    match links.is_live() {
        true => pager(page, PAGE_ROWS, total, |page| links.query(&[("page", page)])),
        false => left_out(total.saturating_sub(PAGE_ROWS) as u64, what),
    }
}

/// `firing` are the alerts that fire for this host, and `ended` its latest others.
pub fn view(
    links: &PageLinks,
    report: &Report,
    (host, figures): (&Host, &Figures),
    (firing, ended): (&[&Alert], &[Alert]),
    page: usize,
) -> View {
    let (address, totals) = (host.address.to_string(), &host.totals);
    let names_it = |receiver: &String| receiver.split(':').next() == Some(&address);
    let own = report.findings.iter().filter(|it| it.receiver.as_ref().is_some_and(names_it));
    let lead = firing.first().and_then(|alert| lead_finding::of_alert(own.clone(), alert));
    let latency = totals.recovery_seconds.unwrap_or_default();
    let body = html! {
        div.title { h1 { "Receiver " (address) } p { (covered(figures.covered)) } }
        p.facts {
            @if !host.inventory.is_empty() { span { (inventory_names(&host.inventory)) } }
            span { "Last NAK " b { (date_time(host.last_nak)) } }
            @if let Some(href) = links.live(&format!("history?receiver={address}")) { a href=(href) { "History of this host" } }
        }
        @if let Some(caveat) = &figures.caveat { p.callout { (caveat) } }
        dl.tiles.panel {
            (tile("Lost", count(totals.lost), format!("on {}", counted(host.sessions, "session")), false))
            (tile("Recovered", count(totals.recovered), format!("{} pending", count(totals.pending)), false))
            (tile("Unrecovered", count(totals.unrecovered), format!("{} uncertain", count(totals.uncertain)), totals.unrecovered > 0))
            (tile("Recovery p99", duration(latency.p99), format!("longest {}", duration(latency.max)), false))
            (tile("Lag", count(host.lag), "packets, on its worst session, now", false))
        }
        (alerts::firing(links, firing))
        (findings::list(links, own, lead))
        @if links.is_live() && figures.covered.first.minute() < figures.covered.last.minute() { (charts::span_chart(links, figures, Only::Host(host.address))) }
        (sessions(links, report, figures, host, page))
        (map::of_host(links, report, host.address))
        (loss::list(links, worst_losses(report, figures, host.address), true))
        @if !ended.is_empty() {
            (panel("Earlier alerts", "The latest first.", html! { @for alert in ended { (alerts::past_row(links, alert)) } }))
        }
    };
    View::new(links::receiver(&address), format!("Receiver {address}"), body)
}

/// What the history has about a host that has sent no NAK since the sensor started.
pub struct StoredHost {
    pub address: Ipv4Addr,
    pub alerts: Vec<Alert>,
    /// The summaries of ended sessions.
    pub sessions: Vec<Session>,
    pub events: Vec<Event>,
}

impl StoredHost {
    pub fn view(&self, links: &PageLinks) -> View {
        let address = self.address;
        let rows = html! { @for alert in &self.alerts { (alerts::past_row(links, alert)) } };
        let sessions = html! {
            @for session in &self.sessions {
                @for it in session.receivers.iter().filter(|it| *it.address.ip() == address) {
                    tr {
                        td { (session_link(links, session.source)) (inventory_name(&session.inventory)) }
                        td.n { (it.address.port()) }
                        (count_cell(it.losses.lost)) (loss_cell(it.losses.unrecovered()))
                        td { (date_time(it.last_nak)) }
                    }
                }
            }
        };
        let body = html! {
            div.title { h1 { "Receiver " (address) } }
            p.callout {
                "No NAK has come from this host since the sensor started, or in this span. These are its latest records from the history. "
                @if let Some(href) = links.live(&format!("history?receiver={address}")) { a href=(href) { "History of this host" } }
            }
            @if !self.alerts.is_empty() { (panel("Alerts", "Each opens the evidence that was stored with it.", rows)) }
            @if !sessions.0.is_empty() { (panel("Sessions", "", table(&["Session", ">Port", ">Lost", ">Unrecovered", "Last NAK"], sessions))) }
            (events::list(links, &self.events, true, html! {}))
        };
        View::new(links::receiver(address), format!("Receiver {address}"), body)
    }
}

fn worst_losses<'a>(
    report: &'a Report,
    figures: &Figures,
    host: Ipv4Addr,
) -> impl Iterator<Item = (SourceName, &'a LossTrace)> + use<'a> {
    let all = report
        .sessions
        .iter()
        .flat_map(|it| it.worst_losses.iter().map(|loss| (it.source, &**loss)));
    let mut own: Vec<_> = all.filter(|(_, loss)| *loss.receiver.ip() == host).collect();
    own.retain(|(_, loss)| loss::first_nak(loss).is_none_or(|at| figures.overlap(Span::at(at))));
    own.sort_by_key(|(_, loss)| Reverse((loss.reason.is_some(), loss.recovery_seconds)));
    own.into_iter().take(MAX_LOSSES)
}

/// One row for each session, over all of the host's receivers on it.
fn sessions(
    links: &PageLinks,
    report: &Report,
    figures: &Figures,
    host: &Host,
    page: usize,
) -> Markup {
    let own = figures.hosts.get(&host.address).into_iter().flat_map(|it| &it.sessions);
    let mut own =
        Vec::from_iter(own.filter_map(|(id, totals)| Some((figures.sessions.get(id)?, totals))));
    if own.is_empty() {
        return panel(
            "Sessions",
            "",
            note(html! { "It lost nothing in this span." (all_time_link(links, &[])) }),
        );
    }
    own.sort_by_key(|(_, it)| Reverse((it.unrecovered, it.lost)));
    let (page, shown) = paged(&own, page, PAGE_ROWS);
    let figures_of = |totals: &Totals, sent: u64, receivers: usize| {
        let latency = totals.recovery_seconds.unwrap_or_default();
        html! {
            (count_cell(totals.lost)) (loss_cell(totals.unrecovered))
            (text_cell(if sent == 0 || receivers == 0 { NONE.to_owned() } else { percent(totals.lost as f64 / sent as f64 / receivers as f64) }))
            (text_cell(duration(latency.p50))) (text_cell(duration(latency.p99)))
        }
    };
    let rows = html! {
        @for ((source, names, traffic), totals) in shown {
            @let session = report.session(source.session_id());
            @let receivers = Vec::from_iter(session.iter().flat_map(|it| &it.receivers).filter(|it| *it.address.ip() == host.address));
            tr data-key=(source) {
                td { (session_link(links, *source)) (inventory_name(session.map_or(names, |it| &it.inventory))) }
                (figures_of(totals, traffic.originals, receivers.len()))
                (count_cell(receivers.iter().map(|it| it.lag_packets).max().unwrap_or(0)))
                td { (in_words(receivers.iter().map(|it| it.address.port()), receivers.len(), MAX_PORTS)) }
                td { (badge(session.map_or("ended", |it| it.state.name()))) }
                td { @if let Some(topic) = session.and_then(|it| it.topics.first()) { (topic_link(links, &topic.id, TOPIC_CHARACTERS)) } }
                (stranded_cell(links, receivers.iter().map(|it| &it.stranded[..]).max_by_key(|it| it.len()).unwrap_or_default()))
                td { (date_time(receivers.iter().map(|it| it.last_nak).max())) }
            }
        }
        @if own.len() > 1 { tr.total { td { "All " (counted(own.len() as u64, "session")) } (figures_of(&host.totals, 0, 0)) td colspan="6" {} } }
    };
    let headings = [
        "Session",
        ">Lost",
        ">Unrecovered",
        ">Share lost",
        ">Recovery p50",
        ">p99",
        ">Lag",
        "Ports",
        "State",
        "Busiest topic",
        "Stranded messages",
        "Last NAK",
    ];
    let body = html! { (table(&headings, rows)) (more_rows(links, page, own.len(), "sessions with less harm")) };
    panel("Sessions", "The worst first. A row adds up the host's ports. Lag is in packets.", body)
}
