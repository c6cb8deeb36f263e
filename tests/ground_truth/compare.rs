//! Checks a report against the ground truth.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::bounds::Allowed;
use super::truth::{Micros, Reason, Receiver, Session, Truth, micros};
use crate::support::*;

/// Quantiles come from an HDR histogram with two significant figures.
const QUANTILE_PRECISION: f64 = 0.01;

/// Returns the number of losses for which the truth allowed one answer only.
pub fn compare(report: &Value, truth: &Truth, generation: Micros, run: &str) -> usize {
    let capture = &report["capture"];
    assert_eq!(capture["frames"], truth.frames, "{run}");
    assert_eq!(capture["duplicates"], 0, "{run}");
    assert_eq!(capture["malformed"], 0, "{run}");
    assert_eq!(list(&report["sessions"]).len(), truth.sessions.len(), "{run}");

    let mut exact = 0;
    for session in &truth.sessions {
        let place = format!("{run}, {}", session.source);
        let found = list(&report["sessions"]).iter().find(|it| it["source"] == *session.source);
        let found = found.unwrap_or_else(|| panic!("{place} is not in the report"));
        compare_counts(found, session, &place);
        compare_exit(found, session, truth.start.parse().unwrap(), &place);

        let receivers = || session.receivers.iter().filter(|receiver| receiver.lost > 0);
        let by_address: BTreeMap<_, _> =
            list(&found["receivers"]).iter().map(|it| (text(&it["address"]), it)).collect();
        assert_eq!(
            by_address.keys().copied().collect::<BTreeSet<_>>(),
            receivers().map(|receiver| receiver.address.as_str()).collect(),
            "{place}"
        );
        for receiver in receivers() {
            let allowed: Vec<_> = receiver
                .losses
                .iter()
                .map(|loss| Allowed::new(loss, session, generation))
                .collect();
            let place = format!("{place}, {}", receiver.address);
            compare_losses(by_address[receiver.address.as_str()], receiver, &allowed, &place);
            exact += allowed.iter().filter(|allowed| allowed.is_exact()).count();
        }
    }
    exact
}

fn compare_counts(found: &Value, session: &Session, place: &str) {
    for key in ["originals", "retransmissions", "unseen"] {
        assert_eq!(found["data"][key], session.data[key], "{place}: {key}");
    }
    assert_eq!(found["session_messages"], session.session_messages, "{place}: SMs");
    for key in ["packets", "sequence_numbers"] {
        assert_eq!(found["naks"][key], session.naks[key], "{place}: NAK {key}");
        assert_eq!(found["ncfs"][key], session.ncfs[key], "{place}: NCF {key}");
    }
    for reason in ["ignored", "rx_delay", "shed"] {
        assert_eq!(found["ncfs"]["by_reason"][reason], session.ncfs[reason], "{place}: {reason}");
    }
}

fn compare_exit(found: &Value, session: &Session, start: Timestamp, place: &str) {
    let Some(exit) = &session.exit else {
        let state = text(&found["state"]);
        return assert!(matches!(state, "active" | "idle"), "{place} is {state}, but never left");
    };
    assert_eq!(found["state"], "exited", "{place}");
    assert_eq!(found["exit"]["evidence"], exit.kind, "{place}");
    let [after, before] = ["after", "before"].map(|key| {
        let time: Timestamp = text(&found["exit"][key]).parse().unwrap();
        time.as_microsecond() - start.as_microsecond()
    });
    assert_eq!(after, micros(session.last_packet), "{place}: exit.after");
    assert!(micros(exit.at) <= before, "{place} exited at {} s, not before {before} µs", exit.at);
}

fn compare_losses(found: &Value, receiver: &Receiver, allowed: &[Allowed], place: &str) {
    assert_eq!(found["lost"], receiver.lost, "{place}: lost");
    let mut unrecovered: BTreeMap<_, _> = list(&found["unrecovered_losses"])
        .iter()
        .map(|it| (it["sqn"].as_u64().unwrap(), Reason::deserialize(&it["reason"]).unwrap()))
        .collect();
    assert_eq!(found["unrecovered"], unrecovered.len(), "{place}: unrecovered");

    let (mut latencies, mut pending) = (Vec::new(), 0);
    for (loss, allowed) in receiver.losses.iter().zip(allowed) {
        match (unrecovered.remove(&loss.sqn.into()), allowed.recovered) {
            (Some(reason), _) => assert!(
                allowed.unrecovered.contains(&reason),
                "{place}: reported as {reason:?}: {loss:?}, {allowed:?}"
            ),
            (None, Some(latency)) => latencies.push(latency),
            (None, None) if allowed.pending => pending += 1,
            (None, None) => panic!("{place}: not reported as unrecovered: {loss:?}"),
        }
    }
    assert!(unrecovered.is_empty(), "{place}: never lost: {unrecovered:?}");
    assert_eq!(found["pending"], pending, "{place}: pending");
    assert_eq!(found["recovered"], latencies.len(), "{place}: recovered");
    compare_latency(&found["recovery_seconds"], latencies, place);
}

/// Each latency is known as a range. So each statistic must lie between its value for the low ends
/// and its value for the high ends.
fn compare_latency(found: &Value, latencies: Vec<(Micros, Micros)>, place: &str) {
    let count = latencies.len();
    assert_eq!(found["count"], count, "{place}: latency samples");
    if count == 0 {
        return;
    }
    let (mut least, mut most): (Vec<_>, Vec<_>) = latencies.into_iter().unzip();
    least.sort_unstable();
    most.sort_unstable();
    let check = |key: &str, low: f64, high: f64| {
        let value = micros(found[key].as_f64().unwrap()) as f64;
        assert!((low..=high).contains(&value), "{place}: {key} is {value} µs, not {low} to {high}");
    };
    check("min", least[0] as f64, most[0] as f64);
    check("max", least[count - 1] as f64, most[count - 1] as f64);
    let mean = |samples: &[Micros]| samples.iter().sum::<Micros>() as f64 / count as f64;
    check("mean", mean(&least).floor(), mean(&most).ceil());
    for percent in [50, 90, 99] {
        let rank = (count * percent).div_ceil(100) - 1;
        let low = least[rank] as f64 * (1.0 - QUANTILE_PRECISION);
        check(&format!("p{percent}"), low, most[rank] as f64 * (1.0 + QUANTILE_PRECISION));
    }
}
