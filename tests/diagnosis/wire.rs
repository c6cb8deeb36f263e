//! Topics, stranded messages, timers and peaks against the simulator's ground truth.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::plant::{Plant, assert_in_range};
use crate::support::*;

fn by_name<'a>(items: &'a Value, name: &str) -> BTreeMap<&'a str, &'a Value> {
    list(items).iter().map(|item| (text(&item[name]), &item["messages"])).collect()
}

#[system_test]
fn topics_and_stranded_messages_are_exact_in_batches_and_fragments() {
    for packing in [
        json!({ "topics": 3 }),
        json!({ "topics": 12, "batch": 5 }),
        json!({ "topics": 2, "batch": 40, "message_bytes": 100, "rate": 200.0 }),
        json!({ "topics": 2, "message_bytes": 3000, "datagram_max_size": 1400 }),
    ] {
        let run = Plant::named("exit")
            .receivers(json!({ "count": 1 }))
            .sources(json!({ "send_for": "2s" }))
            .sources(packing.clone())
            .run();
        let (report, truth) = (run.report(), run.truth());
        let (session, really) = (&report["sessions"][0], &truth["sessions"][0]);
        assert_eq!(
            by_name(&session["topics"], "name"),
            by_name(&really["topics"], "name"),
            "{packing}"
        );
        assert!(
            list(&session["topics"]).iter().all(|topic| topic["lower_bound"] == false),
            "{packing}"
        );
        let stranded = by_name(&really["receivers"][0]["stranded"], "topic");
        assert!(!stranded.is_empty(), "{packing}");
        assert_eq!(by_name(&session["receivers"][0]["stranded"], "topic"), stranded, "{packing}");
    }
}

#[system_test]
fn a_topic_that_was_not_advertised_goes_by_its_index() {
    let run = Plant::named("exit")
        .sources(json!({ "advertise": false, "topics": 1, "send_for": "2s" }))
        .run();
    let (session, index) =
        (&run.report()["sessions"][0], &run.truth()["sessions"][0]["topics"][0]["index"]);
    assert_eq!(
        (&session["topics"][0]["name"], &session["topics"][0]["index"]),
        (&Value::Null, index)
    );
    assert_eq!(session["receivers"][0]["stranded"][0]["topic"], index.to_string());
}

#[system_test]
fn timer_ranges_hold_the_true_values() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..6 {
        let backoff = random.u32(60..300);
        let (initial, ignore, suppress) =
            (random.u32(10..120), backoff * random.u32(2..4), random.u32(1000..2500));
        let (generation, sm_minimum, linger, window) = (
            random.u32(6000..9000),
            random.u32(50..100),
            random.u32(2500..3000),
            random.u32(300_000..400_000),
        );
        let millis = |value: u32| format!("{value}ms");
        let plant = Plant::named("exit").lasting("30s").loss(0.3);
        let plant = plant.receivers(json!({
            "count": random.u32(1..=3), "nak_initial_backoff_interval": millis(initial), "nak_backoff_interval": millis(backoff),
            "nak_suppress_interval": millis(suppress), "nak_generation_interval": millis(generation),
        }));
        let plant = plant.sources(json!({
            "send_for": "9s", "ignore_interval": millis(ignore), "linger": millis(linger), "window_bytes": window,
            "sm_minimum_interval": millis(sm_minimum), "sm_maximum_interval": millis(4 * sm_minimum),
        }));
        let session = &plant.run().report()["sessions"][0];
        for (timer, true_millis) in [
            ("nak_initial_backoff_interval", initial),
            ("nak_backoff_interval", backoff),
            ("nak_suppress_interval", suppress),
            ("ignore_interval", ignore),
            ("nak_generation_interval", generation),
            ("sm_minimum_interval", sm_minimum),
            ("sm_maximum_interval", 4 * sm_minimum),
            ("linger", linger),
        ] {
            assert_in_range(session, timer, f64::from(true_millis) / 1e3);
            assert!(session["timers"][timer]["max"].is_number(), "{timer} has no upper bound");
        }
        assert_in_range(session, "transmission_window_size", window.into());
    }
}

#[system_test]
fn a_groups_peak_is_its_busiest_millisecond() {
    let bursts = json!({ "rate": 40_000.0, "during": { "from": "1s", "lasts": "20ms" } });
    let run = Plant::named("healthy")
        .sources(json!({ "groups": 1, "bursts": bursts }))
        .lasting("4s")
        .run();
    let mut per_millisecond = BTreeMap::<u128, u64>::new();
    // Bytes 30 to 33 are the IP destination.
    for frame in run.frames().iter().filter(|frame| frame.bytes[30..34] == [224, 10, 10, 10]) {
        *per_millisecond.entry(frame.time.as_millis()).or_default() += 1;
    }
    let peak = per_millisecond.into_values().max().unwrap() * 1_000;
    assert!(peak >= 80_000);
    assert_eq!(run.report()["groups"][0]["peak_packets_per_second"], peak);
}
