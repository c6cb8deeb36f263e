//! One loss, packet by packet, and the list that leads to it.

use maud::{Markup, html};
use sensor_core::report::{
    Exit, LossReason, LossTrace, NcfReason, Session, SourceName, Step, StepKind,
};
use sensor_core::time::WallTime;
use sensor_core::words::counted;

use super::charts::{self, Arrow, Rung};
use super::widgets::{
    NONE, badge, clipped, count_cell, date_time, describe_exit, duration, inventory_name, left_out,
    link, note, panel, receiver_link, session_link, spaced, table, text_cell, time,
};
use super::{PageLinks, View, links};

/// The round trip to assume if it was too short to measure, or was not stored.
const MIN_ROUND_TRIP_SECONDS: f64 = 0.001;
const TOPIC_CHARACTERS: usize = 60;

fn first_nak(loss: &LossTrace) -> Option<WallTime> {
    loss.steps.iter().find(|step| step.kind == StepKind::Nak).map(|step| step.time)
}

fn outcome(loss: &LossTrace) -> (&'static str, String) {
    match &loss.reason {
        Some(reason) if loss.uncertain => ("uncertain", reason.describe().to_owned()),
        Some(reason) => ("unrecovered", reason.describe().to_owned()),
        None => ("recovered", format!("after {}", duration(loss.recovery_seconds))),
    }
}

/// With `with_sessions`, each row names the loss's session. Otherwise it names the receiver.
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
            @let path = links::loss(source, loss.sqn, loss.receiver);
            tr data-key=(path) {
                td { (link(links.to(&path), loss.sqn)) }
                td { (badge(word)) " " (detail) }
                td { @if with_sessions { (session_link(links, source)) } @else { (receiver_link(links, loss.receiver)) } }
                td { (clipped(&loss.topics.join(", "), TOPIC_CHARACTERS)) }
                (count_cell(loss.nak_count.into()))
                td { (date_time(first_nak(loss))) }
            }
        }
    };
    let whose = if with_sessions { "Session" } else { "Receiver" };
    let headings = ["Sequence number", "Outcome", whose, "Topics", ">NAKs", "First NAK"];
    let body = match rows.0.is_empty() {
        true if with_sessions => note("None of its losses is among the worst of its session."),
        true => note("No loss has settled."),
        false => table(&headings, rows),
    };
    panel("Worst losses", "The latest unrecovered and the slowest. Each opens its ladder.", body)
}

pub fn view(links: &PageLinks, session: &Session, loss: &LossTrace) -> View {
    let rungs = rungs(session.exit, loss);
    let shown_naks = loss.steps.iter().filter(|step| step.kind == StepKind::Nak).count() as u64;
    let rows = html! {
        @for rung in &rungs {
            tr {
                td { (time(rung.time, "%T%.6f")) }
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
        (left_out(u64::from(loss.nak_count).saturating_sub(shown_naks), "NAKs in the middle"))
        (note(html! { "Every packet, from a capture: " code { "lbt-sensor trace FILE --source " (session.source) " --sqn " (loss.sqn) } }))
    };
    let body = html! {
        div.title { h1 { "Sequence number " (loss.sqn) } (badge(outcome(loss).0)) }
        p.facts {
            span { "Session " (session_link(links, session.source)) (inventory_name(&session.inventory)) }
            span { "Receiver " (receiver_link(links, loss.receiver)) }
            @if !loss.topics.is_empty() { span { "Topics " b { (loss.topics.join(", ")) } } }
            span { "First NAK " b { (date_time(first_nak(loss))) } }
        }
        p.callout { (summary(session, loss)) }
        div.halves {
            (panel("Ladder", "Not to scale. A dashed packet never arrived. A faint one answered another receiver.", charts::ladder(session.source.endpoint, loss.receiver, &rungs)))
            (panel("Packets", "", steps))
        }
    };
    let path = links::loss(session.source, loss.sqn, loss.receiver);
    View::new(path, format!("Sequence number {}", loss.sqn), body)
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

fn rungs(exit: Option<Exit>, loss: &LossTrace) -> Vec<Rung> {
    let mut rungs: Vec<_> = loss.steps.iter().map(|step| rung(loss, step)).collect();
    if let Some(exit) = exit.filter(|_| loss.reason == Some(LossReason::SourceExit)) {
        let time = exit.before;
        let (label, remark) = ("Source gone".to_owned(), describe_exit(&exit));
        let place = rungs.partition_point(|rung| rung.time <= time);
        rungs.insert(
            place,
            Rung { time, arrow: Arrow::SourceExit, label, remark, frame: exit.frame },
        );
    }
    rungs
}

fn rung(loss: &LossTrace, step: &Step) -> Rung {
    let round_trip = loss.round_trip_seconds.max(MIN_ROUND_TRIP_SECONDS);
    let of_kind = |kind| loss.steps.iter().filter(move |it| it.kind == kind);
    let latest = |kind, by: &Step| of_kind(kind).rfind(|it| it.time <= by.time);
    let within_round_trip =
        |from: &Step, to: &Step| to.time.since(from.time).as_secs_f64() <= round_trip;
    let crossed = |nak: &Step| {
        latest(StepKind::Retransmission, nak)
            .is_some_and(|it| it.time < nak.time && within_round_trip(it, nak))
    };
    let asked_again = of_kind(StepKind::Nak).any(|nak| !within_round_trip(step, nak));
    let label = match step.kind {
        StepKind::Original => "Original".into(),
        StepKind::GapShown => "Next packet".into(),
        StepKind::Nak => "NAK".into(),
        StepKind::Ncf => format!("NCF ({})", spaced(step.reason.map_or("", NcfReason::name))),
        StepKind::Retransmission => "Retransmission".into(),
    };
    let arrow = match step.kind {
        _ if step.for_another_receiver => Arrow::ForAnother,
        StepKind::Original => Arrow::Lost,
        StepKind::Retransmission if asked_again => Arrow::Lost,
        StepKind::Nak => Arrow::ToSource,
        _ => Arrow::ToReceiver,
    };
    let remark = match (step.kind, step.reason) {
        _ if step.for_another_receiver => "Answered another receiver's NAK.",
        (StepKind::Original, _) => "Passed the mirror, and was lost further on.",
        (StepKind::GapShown, _) => "Shows the receiver its gap.",
        (StepKind::Nak, _) if crossed(step) => {
            "Left the receiver before the retransmission could arrive."
        }
        (StepKind::Retransmission, _) if asked_again => "Lost too: the receiver asked again.",
        (StepKind::Nak | StepKind::Retransmission, _) => "",
        (_, Some(NcfReason::Ignored)) if latest(StepKind::Nak, step).is_some_and(crossed) => {
            "Refused a NAK that crossed the retransmission. That is no sign of a miss."
        }
        (_, Some(NcfReason::Ignored)) => {
            "Refused as too soon after the retransmission. The receiver holds back its NAKs."
        }
        (_, Some(NcfReason::RxDelay)) => {
            "The retransmission is waiting for the source's rate limit."
        }
        (_, Some(NcfReason::Shed)) => "Refused: the source is at its retransmit rate limit.",
        (_, Some(NcfReason::NoRetry) | None) => "Refused.",
    };
    Rung { time: step.time, arrow, label, remark: remark.to_owned(), frame: step.frame }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each step has its millisecond, its kind, and whether it was for another receiver.
    fn remarks(round_trip: Option<f64>, steps: &[(i64, &str, bool)]) -> Vec<String> {
        let steps = steps.iter().map(|&(millis, kind, another)| {
            let time = jiff::Timestamp::from_millisecond(millis).unwrap();
            json!({ "time": time, "kind": kind, "reason": "ignored", "for_another_receiver": another })
        });
        let loss = json!({
            "sqn": 1, "receiver": "10.0.0.1:1", "topics": [], "uncertain": false, "nak_count": 2,
            "round_trip_seconds": round_trip.unwrap_or_default(), "steps": Vec::from_iter(steps),
        });
        rungs(None, &serde_json::from_value(loss).unwrap())
            .into_iter()
            .map(|rung| rung.remark)
            .collect()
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
