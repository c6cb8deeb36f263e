//! Receivers by host, across sessions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use maud::{Markup, html};
use sensor_core::report::{LossCounts, Receiver, Report, Session};
use sensor_core::time::WallTime;
use sensor_core::words::{count, counted, percent};

use super::model::{self, Alert, Finding, Loss, Stranded};
use super::parts::{
    NONE, badge, clipped, date_time, figure, harm, left_out, measure, note, paged, pager, panel,
    receiver_link, seconds, session_link, table, tile,
};
use super::{Links, View, alert, findings, links, loss};

const PAGE_ROWS: usize = 100;
const MAX_LOSSES: usize = 30;
const MAX_STRANDED: usize = 3;
const TOPIC_CHARACTERS: usize = 40;

pub struct Host {
    pub address: Ipv4Addr,
    /// Since the start, on sessions that have aged out too.
    pub losses: LossCounts,
    sessions: u64,
    lag: u64,
    last_nak: Option<WallTime>,
}

/// The worst first.
pub fn hosts(report: &Report) -> Vec<Host> {
    let by_host = report.losses_by_host();
    let new = |address, losses| Host { address, losses, sessions: 0, lag: 0, last_nak: None };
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

pub fn list(links: &Links, hosts: &[Host], page: usize) -> View {
    let (page, shown) = paged(hosts, page, PAGE_ROWS);
    let all_lost: u64 = hosts.iter().map(|host| host.losses.lost).sum();
    let rows = html! {
        @for host in shown {
            tr data-key=(host.address) {
                td { (receiver_link(links, &host.address.to_string())) }
                (figure(host.losses.lost)) (harm(host.losses.unrecovered()))
                (measure(percent(host.losses.lost as f64 / all_lost.max(1) as f64)))
                (figure(host.sessions))
                (figure(host.losses.pending())) (figure(host.lag))
                td { (date_time(host.last_nak.map(WallTime::timestamp))) }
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
    View { path: "receivers".to_owned(), title: "Receivers".to_owned(), body }
}

fn more_rows(links: &Links, page: usize, total: usize, what: &str) -> Markup {
    match links.is_live() {
        true => pager(page, PAGE_ROWS, total, |page| links::query(&[("page", page)])),
        false => left_out(total.saturating_sub(PAGE_ROWS) as u64, what),
    }
}

/// `alerts` are those that fire for this host.
pub fn view(links: &Links, report: &Report, host: &Host, alerts: &[Alert], page: usize) -> View {
    let (address, losses) = (host.address.to_string(), &host.losses);
    let names_it = |receiver: &String| receiver.split(':').next() == Some(&address);
    let own = report.findings.iter().filter(|it| it.receiver.as_ref().is_some_and(names_it));
    let own: Vec<Finding> = own.map(model::read).collect();
    let worst = worst_losses(report, host.address);
    let body = html! {
        div.title { h1 { "Receiver " (address) } }
        p.facts {
            span { "Last NAK " b { (date_time(host.last_nak.map(WallTime::timestamp))) } }
            @if let Some(href) = links.live(&format!("history?receiver={address}")) { a href=(href) { "History of this host" } }
        }
        dl.tiles.panel {
            (tile("Lost", count(losses.lost), format!("on {}", counted(host.sessions, "session")), false))
            (tile("Recovered", count(losses.recovered), format!("{} pending", count(losses.pending())), false))
            (tile("Unrecovered", count(losses.unrecovered()), format!("{} uncertain", count(losses.uncertain())), losses.unrecovered() > 0))
            (tile("Lag", count(host.lag), "packets, on its worst session", false))
        }
        @if !alerts.is_empty() {
            (panel("Firing alerts", "", html! { @for it in alerts { (alert::row(links, it, None)) } }))
        }
        (findings::list(links, &own, 0))
        (sessions(links, report, host.address, page))
        (loss::list(links, worst.iter().map(|(source, loss)| (source.as_str(), loss)), true))
    };
    View { path: links::receiver(&address), title: format!("Receiver {address}"), body }
}

fn worst_losses(report: &Report, host: Ipv4Addr) -> Vec<(String, Loss)> {
    let all =
        report.sessions.iter().flat_map(|it| it.worst_losses.iter().map(|loss| (it.source, loss)));
    let mut own: Vec<_> = all.filter(|(_, loss)| *loss.receiver.ip() == host).collect();
    own.sort_by_key(|(_, loss)| Reverse((loss.reason.is_some(), loss.recovery_seconds)));
    let shown = own.into_iter().take(MAX_LOSSES);
    shown.map(|(source, loss)| (source.to_string(), model::read(loss))).collect()
}

fn sessions(links: &Links, report: &Report, host: Ipv4Addr, page: usize) -> Markup {
    let all = report.sessions.iter().flat_map(|it| it.receivers.iter().map(move |r| (&**it, &**r)));
    let mut own: Vec<(&Session, &Receiver)> =
        all.filter(|(_, it)| *it.address.ip() == host).collect();
    if own.is_empty() {
        return panel(
            "Sessions",
            "",
            note("Its last NAK is so long ago that only the totals are left."),
        );
    }
    own.sort_by_key(|(_, it)| Reverse((it.losses.unrecovered(), it.losses.lost)));
    let (page, shown) = paged(&own, page, PAGE_ROWS);
    let rows = html! {
        @for (session, receiver) in shown {
            @let sent = session.data.originals + session.data.unseen;
            tr data-key={ (session.source) (receiver.address) } {
                td { (session_link(links, &session.source.to_string())) }
                (figure(receiver.losses.lost)) (harm(receiver.losses.unrecovered()))
                (measure(if sent == 0 { NONE.to_owned() } else { percent(receiver.losses.lost as f64 / sent as f64) }))
                (figure(receiver.lag_packets))
                @for quantile in [receiver.recovery_seconds.p50, receiver.recovery_seconds.p99] {
                    (measure(seconds(quantile.map(|it| it.as_secs_f64()))))
                }
                td.n { (receiver.address.port()) }
                td { (badge(session.state.name())) }
                td { (clipped(&session.topic_list(1), TOPIC_CHARACTERS)) }
                (stranded(&model::read::<Vec<_>>(&receiver.stranded)))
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
    ];
    let body = html! { (table(&headings, rows)) (more_rows(links, page, own.len(), "sessions with less harm")) };
    panel("Sessions", "The worst first. Lag is in packets.", body)
}

pub(super) fn stranded(topics: &[Stranded]) -> Markup {
    html! {
        td.zero[topics.is_empty()] {
            @if topics.is_empty() { (NONE) }
            @for it in topics.iter().take(MAX_STRANDED) {
                div { b.bad { @if it.lower_bound { "≥ " } (count(it.messages)) } " of " (clipped(&it.topic, TOPIC_CHARACTERS)) }
            }
            @if topics.len() > MAX_STRANDED { small { "and " (counted((topics.len() - MAX_STRANDED) as u64, "more topic")) } }
        }
    }
}
