//! What each packet of a loss did for its receiver.

use sensor_core::report::{Exit, LossReason, LossTrace, NcfReason, Step, StepKind};
use sensor_core::words::{counted, list};

use crate::render::pages::charts::{Arrow, Rung};
use crate::render::pages::widgets::{describe_exit, spaced};

/// The round trip to assume if it was too short to measure, or was not stored.
const MIN_ROUND_TRIP_SECONDS: f64 = 0.001;

pub fn rungs(exit: Option<Exit>, loss: &LossTrace) -> Vec<Rung> {
    let mut rungs: Vec<_> = loss.steps.iter().map(|step| rung(loss, step)).collect();
    mark_left_out(&mut rungs, loss);
    if let Some(exit) = exit.filter(|_| loss.reason == Some(LossReason::SourceExit)) {
        let time = exit.before;
        let (label, remark) = ("Source gone".to_owned(), describe_exit(&exit));
        let place = rungs.partition_point(|rung| rung.time <= time);
        rungs.insert(
            place,
            Rung {
                time,
                arrow: Arrow::SourceExit,
                for_another: false,
                label,
                remark,
                frame: exit.frame,
            },
        );
    }
    rungs
}

/// The sensor keeps the latest answers, and the earliest NAKs with the last.
fn mark_left_out(rungs: &mut Vec<Rung>, loss: &LossTrace) {
    let naks =
        || loss.steps.iter().enumerate().filter(|it| it.1.kind == StepKind::Nak).map(|it| it.0);
    let answers = [(loss.retransmissions_omitted, "retransmission"), (loss.ncfs_omitted, "NCF")];
    let answers =
        Vec::from_iter(answers.iter().filter(|it| it.0 > 0).map(|it| counted(it.0.into(), it.1)));
    let is_answer = |it: &Step| matches!(it.kind, StepKind::Ncf | StepKind::Retransmission);
    let first_answer = loss.steps.iter().position(is_answer).unwrap_or(loss.steps.len());
    let more_naks = u64::from(loss.nak_count).saturating_sub(naks().count() as u64);
    let mut marks = Vec::new();
    if !answers.is_empty() {
        let remark =
            "They passed before the next answer below. So the NAKs above did not go unanswered.";
        marks.push((first_answer, list(&answers, answers.len(), 2), remark));
    }
    if let Some(last) = naks().next_back().filter(|_| more_naks > 0) {
        marks.push((last, counted(more_naks, "NAK"), "They passed before the last NAK."));
    }
    marks.sort();
    for (place, what, remark) in marks.into_iter().rev() {
        let Some(time) = loss.steps.get(place.saturating_sub(1)).map(|it| it.time) else {
            continue;
        };
        let (label, remark) = (format!("Left out: {what}"), remark.to_owned());
        rungs.insert(
            place,
            Rung { time, arrow: Arrow::LeftOut, for_another: false, label, remark, frame: None },
        );
    }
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
        StepKind::Original => Arrow::Lost,
        StepKind::GapShown if step.lost_too => Arrow::Lost,
        StepKind::Retransmission if asked_again || loss.reason.is_some() => Arrow::Lost,
        StepKind::Nak => Arrow::ToSource,
        _ => Arrow::ToReceiver,
    };
    let remark = match (step.kind, step.reason) {
        (StepKind::Original, _) => "Passed the mirror, and was lost further on.",
        (StepKind::GapShown, _) if step.lost_too => {
            "Lost too. The recovery time counts from here, though only a later packet showed the gap."
        }
        (StepKind::GapShown, _) => "Shows the receiver its gap.",
        (StepKind::Nak, _) if crossed(step) => {
            "Left the receiver before the retransmission could arrive."
        }
        (StepKind::Retransmission, _) if asked_again => "Lost too: the receiver asked again.",
        (StepKind::Retransmission, _) if loss.reason.is_some() => {
            "No repair: it was lost too, or came after the receiver had given up."
        }
        (StepKind::Nak | StepKind::Retransmission, _) => "",
        _ if step.for_another_receiver => "",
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
    let for_another = step.for_another_receiver;
    let whose = if for_another { "Answered another receiver's NAK. " } else { "" };
    let remark = format!("{whose}{remark}").trim_end().to_owned();
    Rung { time: step.time, arrow, for_another, label, remark, frame: step.frame }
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
    fn an_answer_to_another_receiver_is_marked_and_may_be_lost_too() {
        let steps = [(0, "retransmission", true), (5, "ncf", true), (30, "nak", false)];
        let another = "Answered another receiver's NAK.";
        let lost = format!("{another} Lost too: the receiver asked again.");
        assert_eq!(remarks(None, &steps)[..2], [&lost, another]);
    }
}
