//! One transport session.

use jiff::Timestamp;
use maud::{Markup, html};
use sensor_core::report::{ExitEvidence, Range, TimerRanges};
use sensor_core::words::{bytes, count, percent};

use super::model::{Alert, Event, Exit, Finding, Session};
use super::parts::{
    NONE, badge, clock, date_time, figure, harm, left_out, measure, note, panel, receiver_link,
    seconds, source_parts, spaced, table, tile,
};
use super::{Links, View, alert, charts, findings, history, links, loss};

/// What is known of a session beyond its own figures.
#[derive(Default)]
pub struct Context<'a> {
    /// Of any session.
    pub findings: &'a [Finding],
    pub alerts: &'a [Alert],
    /// The newest first. None where they are not to be had.
    pub events: Option<&'a [Event]>,
    pub events_omitted: u64,
    pub now: Option<Timestamp>,
    /// Why this is not the session as it stands now.
    pub caveat: Option<Markup>,
}

pub fn view(links: &Links, session: &Session, context: &Context) -> View {
    let (endpoint, _, group) = source_parts(&session.source);
    let own = context.findings.iter().filter(|it| it.source.as_ref() == Some(&session.source));
    let body = html! {
        div.title {
            h1 { "Session " (endpoint) } (badge(&session.state))
            p { code { (session.source) } }
        }
        p.facts {
            span { "Group " b { (group) } }
            @if let Some(vlan) = session.vlan { span { "VLAN " b { (vlan) } } }
            @if let Some(publisher) = &session.um.publisher { span { "Publisher " b { (publisher.application) } } }
            span { "First packet " b { (date_time(session.first_packet)) } }
            span { "Last from the source " b { (date_time(session.last_packet)) } }
        }
        @if let Some(caveat) = &context.caveat { p.callout { (caveat) } }
        @if let Some(exit) = &session.exit { p.callout { (describe_exit(exit)) } }
        (tiles(session))
        @if !context.alerts.is_empty() {
            (panel("Firing alerts", "", html! { @for it in context.alerts { (alert::row(links, it, None)) } }))
        }
        (findings::list(links, &own.cloned().collect::<Vec<_>>(), 0))
        div.split {
            (charts::rates(session, context.now))
            (charts::latency(session))
        }
        (receivers(links, session))
        (loss::list(links, session.worst_losses.iter().map(|it| (session.source.as_str(), it)), false))
        (topics(session))
        (timers(session))
        (um_counters(session))
        @if let Some(events) = context.events {
            (history::events(links, events, false, html! {
                (left_out(context.events_omitted, "earlier events"))
                @if let Some(href) = links.live(&format!("history{}", links::query(&[("source", &session.source)]))) {
                    (note(html! { a href=(href) { "All history of this session" } }))
                }
            }))
        }
    };
    View { path: links::session(&session.source), title: format!("Session {endpoint}"), body }
}

pub(super) fn describe_exit(exit: &Exit) -> String {
    let evidence = match exit.evidence.as_str() {
        "icmp" => ExitEvidence::Icmp.describe(),
        "restart" => ExitEvidence::Restart.describe(),
        "silence" => ExitEvidence::Silence.describe(),
        other => other,
    };
    let frame = sensor_core::words::frame(exit.frame.unwrap_or_default());
    let (after, before) = (clock(exit.after), clock(exit.before));
    format!("The source exited between {after} and {before}: {evidence}{frame}.")
}

pub(super) fn tiles(session: &Session) -> Markup {
    let (data, latency) = (&session.data, &session.recovery_seconds);
    let (naks, ncfs) = (session.naks.sequence_numbers, session.ncfs.sequence_numbers);
    let doubt = match session.uncertain {
        0 if session.unrecovered == 0 => "none lost for good".to_owned(),
        0 => "lost for good".to_owned(),
        some => format!("{} of them uncertain", count(some)),
    };
    html! {
        dl.tiles.panel {
            (tile("Original packets", count(data.originals), format!("{} resent · {} unseen", count(data.retransmissions), count(data.unseen)), false))
            (tile("Lost", count(session.lost), format!("{} pending", count(session.pending)), false))
            (tile("Unrecovered", count(session.unrecovered), doubt, session.unrecovered > 0))
            (tile("NCF ratio", session.ncf_ratio.map_or(NONE.to_owned(), percent), format!("{} of {} NAKs", count(ncfs), count(naks)), false))
            (tile("Recovery p50", seconds(latency.p50), format!("p90 {}", seconds(latency.p90)), false))
            (tile("Recovery p99", seconds(latency.p99), format!("longest {}", seconds(latency.max)), false))
        }
    }
}

pub(super) fn receivers(links: &Links, session: &Session) -> Markup {
    if session.receivers.is_empty() {
        let why = "No receiver has NAKed. One that loses nothing never shows on the wire.";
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
        @for receiver in &session.receivers {
            tr data-key=(receiver.address) {
                td { (receiver_link(links, &receiver.address)) }
                (figure(receiver.lost)) (harm(receiver.unrecovered)) (figure(receiver.pending))
                (figure(receiver.lag_packets)) (figure(receiver.max_lag_packets))
                (measure(receiver.headroom_packets.map_or(NONE.to_owned(), count)))
                (measure(seconds(receiver.recovery_seconds.p50)))
                (measure(seconds(receiver.recovery_seconds.p99)))
                td { (date_time(receiver.last_nak)) }
                (super::receiver::stranded(&receiver.stranded))
            }
        }
    };
    let body = html! { (table(&headings, rows)) (left_out(session.receivers_omitted, "receivers with less harm, or long quiet")) };
    panel("Receivers", "The worst first. Lag and headroom are in packets.", body)
}

fn topics(session: &Session) -> Markup {
    if session.topics.is_empty() {
        return panel("Topics", "", note("No message of this session has been seen."));
    }
    let rows = html! {
        @for topic in &session.topics {
            tr {
                td.prose { @if let Some(name) = &topic.name { (name) } @else { small { "not advertised" } } }
                td.n { (topic.index) }
                td.n { @if topic.lower_bound { "≥ " } (count(topic.messages)) }
                td.n { (bytes(topic.bytes)) }
                td.n { (percent(topic.share)) }
            }
        }
    };
    let headings = ["Topic", ">Index", ">Messages", ">Size", ">Share"];
    panel(
        "Topics",
        "",
        html! { (table(&headings, rows)) (left_out(session.topics_omitted, "quieter topics")) },
    )
}

fn timers(session: &Session) -> Markup {
    let known = session.timers.iter().filter_map(|(name, range)| Some((name, range.as_ref()?)));
    let rows = html! {
        @for (name, found) in known {
            @let range = Range { min: found.min, max: found.max, evidence: String::new() };
            tr {
                td { (spaced(name).replace("nak", "NAK").replace("sm ", "SM ")) }
                td.n { (if name == TimerRanges::WINDOW { range.in_words(|it| bytes(it as u64)) } else { range.as_time() }) }
                td.prose.wide { small { (found.evidence) } }
            }
        }
    };
    let body = match rows.0.is_empty() {
        true => {
            note("Timers show in the spacing of NAKs and session messages, and none has been seen.")
        }
        false => table(&["Timer", ">Found", "Evidence"], rows),
    };
    panel("Timers", "From the spacing of packets.", body)
}

fn um_counters(session: &Session) -> Markup {
    let rows = html! {
        @for subscriber in &session.um.subscribers {
            tr {
                td { (subscriber.application) " at " (subscriber.monitoring_address) }
                td { (subscriber.receiver.as_deref().unwrap_or(NONE)) }
                @for counter in [subscriber.naks, subscriber.lost, subscriber.unrecovered] {
                    (measure(counter.map_or(NONE.to_owned(), count)))
                }
            }
        }
    };
    let headings = ["Subscriber", "Receiver", ">NAKs", ">Lost", ">Unrecovered"];
    html! { @if !rows.0.is_empty() { (panel("UM's own counters", "From each application's last record.", table(&headings, rows))) } }
}
