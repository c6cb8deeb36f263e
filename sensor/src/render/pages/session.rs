//! One transport session.

use maud::{Markup, html};
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::diagnosis::lead_finding;
use sensor_core::past::MINUTE;
use sensor_core::report::{Event, Finding, LossTrace, Report, Session, TimerRanges};
use sensor_core::time::{Span, WallTime};
use sensor_core::words::{bytes, count, percent};

use super::panels::{alerts, events, findings, map};
use super::widgets::{
    NONE, badge, count_cell, covered, date_time, describe_exit, duration, group_of, inventory_name,
    inventory_names, left_out, loss_cell, note, panel, receiver_link, spaced, stranded_cell, table,
    text_cell, tile, topic_link,
};
use super::{PageLinks, View, charts, links, loss};
use crate::past::figures::Figures;
use crate::past::{Only, Totals};

/// The most receivers, and the most topics, that the page lists.
const MAX_ROWS: usize = 100;

/// What a session's page shows besides the session itself.
#[derive(Default)]
pub struct SessionDetails<'a> {
    /// The findings of all sessions. The page picks its own.
    pub findings: &'a [Finding],
    pub alerts: &'a [&'a Alert],
    /// The newest first. None if the events cannot be read, or were not stored.
    pub events: Option<&'a [Event]>,
    pub events_omitted: u64,
    pub now: Option<WallTime>,
    /// A note above the figures, for example that they come from the history.
    pub caveat: Option<Markup>,
    /// Those of the page's span. None shows the session's whole life.
    pub figures: Option<&'a Figures>,
    /// For the map of the plant. None for a session from the history.
    pub report: Option<&'a Report>,
}

pub fn view(links: &PageLinks, session: &Session, details: &SessionDetails) -> View {
    let (endpoint, group) = (session.source.endpoint, group_of(session.source));
    let own = details.findings.iter().filter(|it| it.source == Some(session.source));
    let lead = details.alerts.first().and_then(|alert| lead_finding::of_alert(own.clone(), alert));
    let life =
        Span::between(session.first_packet, session.last_packet.unwrap_or(session.first_packet));
    let part =
        details.figures.filter(|it| it.covered.first > life.first || it.covered.last < life.last);
    let is_in_span = |loss: &&LossTrace| {
        part.zip(loss::first_nak(loss)).is_none_or(|(it, nak)| it.overlap(Span::at(nak)))
    };
    let losses = session.worst_losses.iter().map(AsRef::as_ref).filter(is_in_span);
    let body = html! {
        div.title {
            h1 { "Session " (endpoint) } (badge(session.state.name()))
            p { code { (session.source) } }
        }
        p.facts {
            @if !session.inventory.is_empty() { span { (inventory_names(&session.inventory)) } }
            span { "Group " b { (group) } }
            @if let Some(vlan) = session.vlan { span { "VLAN " b { (vlan) } } }
            @if let Some(publisher) = session.um.as_ref().and_then(|um| um.publisher.as_ref()) { span { "Publisher " b { (publisher.application.name) } } }
            span { "First packet " b { (date_time(session.first_packet)) } }
            span { "Last from the source " b { (date_time(session.last_packet)) } }
        }
        @if let Some(caveat) = &details.caveat { p.callout { (caveat) } }
        @if let Some(exit) = &session.exit { p.callout { (describe_exit(exit)) } }
        @if let Some(figures) = part {
            (panel("In this span", covered(figures.covered), span_tiles(&figures.of_session(session))))
        } @else { (tiles(session)) }
        (alerts::firing(links, details.alerts))
        (findings::list(links, own, lead))
        @if let Some(figures) = details.figures.filter(|it| session.timeline.start.since(it.span.first.max(life.first)) > MINUTE || session.timeline.samples.is_empty()) {
            (charts::span_chart(links, figures, Only::Session(session.source)))
        }
        div.split {
            (charts::rates(session, details.now, details.figures.map(|it| it.span)))
            (charts::latency(session))
        }
        (loss::list(links, losses.map(|it| (session.source, it)), false))
        @if part.is_some() { div.title { h2 { "Since its first packet" } } (tiles(session)) }
        (receivers(links, session))
        @if let Some(report) = details.report { (map::of_session(links, report, session)) }
        (topics(links, session))
        (timers(session))
        (um_counters(session))
        @if let Some(events) = details.events {
            (events::list(links, events, false, html! {
                (left_out(details.events_omitted, "earlier events"))
                @if let Some(href) = links.live(&format!("history{}", links::query(&[("source", &session.source.to_string())]))) {
                    (note(html! { a href=(href) { "All history of this session" } }))
                }
            }))
        }
    };
    View::new(links::session(session.source), format!("Session {endpoint}"), body)
}

pub(super) fn tiles(session: &Session) -> Markup {
    let (data, losses, latency) = (&session.data, &session.losses, &session.recovery_seconds);
    let (naks, ncfs) = (session.naks.sequence_numbers, session.ncfs.sequence_numbers);
    let doubt = match losses.uncertain() {
        0 if losses.unrecovered() == 0 => "none permanently".to_owned(),
        0 => "lost permanently".to_owned(),
        some => format!("{} of them uncertain", count(some)),
    };
    html! {
        dl.tiles.panel {
            (tile("Original packets", count(data.originals), format!("{} resent · {} unseen", count(data.retransmissions), count(data.unseen)), false))
            (tile("Lost", count(losses.lost), format!("{} pending", count(losses.pending())), false))
            (tile("Unrecovered", count(losses.unrecovered()), doubt, losses.unrecovered() > 0))
            (tile("NCF ratio", session.ncf_ratio.map_or(NONE.to_owned(), percent), format!("{} of {} NAKs", count(ncfs), count(naks)), false))
            (tile("Recovery p50", duration(latency.p50), format!("p90 {}", duration(latency.p90)), false))
            (tile("Recovery p99", duration(latency.p99), format!("longest {}", duration(latency.max)), false))
        }
    }
}

fn span_tiles(totals: &Totals) -> Markup {
    let latency = totals.recovery_seconds.unwrap_or_default();
    html! {
        dl.tiles {
            (tile("Original packets", count(totals.originals), bytes(totals.bytes), false))
            (tile("Lost", count(totals.lost), format!("{} pending", count(totals.pending)), false))
            (tile("Unrecovered", count(totals.unrecovered), format!("{} uncertain", count(totals.uncertain)), totals.unrecovered > 0))
            (tile("Recovery p50", duration(latency.p50), format!("p90 {}", duration(latency.p90)), false))
            (tile("Recovery p99", duration(latency.p99), format!("longest {}", duration(latency.max)), false))
        }
    }
}

pub(super) fn receivers(links: &PageLinks, session: &Session) -> Markup {
    if session.receivers.is_empty() {
        let why = "No receiver has NAKed.";
        return panel("Receivers", "", note(why));
    }
    let headings = [
        "Receiver",
        ">Lost",
        ">Unrecovered",
        ">Pending",
        ">Lag",
        ">Worst lag",
        ">Headroom",
        ">Recovery p50",
        ">p99",
        "Last NAK",
        "Stranded messages",
    ];
    let rows = html! {
        @for receiver in session.receivers.iter().take(MAX_ROWS) {
            tr data-key=(receiver.address) {
                td { (receiver_link(links, receiver.address)) (inventory_name(&receiver.inventory)) }
                (count_cell(receiver.losses.lost)) (loss_cell(receiver.losses.unrecovered())) (count_cell(receiver.losses.pending()))
                (count_cell(receiver.lag_packets)) (count_cell(receiver.max_lag_packets))
                (text_cell(receiver.headroom_packets.map_or(NONE.to_owned(), count)))
                (text_cell(duration(receiver.recovery_seconds.p50)))
                (text_cell(duration(receiver.recovery_seconds.p99)))
                td { (date_time(receiver.last_nak)) }
                (stranded_cell(links, &receiver.stranded))
            }
        }
    };
    let body = html! { (table(&headings, rows)) (left_out(session.receivers_omitted + unlisted(&session.receivers), "receivers with less harm, or long quiet")) };
    panel("Receivers", "The worst first. Lag and headroom are in packets.", body)
}

fn unlisted<T>(rows: &[T]) -> u64 {
    rows.len().saturating_sub(MAX_ROWS) as u64
}

fn topics(links: &PageLinks, session: &Session) -> Markup {
    if session.topics.is_empty() {
        return panel("Topics", "", note("No message of this session has been seen."));
    }
    let rows = html! {
        @for topic in session.topics.iter().take(MAX_ROWS) {
            tr {
                td.prose { (topic_link(links, &topic.id, usize::MAX)) @if topic.id.name.is_none() { " " small { "not advertised" } } }
                td.n { (topic.id.index) }
                td.n { @if topic.lower_bound { "≥ " } (count(topic.messages)) }
                td.n { (bytes(topic.bytes)) }
                td.n { (percent(topic.share)) }
            }
        }
    };
    let headings = ["Topic", ">Index", ">Messages", ">Size", ">Share"];
    let omitted = left_out(session.topics_omitted + unlisted(&session.topics), "quieter topics");
    panel("Topics", "", html! { (table(&headings, rows)) (omitted) })
}

fn timers(session: &Session) -> Markup {
    let ranges = session.timers.ranges();
    let mut known: Vec<_> = ranges.known().collect();
    known.sort_by_key(|(name, _)| *name);
    let rows = html! {
        @for (name, range) in known {
            tr {
                td { (spaced(name).replace("nak", "NAK").replace("sm ", "SM ")) }
                td.n { (if name == TimerRanges::WINDOW { range.in_words(|it| bytes(it as u64)) } else { range.as_time() }) }
                td.prose.wide { small { (range.evidence) } }
            }
        }
    };
    let none = "Timers show in the spacing of NAKs and session messages, and none has been seen.";
    let body =
        if rows.0.is_empty() { note(none) } else { table(&["Timer", ">Found", "Evidence"], rows) };
    panel("Timers", "From the spacing of packets.", body)
}

fn um_counters(session: &Session) -> Markup {
    let rows = html! {
        @for subscriber in session.um.iter().flat_map(|um| &um.subscribers) {
            tr {
                td { (subscriber.application.name) " at " (subscriber.application.monitoring_address) }
                td { (subscriber.receiver.map_or(NONE.to_owned(), |it| it.to_string())) }
                @for counter in [subscriber.naks, subscriber.lost, subscriber.unrecovered] {
                    (text_cell(counter.map_or(NONE.to_owned(), count)))
                }
            }
        }
    };
    let headings = ["Subscriber", "Receiver", ">NAKs", ">Lost", ">Unrecovered"];
    html! { @if !rows.0.is_empty() { (panel("UM's own counters", "From each application's last record.", table(&headings, rows))) } }
}
