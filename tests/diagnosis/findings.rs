//! Each finding has a scenario that raises it, a similar one (the near miss) that does not, and a
//! remedy that clears it.

use serde_json::{Value, json};

use super::plant::{Plant, during, finding};
use crate::support::*;

pub struct Case {
    pub code: &'static str,
    pub raises: fn() -> Plant,
    near_miss: fn(Plant) -> Plant,
    /// The part of the remedy that is not a config line, such as repairing the network.
    manual_fix: fn(Plant) -> Plant,
}

const NO_CHANGE: fn(Plant) -> Plant = |plant| plant;

fn overloaded_by_a_burst() -> Plant {
    let bursts = json!({ "rate": 5000.0, "during": { "from": "2s", "lasts": "200ms" } });
    let capacity = json!({ "rate": 2000.0, "buffer": 100 });
    Plant::named("healthy")
        .sources(json!({ "count": 1, "bursts": bursts }))
        .receivers(json!({ "count": 1, "capacity": capacity }))
        .lasting("8s")
}

pub const CASES: [Case; 13] = [
    Case {
        code: "nak_backoff_below_ignore_interval",
        raises: || Plant::named("lossy").loss(0.1).receivers(json!({ "count": 1 })),
        // As many NCFs, but their cause is that many receivers NAK the same loss at once.
        near_miss: |plant| {
            plant
                .loss(0.0)
                .receivers(
                    json!({ "count": 20, "delay": "400us", "shared_loss": [{ "rate": 0.02 }] }),
                )
                .sources(json!({ "ignore_interval": "50ms" }))
        },
        manual_fix: NO_CHANGE,
    },
    Case {
        code: "source_exit_before_recovery",
        raises: || Plant::named("exit").lasting("25s"),
        near_miss: |plant| plant.sources(json!({ "linger": "6s" })),
        manual_fix: NO_CHANGE,
    },
    Case {
        code: "stranded_messages",
        raises: || Plant::named("exit").lasting("25s"),
        // The losses are unrecovered here too. But the source stays up, so the receivers deliver
        // the messages that follow them.
        near_miss: |plant| plant.sources(json!({ "linger": null, "window_bytes": 17_100 })),
        manual_fix: |plant| plant.sources(json!({ "linger": "10s" })),
    },
    Case {
        code: "unrecovered_loss",
        raises: || Plant::named("deaf-receiver"),
        // The receiver misses many retransmissions, but gets every datagram in the end.
        near_miss: |plant| plant.loss(0.15),
        manual_fix: |plant| plant.loss(0.01),
    },
    Case {
        code: "naks_rejected",
        raises: || Plant::named("firewall"),
        // The same ICMP errors, but the source has exited and no firewall is involved.
        near_miss: |_| Plant::named("exit"),
        manual_fix: |plant| plant.sources(json!({ "firewall": null })),
    },
    Case {
        code: "topics_share_session",
        raises: || Plant::named("healthy").lasting("2s"),
        near_miss: |plant| plant.sources(json!({ "topics": 1, "groups": 1, "per_host": 2 })),
        manual_fix: NO_CHANGE,
    },
    Case {
        code: "slow_receiver",
        raises: || Plant::named("slow-receiver").lasting("12s"),
        // All receivers are equally far behind, because the source retransmits too slowly.
        near_miss: |plant| {
            let outage = during("1s", "500ms");
            plant.receivers(json!({ "capacity": null, "shared_loss": outage, "nak_initial_backoff_interval": "1ms" }))
                .sources(json!({ "retransmit_rate_limit": 50_000 }))
        },
        manual_fix: NO_CHANGE,
    },
    Case {
        code: "nak_storm",
        raises: || Plant::named("nak-storm").lasting("18s"),
        // The same burst causes loss here too, but the receivers are fast enough to recover it.
        near_miss: |plant| plant.receivers(json!({ "capacity": { "rate": 4000.0, "buffer": 20 } })),
        manual_fix: NO_CHANGE,
    },
    Case {
        code: "retransmit_rate_limited",
        raises: || Plant::named("rate-limited"),
        near_miss: |plant| plant.receivers(json!({ "shared_loss": during("2s", "2ms") })),
        manual_fix: NO_CHANGE,
    },
    Case {
        code: "window_too_small",
        raises: || Plant::named("small-window"),
        // The window fills up here too, but it holds 4 s of data, which is enough to recover.
        near_miss: |plant| plant.loss(0.02).sources(json!({ "window_bytes": 228_000 })),
        manual_fix: NO_CHANGE,
    },
    Case {
        code: "upstream_loss",
        raises: || Plant::named("upstream-loss"),
        // The mirror and the receivers each lose 2%, but they lose different packets.
        near_miss: |plant| {
            let plant = plant.mirror("loss", json!([{ "rate": 0.02 }]));
            plant.sources(json!({ "upstream_loss": [] })).loss(0.02)
        },
        manual_fix: |plant| plant.sources(json!({ "upstream_loss": [] })),
    },
    Case {
        code: "receiver_side_loss",
        raises: overloaded_by_a_burst,
        near_miss: |plant| {
            plant
                .receivers(json!({ "capacity": null }))
                .sources(json!({ "upstream_loss": [{ "rate": 0.05 }] }))
        },
        manual_fix: NO_CHANGE,
    },
    Case {
        code: "ip_fragmentation",
        raises: || Plant::named("fragments").lasting("3s"),
        near_miss: |plant| plant.sources(json!({ "mtu": 9000 })),
        manual_fix: NO_CHANGE,
    },
];

/// The scenario after a finding's remedy is applied to its sources and receivers.
fn remedied(mut plant: Plant, remedy: &str) -> Plant {
    for line in remedy.lines() {
        if let Some(rest) = line.strip_prefix("# Cure: keep the publisher running for ") {
            let seconds: f64 = rest.split(' ').next().unwrap().parse().unwrap();
            plant = plant.sources(json!({ "linger": format!("{seconds}s") }));
        }
        let [scope, option, value] = line.split(' ').collect::<Vec<_>>()[..] else {
            assert!(line.starts_with('#'), "neither an option nor a comment: {line}");
            continue;
        };
        let (number, millis) = (|| value.parse::<u64>().unwrap(), format!("{value}ms"));
        plant = match (scope, option.trim_start_matches("transport_lbtrm_")) {
            ("source", "ignore_interval") => plant.sources(json!({ "ignore_interval": millis })),
            ("receiver", "nak_backoff_interval") => {
                plant.receivers(json!({ "nak_backoff_interval": millis }))
            }
            ("source", "transmission_window_size") => {
                plant.sources(json!({ "window_bytes": number() }))
            }
            ("context", "retransmit_rate_limit") => {
                plant.sources(json!({ "retransmit_rate_limit": number() }))
            }
            ("context", "rate_interval") => plant.sources(json!({ "rate_interval": millis })),
            ("context", "datagram_max_size") => {
                plant.sources(json!({ "datagram_max_size": number() }))
            }
            ("context", "receiver_socket_buffer") => {
                // The kernel charges about 2 KiB for a small datagram.
                let capacities = plant.0["receivers"]
                    .as_array_mut()
                    .unwrap()
                    .iter_mut()
                    .filter_map(|it| it.get_mut("capacity"));
                capacities.for_each(|capacity| capacity["buffer"] = json!(number() / 2048));
                plant
            }
            ("source", "multicast_address") => {
                let sources = &plant.0["sources"][0];
                let sessions =
                    sources["count"].as_u64().unwrap() * sources["topics"].as_u64().unwrap();
                plant.sources(json!({ "count": sessions, "topics": 1 }))
            }
            (
                "context",
                "multicast_address_low"
                | "multicast_address_high"
                | "dynamic_fragmentation_reduction",
            )
            | ("receiver", "delivery_control_loss_check_interval") => plant,
            _ => panic!("the test does not know what this does: {line}"),
        };
    }
    plant
}

inventory::submit!(Tests(|| {
    CASES.iter().map(|case| Test::new(module_path!(), case.code, &[], || check(case))).collect()
}));

fn check(case: &Case) {
    let plant = (case.raises)();
    let report = plant.run().report();
    let raised =
        finding(&report, case.code).unwrap_or_else(|| panic!("not raised: {}", report["findings"]));
    let times = [
        &report["capture"]["first_frame"],
        &raised["first_seen"],
        &raised["last_seen"],
        &report["capture"]["last_frame"],
    ];
    assert!(times.map(text).is_sorted(), "not dated within the capture: {times:?}");
    let evidence = text(&raised["evidence"]);
    assert!(
        evidence.contains("frame ") || case.code == "topics_share_session",
        "no frame in: {evidence}"
    );
    assert_eq!(
        finding(&(case.near_miss)(plant.clone()).run().report(), case.code),
        None,
        "the near miss"
    );
    let cured = (case.manual_fix)(remedied(plant, text(&raised["remedy"])));
    assert_eq!(finding(&cured.run().report(), case.code), None, "after the remedy");
    let manual = include_str!("../../docs/findings.md");
    assert!(
        manual.contains(&format!("\n## `{}`\n", case.code)),
        "the manual has no section for it"
    );
}

#[system_test]
fn the_backoff_remedy_all_but_ends_the_ncfs() {
    let ncfs = |report: &Value| report["sessions"][0]["ncfs"]["sequence_numbers"].as_u64().unwrap();
    let plant = (CASES[0].raises)();
    let before = plant.run().report();
    let after =
        remedied(plant, text(&finding(&before, CASES[0].code).unwrap()["remedy"])).run().report();
    assert!(
        ncfs(&before) >= 40 && ncfs(&after) <= ncfs(&before) / 20,
        "{} to {}",
        ncfs(&before),
        ncfs(&after)
    );
}

#[system_test]
fn healthy_traffic_has_no_warning() {
    let fragments = Plant::named("fragments").loss(0.0);
    for plant in [Plant::named("healthy"), Plant::named("healthy").loss(0.0005), fragments] {
        let report = plant.lasting("8s").run().report();
        assert!(
            list(&report["findings"]).iter().all(|it| it["severity"] == "info"),
            "{}",
            report["findings"]
        );
    }
}

#[system_test]
fn loss_is_placed_at_a_receiver_a_host_or_several() {
    let lossy = || Plant::named("lossy").lasting("8s");
    for (plant, receiver, place) in [
        (lossy().receivers(json!({ "count": 1 })), json!("10.2.1.10:45000"), "at one receiver"),
        (
            lossy().receivers(json!({ "per_host": 3 })),
            json!("10.2.1.10"),
            "3 receivers of one host",
        ),
        (lossy(), Value::Null, "3 hosts in 10.2.1.0/24"),
    ] {
        let report = plant.run().report();
        let found = finding(&report, "receiver_side_loss").unwrap();
        assert!(
            found["receiver"] == receiver && text(&found["summary"]).contains(place),
            "{found}"
        );
    }
}

#[system_test]
fn a_um_config_that_contradicts_the_traffic_is_found() {
    let run = Plant::named("lossy").sources(json!({ "ignore_interval": "150ms" })).run();
    for (ignore_interval, is_mismatch) in [(150, false), (500, true)] {
        let report = run
            .report_with_um(&format!("source transport_lbtrm_ignore_interval {ignore_interval}"));
        let summary = finding(&report, "um_config_mismatch").map(|found| text(&found["summary"]));
        assert_eq!(
            summary.map(|it| it.ends_with("says: ignore_interval.")),
            is_mismatch.then_some(true),
            "{summary:?}"
        );
    }
}
