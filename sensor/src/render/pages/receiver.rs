//! Receivers by host, across sessions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use maud::{Markup, html};
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{
    Event, LossCounts, LossTrace, Names, Receiver, Report, Session, SourceName,
};
use sensor_core::time::WallTime;
use sensor_core::words::{count, counted, percent};

use super::panels::{alerts, events, findings};
use super::widgets::{
    NONE, TOPIC_CHARACTERS, badge, clipped, count_cell, date_time, duration, inventory_name,
    inventory_names, left_out, loss_cell, note, paged, pager, panel, receiver_link, session_link,
    stranded_cell, table, text_cell, tile,
};
use super::{PageLinks, View, links, loss};

const PAGE_ROWS: usize = 100;
const MAX_LOSSES: usize = 30;

pub struct Host {
    pub address: Ipv4Addr,
    /// All losses since the sensor started, including those on sessions that have aged out.
    pub losses: LossCounts,
    pub inventory: Arc<Names>,
    sessions: u64,
    lag: u64,
    last_nak: Option<WallTime>,
}

/// The worst first.
pub fn hosts(report: &Report) -> Vec<Host> {
    let by_host = report.losses_by_host();
    let names = report.host_names();
    let names_of = |host| names.get(&host).map(|&it| Arc::clone(it)).unwrap_or_default();
    let new = |address, losses| Host {
        address,
        losses,
        inventory: names_of(address),
        sessions: 0,
        lag: 0,
        last_nak: None,
    };
    let mut hosts = BTreeMap::from_iter(by_host.iter().map(|&(ip, losses)| (ip, new(ip, losses))));
    for address in report.sessions.iter().flat_map(|session| session.tally.hosts.keys()) {
        hosts.entry(*address).and_modify(|host| host.sessions += 1);
    }
    for receiver in report.sessions.iter().flat_map(|session| &session.receivers) {
        if let Some(host) = hosts.get_mut(receiver.address.ip()) {
            host.lag = host.lag.max(receiver.lag_packets);
            host.last_nak = host.last_nak.max(Some(receiver.last_nak));
        }
    }
    by_host.iter().filter_map(|(address, _)| hosts.remove(address)).collect()
}

pub fn list(links: &PageLinks, hosts: &[Host], page: usize) -> View {
    let (page, shown) = paged(hosts, page, PAGE_ROWS);
    let all_lost: u64 = hosts.iter().map(|host| host.losses.lost).sum();
    let rows = html! {
        @for host in shown {
            tr data-key=(host.address) {
                td { (receiver_link(links, host.address)) (inventory_name(&host.inventory)) }
                (count_cell(host.losses.lost)) (loss_cell(host.losses.unrecovered()))
                (text_cell(percent(host.losses.lost as f64 / all_lost.max(1) as f64)))
                (count_cell(host.sessions))
                (count_cell(host.losses.pending())) (count_cell(host.lag))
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
    let body = html! {
        div.title { h1 { "Receivers" } p { "A receiver shows on the wire only when it NAKs." } }
        (panel("Hosts", "The worst first.", html! {
            @if hosts.is_empty() {
                (note("No NAK has been seen: either nothing was lost, or the mirror does not carry unicast to the sources."))
            } @else { (table(&headings, rows)) }
            (more_rows(links, page, hosts.len(), "hosts with less harm"))
        }))
    };
    View::new("receivers", "Receivers", body)
}

fn more_rows(links: &PageLinks, page: usize, total: usize, what: &str) -> Markup {
    match links.is_live() {
        true => pager(page, PAGE_ROWS, total, |page| links::query(&[("page", page)])),
        false => left_out(total.saturating_sub(PAGE_ROWS) as u64, what),
    }
}

/// `firing` are the alerts that fire for this host.
pub fn view(
    links: &PageLinks,
    report: &Report,
    host: &Host,
    firing: &[&Alert],
    page: usize,
) -> View {
    let (address, losses) = (host.address.to_string(), &host.losses);
    let names_it = |receiver: &String| receiver.split(':').next() == Some(&address);
    let own = report.findings.iter().filter(|it| it.receiver.as_ref().is_some_and(names_it));

    let body = html! {
        div.title { h1 { "Receiver " (address) } }
        p.facts {
            @if !host.inventory.is_empty() { span { (inventory_names(&host.inventory)) } }
            span { "Last NAK " b { (date_time(host.last_nak)) } }
            @if let Some(href) = links.live(&format!("history?receiver={address}")) { a href=(href) { "History of this host" } }
        }
        dl.tiles.panel {
            (tile("Lost", count(losses.lost), format!("on {}", counted(host.sessions, "session")), false))
            (tile("Recovered", count(losses.recovered), format!("{} pending", count(losses.pending())), false))
            (tile("Unrecovered", count(losses.unrecovered()), format!("{} uncertain", count(losses.uncertain())), losses.unrecovered() > 0))
            (tile("Lag", count(host.lag), "packets, on its worst session", false))
        }
        (alerts::firing(links, firing))
        (findings::list(links, own, 0))
        (sessions(links, report.sessions.iter().map(AsRef::as_ref), host.address, page))
        (loss::list(links, worst_losses(report, host.address), true))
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
        let mut receivers = self.sessions.iter().flat_map(|it| &it.receivers);
        let has_figures = receivers.any(|it| *it.address.ip() == address);
        let body = html! {
            div.title { h1 { "Receiver " (address) } }
            p.callout {
                "No NAK has come from this host since the sensor started. These are its latest records from the history. "
                @if let Some(href) = links.live(&format!("history?receiver={address}")) { a href=(href) { "History of this host" } }
            }
            @if !self.alerts.is_empty() { (panel("Alerts", "Each opens the evidence that was stored with it.", rows)) }
            @if has_figures { (sessions(links, self.sessions.iter(), address, 1)) }
            (events::list(links, &self.events, true, html! {}))
        };
        View::new(links::receiver(address), format!("Receiver {address}"), body)
    }
}

fn worst_losses(report: &Report, host: Ipv4Addr) -> impl Iterator<Item = (SourceName, &LossTrace)> {
    let all = report
        .sessions
        .iter()
        .flat_map(|it| it.worst_losses.iter().map(|loss| (it.source, &**loss)));
    let mut own: Vec<_> = all.filter(|(_, loss)| *loss.receiver.ip() == host).collect();
    own.sort_by_key(|(_, loss)| Reverse((loss.reason.is_some(), loss.recovery_seconds)));
    own.into_iter().take(MAX_LOSSES)
}

fn sessions<'a>(
    links: &PageLinks,
    sessions: impl Iterator<Item = &'a Session>,
    host: Ipv4Addr,
    page: usize,
) -> Markup {
    let all = sessions.flat_map(|it| it.receivers.iter().map(move |r| (it, &**r)));
    let mut own: Vec<(&Session, &Receiver)> =
        all.filter(|(_, it)| *it.address.ip() == host).collect();
    if own.is_empty() {
        let why = "Its last NAK is so long ago that only the totals are left.";
        return panel("Sessions", "", note(why));
    }
    own.sort_by_key(|(_, it)| Reverse((it.losses.unrecovered(), it.losses.lost)));
    let (page, shown) = paged(&own, page, PAGE_ROWS);
    let rows = html! {
        @for (session, receiver) in shown {
            @let sent = session.data.originals + session.data.unseen;
            tr data-key={ (session.source) (receiver.address) } {
                td { (session_link(links, session.source)) (inventory_name(&session.inventory)) }
                (count_cell(receiver.losses.lost)) (loss_cell(receiver.losses.unrecovered()))
                (text_cell(if sent == 0 { NONE.to_owned() } else { percent(receiver.losses.lost as f64 / sent as f64) }))
                (count_cell(receiver.lag_packets))
                @for quantile in [receiver.recovery_seconds.p50, receiver.recovery_seconds.p99] {
                    (text_cell(duration(quantile)))
                }
                td.n { (receiver.address.port()) }
                td { (badge(session.state.name())) }
                td { (clipped(&session.topic_list(1), TOPIC_CHARACTERS)) }
                (stranded_cell(&receiver.stranded))
                td { (date_time(receiver.last_nak)) }
            }
        }
    };
    let headings = [
        "Session",
        ">Lost",
        ">Unrecovered",
        ">Share lost",
        ">Lag",
        ">Recovery p50",
        ">p99",
        ">Port",
        "State",
        "Topics",
        "Stranded messages",
        "Last NAK",
    ];
    let body = html! { (table(&headings, rows)) (more_rows(links, page, own.len(), "sessions with less harm")) };
    panel("Sessions", "The worst first. Lag is in packets.", body)
}
