//! One loss, packet by packet, and the list that leads to it.

mod rungs;

use std::collections::BTreeSet;

use maud::{Markup, html};
use rungs::rungs;
use sensor_core::report::{Finding, LossTrace, NamedLoss, Session, SourceName, StepKind};
use sensor_core::time::WallTime;
use sensor_core::words::counted;

use super::charts::{self, Arrow};
use super::widgets::{
    NONE, badge, count_cell, date_time, duration, inventory_name, link, note, panel, receiver_link,
    session_link, table, text_cell, time, topic_links,
};
use super::{PageLinks, View, links};

const MAX_RECEIVERS: usize = 10;

pub(super) fn first_nak(loss: &LossTrace) -> Option<WallTime> {
    loss.steps.iter().find(|step| step.kind == StepKind::Nak).map(|step| step.time)
}

fn outcome(loss: &LossTrace) -> (&'static str, String) {
    match &loss.reason {
        Some(reason) if loss.uncertain => ("uncertain", reason.describe().to_owned()),
        Some(reason) => ("unrecovered", reason.describe().to_owned()),
        None => ("recovered", format!("after {}", duration(loss.recovery_seconds))),
    }
}

/// With `with_sessions`, each row also names the loss's session.
pub(super) fn list<'a>(
    links: &PageLinks,
    losses: impl Iterator<Item = (SourceName, &'a LossTrace)>,
    with_sessions: bool,
) -> Markup {
    let mut losses: Vec<_> = losses.collect();
    losses.sort_by_key(|(source, it)| {
        (it.reason.is_none(), it.reason.as_ref().map(|_| (*source, it.sqn)))
    });
    let rows = html! {
        @for (source, loss) in losses {
            @let (word, detail) = outcome(loss);
            tr data-key=(links::loss(source, loss.named())) {
                td { (link(links.to_loss(source, loss.named()), loss.sqn)) }
                td { (badge(word)) " " (detail) }
                @if with_sessions { td { (session_link(links, source)) } }
                td { (receiver_link(links, loss.receiver)) }
                td { (topic_links(links, &loss.topics)) }
                (count_cell(loss.nak_count.into()))
                td { (date_time(first_nak(loss))) }
            }
        }
    };
    let mut headings =
        vec!["Sequence number", "Outcome", "Session", "Receiver", "Topics", ">NAKs", "First NAK"];
    headings.retain(|&it| with_sessions || it != "Session");
    let body = match rows.0.is_empty() {
        true => note("No loss of that time is among those that the sensor keeps a ladder of."),
        false => table(&headings, rows),
    };
    panel("Worst losses", "The latest unrecovered and the slowest. Each opens its ladder.", body)
}

pub fn view(links: &PageLinks, session: &Session, loss: &LossTrace) -> View {
    let rungs = rungs(session.exit, loss);
    let rows = html! {
        @for rung in &rungs {
            tr {
                td { @if !matches!(rung.arrow, Arrow::LeftOut) { (time(rung.time, "%T%.6f")) } }
                td.prose.wide { (rung.label) @if !rung.remark.is_empty() { br; small { (rung.remark) } } }
                @if let Some(frame) = rung.frame { td.n data-name="frame" { (frame) } } @else { (text_cell(NONE.to_owned())) }
            }
        }
    };
    let steps = html! {
        (table(&["At the mirror", "What passed", ">Frame"], rows))
        @if !loss.steps.iter().any(|step| step.kind == StepKind::Original) {
            (note("The sensor has no record of the original: it may have been lost before the mirror."))
        }
        (note("Other receivers' NAKs are left out, and so is all that came after the loss had its outcome."))
        (trace_command(session.source, loss.sqn))
    };
    let body = html! {
        div.title { h1 { "Sequence number " (loss.sqn) } (badge(outcome(loss).0)) }
        p.facts {
            span { "Session " (session_link(links, session.source)) (inventory_name(&session.inventory)) }
            span { "Receiver " (receiver_link(links, loss.receiver)) }
            @if !loss.topics.is_empty() { span { "Topics " (topic_links(links, &loss.topics)) } }
            span { "First NAK " b { (date_time(first_nak(loss))) } }
        }
        p.callout { (summary(session, loss)) }
        div.halves {
            (panel("Ladder", "Not to scale. A dashed packet never arrived. A faint one answered another receiver.", charts::ladder(session.source.endpoint, loss.receiver, &rungs)))
            (panel("Packets", "", steps))
        }
    };
    View::new(
        links::loss(session.source, loss.named()),
        format!("Sequence number {}", loss.sqn),
        body,
    )
}

/// Those that the session's page and its findings link to.
pub fn linked(session: &Session, findings: &[Finding]) -> BTreeSet<NamedLoss> {
    let named =
        findings.iter().filter(|it| it.source == Some(session.source)).flat_map(|it| &it.losses);
    session.worst_losses.iter().map(|it| it.named()).chain(named.copied()).collect()
}

/// The ladder of that loss if the session keeps one, or else what it knows.
pub fn named_view(links: &PageLinks, session: &Session, named: NamedLoss) -> View {
    let path = links::loss(session.source, named);
    if let Some(loss) = session.worst_losses.iter().find(|it| named.is(it)) {
        return View { path, ..view(links, session, loss) };
    }
    let receivers =
        session.receivers.iter().filter(|it| named.receiver.is_none_or(|own| own == it.address));
    let listed = receivers
        .filter_map(|it| Some((it, it.unrecovered_losses.iter().find(|it| it.sqn == named.sqn)?)));
    let body = html! {
        div.title { h1 { "Sequence number " (named.sqn) } }
        p.facts { span { "Session " (session_link(links, session.source)) (inventory_name(&session.inventory)) } }
        @for (receiver, loss) in listed.take(MAX_RECEIVERS) {
            p.callout {
                (receiver_link(links, receiver.address)) " first NAKed it at " (date_time(loss.first_nak))
                (sensor_core::words::frame(loss.frame.unwrap_or(0))) ". Not recovered: " (loss.reason.describe()) "."
                @if !loss.topics.is_empty() { " Topics: " (topic_links(links, &loss.topics)) }
            }
        }
        (panel("No ladder is kept for this loss", "", html! {
            (note("A session keeps ladders only for its latest unrecovered losses and its slowest recoveries. Its page lists them."))
            (trace_command(session.source, named.sqn))
        }))
    };
    View::new(path, format!("Sequence number {}", named.sqn), body)
}

fn trace_command(source: SourceName, sqn: u32) -> Markup {
    note(
        html! { "Every packet, from a capture: " code { "lbt-sensor trace FILE --source " (source) " --sqn " (sqn) } },
    )
}

fn summary(session: &Session, loss: &LossTrace) -> String {
    let naks = counted(loss.nak_count.into(), "NAK");
    let mut summary = match &loss.reason {
        None => format!(
            "Recovered {} after the gap showed, with {naks}.",
            duration(loss.recovery_seconds)
        ),
        Some(reason) => {
            format!("Not recovered: {}. By then the receiver had sent {naks}.", reason.describe())
        }
    };
    if loss.uncertain {
        summary +=
            " The mirror or the sensor was dropping packets, and may have missed the repair.";
    }
    let receiver = session.receivers.iter().filter(|it| it.address == loss.receiver);
    for stranded in receiver.flat_map(|it| &it.stranded).filter(|it| it.sqn == loss.sqn) {
        let (messages, topic) = (counted(stranded.messages, "message"), &stranded.topic);
        summary += &format!(" From here on, an ordered subscriber to {topic} misses {messages}.");
    }
    summary
}
