//! Each alert has a scenario that raises it, and a similar one (the near miss) that does not. One
//! cause must raise only one alert.
//!
//! The alerts for the sensor's own drops, a missing source and a failing history are tested in
//! `live`, `notify` and `history`.

use serde_json::{Value, json};

use super::plant::{Plant, during};
use crate::support::*;

struct Case {
    name: &'static str,
    raises: fn() -> Plant,
    near_miss: fn(Plant) -> Plant,
}

fn away_for(lasts: &str) -> Value {
    json!({ "rate": 100.0, "cut_off": { "from": "2s", "lasts": lasts } })
}

fn mirror_away_for(lasts: &str) -> Plant {
    let plant =
        Plant::named("healthy").sources(json!({ "count": 6, "rate": 20.0 })).lasting("100s");
    plant.mirror("loss", during("5s", lasts))
}

const CASES: [Case; 11] = [
    Case {
        name: "LbtSourceExited",
        raises: || Plant::named("exit"),
        near_miss: |plant| plant.sources(json!({ "linger": null })),
    },
    Case {
        name: "LbtSourceSilent",
        raises: || Plant::named("healthy").sources(json!({ "count": 1 })).sources(away_for("2s")),
        near_miss: |plant| plant.sources(away_for("1s")),
    },
    Case {
        name: "LbtHighNcfRatio",
        raises: || Plant::named("lossy").loss(0.1),
        near_miss: |plant| {
            plant.loss(0.02).receivers(json!({ "count": 1 })).sources(json!({ "send_for": "15s" }))
        },
    },
    Case {
        name: "LbtUnrecoveredLoss",
        raises: || Plant::named("small-window"),
        near_miss: |plant| plant.loss(0.02).sources(json!({ "window_bytes": 228_000 })),
    },
    Case {
        name: "LbtSlowRecovery",
        raises: || Plant::named("lossy").loss(0.2),
        near_miss: |plant| {
            plant.sources(json!({ "ignore_interval": "10ms" })).receivers(json!({ "count": 1 }))
        },
    },
    Case {
        name: "LbtNakStorm",
        raises: || Plant::named("nak-storm").lasting("18s"),
        // As many NAKs as in the storm, but at a steady rate, from many receivers with little loss.
        near_miss: |plant| {
            plant
                .loss(0.02)
                .receivers(json!({ "count": 20, "capacity": null }))
                .sources(json!({ "bursts": null }))
        },
    },
    Case {
        name: "LbtSlowReceiver",
        raises: || Plant::named("slow-receiver").lasting("12s"),
        near_miss: |plant| plant.receivers(json!({ "capacity": null })).loss(0.02),
    },
    Case {
        name: "LbtReceiverHostLoss",
        raises: || Plant::named("host-loss").lasting("8s"),
        near_miss: |plant| plant.receivers(json!({ "per_host": 1, "shared_loss": [] })).loss(0.05),
    },
    Case {
        name: "LbtSourcesUnreachable",
        raises: || Plant::named("cut-off").sources(json!({ "rate": 100.0 })),
        near_miss: |plant| plant.sources(json!({ "per_host": 2 })),
    },
    Case {
        name: "LbtMirrorLoss",
        raises: || Plant::named("mirror-loss").lasting("6s"),
        near_miss: |plant| {
            plant
                .mirror("loss", json!([{ "rate": 0.0 }]))
                .sources(json!({ "upstream_loss": [{ "rate": 0.02 }] }))
        },
    },
    Case {
        name: "LbtMirrorQuiet",
        raises: || mirror_away_for("80s"),
        near_miss: |_| mirror_away_for("25s"),
    },
];

fn names(alerts: &[Value]) -> Vec<&str> {
    alerts.iter().map(|alert| text(&alert["labels"]["alertname"])).collect()
}

inventory::submit!(Tests(|| {
    CASES.iter().map(|case| Test::new(module_path!(), case.name, &[], || check(case))).collect()
}));

fn check(case: &Case) {
    let plant = (case.raises)();
    let alerts = plant.run().alerts();
    let raised = alerts.iter().find(|it| it["labels"]["alertname"] == case.name);
    let raised = raised.unwrap_or_else(|| panic!("only {:?}", names(&alerts)));
    let (page, section) = text(&raised["annotations"]["runbook_url"]).split_once('#').unwrap();
    assert!(page.ends_with("docs/alerts.md") && section == case.name.to_lowercase());
    assert!(!names(&(case.near_miss)(plant).run().alerts()).contains(&case.name), "the near miss");
}

#[system_test]
fn a_bad_host_on_200_sessions_raises_one_alert() {
    let mut plant =
        Plant::named("lossy").lasting("15s").loss(0.25).receivers(json!({ "count": 1 }));
    plant = plant.sources(json!({ "count": 200, "per_host": 10, "rate": 40.0, "send_for": "10s" }));
    let others = json!({ "count": 3, "first_host": "10.2.2.10", "loss": [{ "rate": 0.001 }] });
    plant.0["receivers"].as_array_mut().unwrap().push(others);
    let alerts = plant.run().alerts();
    assert_eq!(names(&alerts), ["LbtReceiverHostLoss"]);
    assert_eq!(alerts[0]["labels"]["receiver"], "10.2.1.10");
}

#[system_test]
fn a_switch_that_silences_50_sources_raises_one_alert() {
    // Half the sources are idle and send SMs rarely, so the sensor notices their silence many
    // seconds later. In the end all of them pass the activity timeout.
    let mut plant = Plant::named("healthy").sources(json!({ "rate": 10.0 })).lasting("120s");
    for (name, first_host, send_for) in
        [("busy", "10.1.7.10", "100s"), ("idle", "10.1.7.100", "1s")]
    {
        let behind_switch = json!({
            "name": name, "count": 25, "first_host": first_host, "rate": 10.0, "stagger": "300ms",
            "send_for": send_for, "cut_off": { "from": "40s" },
        });
        plant.0["sources"].as_array_mut().unwrap().push(behind_switch);
    }
    let alerts = plant.run().alerts();
    assert_eq!(names(&alerts), ["LbtSourcesUnreachable"]);
    assert_eq!(
        alerts[0]["annotations"]["summary"],
        "50 sources on 50 hosts went silent together, all in subnet 10.1.7.0/24"
    );
}

#[system_test]
fn a_mirror_that_goes_away_blames_no_source() {
    assert_eq!(names(&mirror_away_for("80s").run().alerts()), ["LbtMirrorQuiet"]);
    assert_eq!(names(&mirror_away_for("10s").run().alerts()), ["LbtMirrorLoss"]);
}

#[system_test]
fn a_storm_names_the_receivers_that_cause_it() {
    let mut plant = Plant::named("nak-storm").lasting("18s").receivers(json!({ "count": 3 }));
    let bystanders = json!({ "count": 5, "first_host": "10.2.2.10", "loss": [{ "rate": 0.001 }] });
    plant.0["receivers"].as_array_mut().unwrap().push(bystanders);
    let storm = plant.run().daemon().firing("LbtNakStorm").remove(0);
    let summary = text(&storm["annotations"]["summary"]);
    assert!(
        (10..13).all(|host| summary.contains(&format!("10.2.1.{host}:")))
            && !summary.contains("10.2.2."),
        "{summary}"
    );
    assert_eq!(storm["annotations"]["topics"], "prices.0.0 and prices.0.1");
}

#[system_test]
fn a_slow_receiver_is_told_of_before_the_window_runs_out() {
    // The transmission window holds 1.5 s of data, less than the lag that raises the alert by
    // default. None of the receiver's NAKs reaches the source.
    let outage = during("3s", "5ms");
    let plant = Plant::named("lossy")
        .sources(json!({ "window_bytes": 85_500, "send_for": null }))
        .lasting("8s");
    let daemon = plant
        .receivers(json!({ "count": 1, "loss": outage, "nak_loss_after_mirror": 1.0 }))
        .run()
        .daemon();
    let events = daemon.json("/api/v1/events?kind=alert_firing");
    let mut fired: Vec<_> = list(&events["events"])
        .iter()
        .map(|it| (it["id"].as_u64(), text(&it["message"])))
        .collect();
    fired.sort_unstable();
    let fired: Vec<_> =
        fired.iter().map(|(_, message)| message.split(' ').next().unwrap()).collect();
    assert_eq!(fired, ["LbtSlowReceiver", "LbtUnrecoveredLoss"]);
    assert!(
        !text(&daemon.firing("LbtSlowReceiver")[0]["annotations"]["description"])
            .contains("not yet full")
    );
}

#[system_test]
fn events_have_the_times_of_their_packets() {
    let run = Plant::named("restart")
        .receivers(json!({ "loss": [{ "rate": 0.1 }, { "rate": 0.05, "burst": 60 }] }))
        .run();
    let daemon = run.daemon();
    let (report, events) = (daemon.report(), daemon.json("/api/v1/events"));
    let times = |kind: &str| -> Vec<&Value> {
        list(&events["events"])
            .iter()
            .filter(|it| it["kind"] == kind)
            .map(|it| &it["time"])
            .collect()
    };
    let (old, new): (Vec<_>, Vec<_>) =
        list(&report["sessions"]).iter().partition(|it| it["state"] == "exited");
    assert_eq!(times("session_start"), [&old[0]["first_packet"]]);
    assert_eq!(times("session_restart"), [&new[0]["first_packet"]]);
    assert_eq!(times("source_exit"), [&old[0]["exit"]["before"]]);
    assert_eq!((times("new_topic").len(), times("new_receiver").len()), (4, 6));
    for kind in ["loss_burst", "unrecovered_loss", "alert_firing"] {
        assert!(!times(kind).is_empty(), "no {kind}");
    }
}
