//! One loss, packet by packet, and the list that leads to it.

use maud::{Markup, html};
use sensor_core::words::counted;

use super::charts::{self, Arrow, Rung};
use super::model::{Loss, Session, Step};
use super::parts::{
    NONE, badge, between, clipped, date_time, figure, link, measure, note, panel, receiver_link,
    seconds, session_link, source_parts, spaced, table, time, why_unrecovered,
};
use super::{Links, View, links, session};

/// For a stored loss that has no round trip.
const LEAST_ROUND_TRIP_SECONDS: f64 = 0.001;
const TOPIC_CHARACTERS: usize = 60;

fn outcome(loss: &Loss) -> (&'static str, String) {
    match &loss.reason {
        Some(reason) if loss.uncertain => ("uncertain", why_unrecovered(reason)),
        Some(reason) => ("unrecovered", why_unrecovered(reason)),
        None => ("recovered", format!("after {}", seconds(loss.recovery_seconds))),
    }
}

/// Each loss comes with its source string, which is shown if `with_sessions`.
pub(super) fn list<'a>(
    links: &Links,
    losses: impl Iterator<Item = (&'a str, &'a Loss)>,
    with_sessions: bool,
) -> Markup {
    let mut losses: Vec<_> = losses.collect();
    losses.sort_by_key(|(source, it)| {
        (it.reason.is_none(), it.reason.as_ref().map(|_| (*source, it.sqn)))
    });
    let rows = html! {
        @for (source, loss) in losses {
            @let (word, detail) = outcome(loss);
            @let path = links::loss(source, loss.sqn, &loss.receiver);
            tr data-key=(path) {
                td { (link(links.to(&path), loss.sqn)) }
                td { (badge(word)) " " (detail) }
                td { @if with_sessions { (session_link(links, source)) } @else { (receiver_link(links, &loss.receiver)) } }
                td { (clipped(&loss.topics.join(", "), TOPIC_CHARACTERS)) }
                (figure(loss.nak_count))
                td { (date_time(loss.first_nak().map(|step| step.time))) }
            }
        }
    };
    let whose = if with_sessions { "Session" } else { "Receiver" };
    let body = match rows.0.is_empty() {
        true if with_sessions => note("None of its losses is among the worst of its session."),
        true => note("No loss has settled."),
        false => {
            table(&["Sequence number", "Outcome", whose, "Topics", ">NAKs", "First NAK"], rows)
        }
    };
    panel("Worst losses", "The latest unrecovered and the slowest. Each opens its ladder.", body)
}

pub fn view(links: &Links, session: &Session, loss: &Loss) -> View {
    let (endpoint, ..) = source_parts(&session.source);
    let rungs = rungs(session, loss);
    let shown_naks = loss.steps.iter().filter(|step| step.kind == "nak").count() as u64;
    let rows = html! {
        @for rung in &rungs {
            tr {
                td { (time(Some(rung.time), "%T%.6f")) }
                td.prose.wide { (rung.label) @if !rung.remark.is_empty() { br; small { (rung.remark) } } }
                @if let Some(frame) = rung.frame { td.n data-name="frame" { (frame) } } @else { (measure(NONE.to_owned())) }
            }
        }
    };
    let steps = html! {
        (table(&["At the mirror", "What passed", ">Frame"], rows))
        @if !loss.steps.iter().any(|step| step.kind == "original") {
            (note("The sensor has no record of the original: it may have been lost before the mirror."))
        }
        (super::parts::left_out(loss.nak_count.saturating_sub(shown_naks), "NAKs in the middle"))
        (note(html! { "Every packet, from a capture: " code { "lbt-sensor trace FILE --source " (session.source) " --sqn " (loss.sqn) } }))
    };
    let body = html! {
        div.title { h1 { "Sequence number " (loss.sqn) } (badge(outcome(loss).0)) }
        p.facts {
            span { "Session " (session_link(links, &session.source)) }
            span { "Receiver " (receiver_link(links, &loss.receiver)) }
            @if !loss.topics.is_empty() { span { "Topics " b { (loss.topics.join(", ")) } } }
            span { "First NAK " b { (date_time(loss.first_nak().map(|step| step.time))) } }
        }
        p.callout { (story(session, loss)) }
        div.halves {
            (panel("Ladder", "Not to scale. A dashed packet never arrived. A faint one answered another receiver.", charts::ladder(&endpoint, &loss.receiver, &rungs)))
            (panel("Packets", "", steps))
        }
    };
    let path = links::loss(&session.source, loss.sqn, &loss.receiver);
    View { path, title: format!("Sequence number {}", loss.sqn), body }
}

fn story(session: &Session, loss: &Loss) -> String {
    let naks = counted(loss.nak_count, "NAK");
    let mut story = match &loss.reason {
        None => format!(
            "Recovered {} after the gap showed, with {naks}.",
            seconds(loss.recovery_seconds)
        ),
        Some(reason) => format!(
            "Not recovered: {}. By then the receiver had sent {naks}.",
            why_unrecovered(reason)
        ),
    };
    if loss.uncertain {
        story += " The mirror or the sensor was dropping packets, and may have missed the repair.";
    }
    let receiver = session.receivers.iter().filter(|it| it.address == loss.receiver);
    for stranded in receiver.flat_map(|it| &it.stranded).filter(|it| it.sqn == loss.sqn) {
        let (messages, topic) = (counted(stranded.messages, "message"), &stranded.topic);
        story += &format!(" From here on, an ordered subscriber to {topic} misses {messages}.");
    }
    story
}

fn rungs(session: &Session, loss: &Loss) -> Vec<Rung> {
    let mut rungs: Vec<_> = loss.steps.iter().map(|step| rung(loss, step)).collect();
    if let Some(exit) =
        session.exit.as_ref().filter(|_| loss.reason.as_deref() == Some("source_exit"))
        && let Some(time) = exit.before
    {
        let (label, remark) = ("Source gone".to_owned(), session::describe_exit(exit));
        let place = rungs.partition_point(|rung| rung.time <= time);
        rungs.insert(place, Rung { time, arrow: Arrow::End, label, remark, frame: exit.frame });
    }
    rungs
}

fn rung(loss: &Loss, step: &Step) -> Rung {
    let round_trip = loss.round_trip_seconds.max(LEAST_ROUND_TRIP_SECONDS);
    let of_kind = |kind| loss.steps.iter().filter(move |it| it.kind == kind);
    let latest = |kind, by: &Step| of_kind(kind).rfind(|it| it.time <= by.time);
    let crossed = |nak: &Step| {
        latest("retransmission", nak)
            .is_some_and(|it| it.time < nak.time && between(it.time, nak.time) <= round_trip)
    };
    let asked_again = of_kind("nak").any(|nak| between(step.time, nak.time) > round_trip);
    let reason = step.reason.as_deref().unwrap_or_default();
    let label = match step.kind.as_str() {
        "original" => "Original".into(),
        "gap_shown" => "Next packet".into(),
        "nak" => "NAK".into(),
        "ncf" => format!("NCF ({})", spaced(reason)),
        "retransmission" => "Retransmission".into(),
        other => spaced(other),
    };
    let (arrow, remark) = match step.kind.as_str() {
        _ if step.for_another_receiver => (Arrow::ForAnother, "Answered another receiver's NAK."),
        "original" => (Arrow::Lost, "Passed the mirror, and was lost further on."),
        "gap_shown" => (Arrow::Out, "Shows the receiver its gap."),
        "nak" if crossed(step) => {
            (Arrow::Back, "Left the receiver before the retransmission could arrive.")
        }
        "nak" => (Arrow::Back, ""),
        "ncf" if reason == "ignored" && latest("nak", step).is_some_and(crossed) => (
            Arrow::Out,
            "Refused a NAK that crossed the retransmission. That is no sign of a miss.",
        ),
        "ncf" => (Arrow::Out, refusal(reason)),
        "retransmission" if asked_again => (Arrow::Lost, "Lost too: the receiver asked again."),
        _ => (Arrow::Out, ""),
    };
    Rung { time: step.time, arrow, label, remark: remark.to_owned(), frame: step.frame }
}

fn refusal(reason: &str) -> &'static str {
    match reason {
        "ignored" => {
            "Refused as too soon after the retransmission. The receiver holds back its NAKs."
        }
        "rx_delay" => "The retransmission is waiting for the source's rate limit.",
        "shed" => "Refused: the source is at its retransmit rate limit.",
        _ => "Refused.",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::render::pages::model::read;

    /// Each step has its millisecond, its kind, and whether it was for another receiver.
    fn remarks(round_trip: Option<f64>, steps: &[(i64, &str, bool)]) -> Vec<String> {
        let steps = steps.iter().map(|&(millis, kind, another)| {
            let time = jiff::Timestamp::from_millisecond(millis).unwrap();
            json!({ "time": time, "kind": kind, "reason": "ignored", "for_another_receiver": another })
        });
        let loss =
            read(json!({ "round_trip_seconds": round_trip, "steps": Vec::from_iter(steps) }));
        rungs(&Session::default(), &loss).into_iter().map(|rung| rung.remark).collect()
    }

    #[test]
    fn only_a_nak_after_the_round_trip_shows_a_miss() {
        let steps = [(0, "nak"), (1, "retransmission"), (200, "nak"), (201, "ncf")]
            .map(|(millis, kind)| (millis, kind, false));
        let far = remarks(Some(0.3), &steps);
        assert_eq!(far[..2], ["", ""]);
        assert!(far[2].starts_with("Left the receiver") && far[3].contains("no sign of a miss"));
        for near in [Some(0.1), None].map(|round_trip| remarks(round_trip, &steps)) {
            assert!(near[1].starts_with("Lost too") && near[3].starts_with("Refused as too soon"));
        }
    }

    #[test]
    fn an_answer_to_another_receiver_says_nothing_of_this_one() {
        let steps = [(0, "retransmission", true), (5, "ncf", true), (30, "nak", false)];
        assert_eq!(remarks(None, &steps)[..2], ["Answered another receiver's NAK."; 2]);
    }
}
