//! Situations that are common in production, checked against the simulator's ground truth.

use serde_json::{Value, json};

use super::plant::{Plant, during, finding};
use crate::support::*;

/// Lost, recovered and unrecovered, over all receivers of all sessions.
fn outcomes(document: &Value) -> [u64; 3] {
    let receivers = || list(&document["sessions"]).iter().flat_map(|it| list(&it["receivers"]));
    ["lost", "recovered", "unrecovered"]
        .map(|key| receivers().map(|it| it[key].as_u64().unwrap()).sum())
}

#[track_caller]
fn assert_true_outcomes(run: &Simulated, report: &Value) {
    assert!(outcomes(report)[0] > 0, "nothing was lost");
    assert_eq!(outcomes(report), outcomes(&run.truth()));
}

#[track_caller]
fn assert_nothing_is_critical(run: &Simulated, report: &Value) {
    let alerts = run.alerts();
    let labels = alerts.iter().map(|alert| &alert["labels"]);
    let critical: Vec<_> = list(&report["findings"])
        .iter()
        .chain(labels)
        .filter(|it| it["severity"] == "critical")
        .collect();
    assert!(critical.is_empty(), "{critical:?}");
}

fn alert_severity(run: &Simulated, name: &str) -> Option<String> {
    let alerts = run.alerts();
    let alert = alerts.iter().find(|alert| alert["labels"]["alertname"] == name)?;
    Some(text(&alert["labels"]["severity"]).to_owned())
}

fn warning<'a>(report: &'a Value, code: &str) -> Option<&'a str> {
    let warnings = list(&report["capture"]["warnings"]);
    warnings.iter().find(|it| it["code"] == code).map(|it| text(&it["message"]))
}

#[system_test]
fn a_receiver_that_never_gets_its_repairs_is_named() {
    for scenario in ["deaf-receiver", "missed-repairs", "long-pause"] {
        for delay in ["50us", "20ms"] {
            let run = Plant::named(scenario).receivers(json!({ "delay": delay })).run();
            let report = run.report();
            assert_true_outcomes(&run, &report);
            let found = finding(&report, "unrecovered_loss").expect(scenario);
            assert_eq!(found["receiver"], "10.2.1.10:45000", "{scenario}");
            assert!(alert_severity(&run, "LbtUnrecoveredLoss").is_some(), "{scenario}");
        }
    }
}

#[system_test]
fn far_receivers_recover_and_page_nobody() {
    for millis in [60, 150, 300] {
        let run =
            Plant::named("far-receiver").receivers(json!({ "delay": format!("{millis}ms") })).run();
        let report = run.report();
        assert_true_outcomes(&run, &report);
        assert_nothing_is_critical(&run, &report);
        let round_trip =
            report["sessions"][0]["receivers"][0]["round_trip_seconds"].as_f64().unwrap();
        assert!(
            (round_trip - 2e-3 * f64::from(millis)).abs() < 0.015,
            "{round_trip} s at {millis} ms"
        );
        let with_config = run.report_with_um("receiver transport_lbtrm_nak_suppress_interval 1000");
        assert_eq!(finding(&with_config, "um_config_mismatch"), None);
    }
}

#[system_test]
fn a_short_generation_interval_hides_no_loss() {
    let run = Plant::named("missed-repairs")
        .receivers(json!({ "nak_generation_interval": "1500ms" }))
        .run();
    assert!(finding(&run.report(), "unrecovered_loss").is_some());
    assert!(alert_severity(&run, "LbtUnrecoveredLoss").is_some());
}

#[system_test]
fn a_true_config_is_no_mismatch() {
    let paused = json!({ "pause": [{ "from": "2060ms", "lasts": "3s" }] });
    let lossy_mirror =
        Plant::named("lossy").loss(0.2).mirror("loss", json!([{ "rate": 0.1, "burst": 10 }]));
    for plant in [Plant::named("firewall").receivers(paused), lossy_mirror] {
        let report = plant.run().report_with_um("source transport lbtrm");
        assert_eq!(finding(&report, "um_config_mismatch"), None);
    }
}

#[system_test]
fn naks_that_never_reach_the_source_fail_the_analysis() {
    let receivers = json!({ "loss": during("2s", "8ms"), "nak_loss_after_mirror": 1.0 });
    let run = Plant::named("healthy").receivers(receivers).run();
    assert_true_outcomes(&run, &run.report());
    let output = run.analyze().args(["--fail-on", "critical"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stdout)
            .contains("CRITICAL  Receiver 10.2.1.10:45000 lost 8")
    );
}

#[system_test]
fn a_burst_over_the_limit_counts_by_topic() {
    let burst = || Plant::named("burst-loss");
    let upstream = json!({ "upstream_loss": during("2s", "1500ms") });
    for (plant, is_over) in [
        (burst(), true),
        (burst().sources(json!({ "topics": 4 })), false),
        (burst().sources(json!({ "batch": 10, "rate": 100.0 })), true),
        (burst().loss(0.0).sources(upstream), true),
    ] {
        let run = plant.run();
        let discarded = run.truth()["sessions"][0]["receivers"][0]["discarded"].as_u64().unwrap();
        assert_eq!(
            (finding(&run.report(), "burst_loss").is_some(), discarded > 0),
            (is_over, is_over)
        );
        assert_eq!(alert_severity(&run, "LbtUnrecoveredLoss").is_some(), is_over);
    }
    let raised = burst().run().report_with_um("receiver delivery_control_maximum_burst_loss 5000");
    assert_eq!(finding(&raised, "burst_loss"), None);
}

#[system_test]
fn an_old_mirror_drop_mutes_nothing() {
    let idle = json!([{ "from": "3s", "lasts": "30m" }]);
    let run = Plant::named("healthy")
        .sources(json!({ "count": 1, "rate": 100.0, "idle": idle, "upstream_loss": during("1805s", "50ms") }))
        .receivers(json!({ "count": 1, "nak_loss_after_mirror": 1.0 }))
        .lasting("1820s").mirror("loss", during("1500ms", "10ms")).run();
    let report = run.report();
    assert_true_outcomes(&run, &report);
    assert_eq!(
        (&report["capture"]["mirror_lost"], &report["sessions"][0]["uncertain"]),
        (&json!(1), &json!(0))
    );
    assert_eq!(alert_severity(&run, "LbtUnrecoveredLoss").as_deref(), Some("critical"));
}

#[system_test]
fn a_lost_tsni_is_no_lost_message() {
    let run = Plant::named("lost-tsni").run();
    let report = run.report();
    assert_true_outcomes(&run, &report);
    assert_nothing_is_critical(&run, &report);
    let session = &report["sessions"][0];
    assert_eq!(session["no_message"], 1);
    super::plant::assert_in_range(session, "linger", 20.21);
    assert!(!report["findings"].to_string().contains("publisher running"));
}

#[system_test]
fn a_firewall_is_named_and_is_no_exit() {
    for (address, code) in [("10.1.1.1", 3), ("10.1.1.1", 13), ("10.1.1.10", 3), ("10.1.1.10", 10)]
    {
        let firewall = json!({ "firewall": [{ "address": address, "code": code }], "rate": 20.0 });
        let run = Plant::named("firewall")
            .sources(firewall)
            .receivers(json!({ "loss": during("2s", "200ms") }))
            .run();
        let report = run.report();
        assert_true_outcomes(&run, &report);
        assert_eq!(report["sessions"][0]["unrecovered_by_reason"]["source_exit"], 0);
        assert_eq!(alert_severity(&run, "LbtSourceExited"), None, "{address}, code {code}");
        let summary = text(&finding(&report, "naks_rejected").unwrap()["summary"]);
        assert!(summary.contains(&format!("firewall at {address} ")), "{summary}");
    }
}

#[system_test]
fn a_stray_sm_and_the_same_address_in_another_vlan_end_no_session() {
    for scenario in ["stray-sm", "two-vlans"] {
        let run = Plant::named(scenario).run();
        let report = run.report();
        assert_true_outcomes(&run, &report);
        assert_nothing_is_critical(&run, &report);
        let sessions = list(&report["sessions"]);
        assert_eq!(sessions.len(), list(&run.truth()["sessions"]).len());
        assert!(sessions.iter().all(|session| session["exit"].is_null()));
    }
}

#[system_test]
fn gaps_that_nobody_naks_name_send_naks() {
    let run = Plant::named("no-naks").run();
    for report in [run.report(), run.report_with_um("receiver transport_lbtrm_send_naks 0")] {
        assert_eq!(report["capture"]["mirror_lost"], run.truth()["sessions"][0]["data"]["unseen"]);
        assert!(warning(&report, "mirror_loss").unwrap().contains("transport_lbtrm_send_naks"));
    }
}

#[system_test]
fn reordering_is_no_mirror_loss() {
    let far = Plant::named("far-receiver").receivers(json!({ "count": 3, "delay": "120ms" }));
    let run = far.mirror("reorder", json!({ "rate": 0.2, "delay": "80ms" })).run();
    assert_true_outcomes(&run, &run.report());

    let report = Plant::named("reordered").run().report();
    assert_eq!(
        (warning(&report, "mirror_loss"), &report["sessions"][0]["data"]["unseen"]),
        (None, &json!(0))
    );
}

#[system_test]
fn copies_with_a_new_ip_id_count_once() {
    let run = Plant::named("mirror-copies").run();
    let (report, truth) = (run.report(), run.truth());
    assert_true_outcomes(&run, &report);
    for count in ["/naks/packets", "/data/originals", "/data/retransmissions", "/session_messages"]
    {
        assert_eq!(
            report["sessions"][0].pointer(count),
            truth["sessions"][0].pointer(count),
            "{count}"
        );
    }
}

#[system_test]
fn a_restarted_receiver_is_not_blamed_on_its_nic() {
    let report = Plant::named("receiver-restart").run().report();
    let remedy = text(&finding(&report, "receiver_side_loss").unwrap()["remedy"]);
    assert!(remedy.contains("receiver_socket_buffer") && !remedy.contains("NIC"), "{remedy}");
}

#[system_test]
fn hosts_that_lose_different_datagrams_do_not_lose_together() {
    let shared = json!({ "loss": [], "shared_loss": [{ "rate": 0.05 }], "delay": "40ms" });
    for (plant, together) in
        [(Plant::named("lossy"), false), (Plant::named("lossy").receivers(shared), true)]
    {
        let report = plant.run().report();
        let summary = text(&finding(&report, "receiver_side_loss").unwrap()["summary"]);
        assert_eq!(summary.contains("together"), together, "{summary}");
    }
}

#[system_test]
fn a_few_lost_datagrams_are_no_warning() {
    for lasts in ["8ms", "30ms"] {
        let receivers =
            json!({ "count": 1, "loss": during("2s", lasts), "nak_loss_after_mirror": 1.0 });
        let report = Plant::named("healthy").receivers(receivers).run().report();
        assert_eq!(finding(&report, "receiver_side_loss").unwrap()["severity"], "info");
    }
}

#[system_test]
fn an_incident_reads_the_same_after_an_hour_of_traffic() {
    for start in [1, 3_600] {
        let loss =
            json!([{ "rate": 0.2, "during": { "from": format!("{start}s"), "lasts": "10s" } }]);
        let plant = Plant::named("healthy").sources(json!({ "count": 1, "rate": 20.0 }));
        let plant = plant
            .receivers(json!({ "count": 1, "loss": loss }))
            .lasting(&format!("{}s", start + 20));
        assert_eq!(
            finding(&plant.run().report(), "receiver_side_loss").unwrap()["severity"],
            "warning"
        );
    }
}

#[system_test]
fn totals_cover_unlisted_topics() {
    let sources = json!({ "count": 1, "topics": 1_500, "send_for": "3s", "advertise": false });
    let report = Plant::named("healthy").sources(sources).lasting("4s").run().report();
    let evidence = text(&finding(&report, "topics_share_session").unwrap()["evidence"]);
    assert!(evidence.starts_with("Of 3,000 messages"), "{evidence}");
}

#[system_test]
fn a_smart_source_gets_its_own_window_option() {
    const BUFFERS: &str = "source transport_lbtrm_smart_src_transmission_window_buffer_count";
    let report = Plant::named("small-window").run().report_with_um(&format!("{BUFFERS} 256"));
    let remedy = text(&finding(&report, "window_too_small").unwrap()["remedy"]);
    // Ten seconds at 1,000 datagrams a second, rounded up to a power of two.
    assert_eq!(remedy.lines().last().unwrap(), format!("{BUFFERS} 16384"));
    assert_eq!(finding(&report, "um_config_mismatch"), None);
}

#[system_test]
fn each_topic_has_its_applications_timers() {
    let application = |topic: &str, millis: u32| {
        format!(
            r#"<application name="{topic}"><contexts><context><receivers order="allow,deny">
            <topic pattern="^{topic}" rule="allow"><options type="receiver">
            <option name="transport_lbtrm_nak_generation_interval" default-value="{millis}"/>
            </options></topic></receivers></context></contexts></application>"#
        )
    };
    let applications = application("prices", 1_500) + &application("archive", 90_000);
    let receivers = json!({ "loss": during("2s", "5ms"), "nak_loss_after_mirror": 1.0, "nak_generation_interval": "1500ms" });
    let run = Plant::named("healthy").receivers(receivers).lasting("5s").run();
    let xml =
        format!("<um-configuration><applications>{applications}</applications></um-configuration>");
    assert_true_outcomes(&run, &run.report_with_um(&xml));
}

#[system_test]
fn a_loss_check_keeps_ums_rules_and_is_not_set_twice() {
    const CHECK: &str = "receiver delivery_control_loss_check_interval";
    const TIMEOUT: &str = "receiver transport_lbtrm_activity_timeout";
    for (generation, timeout) in [(3_000, 3_500), (4_000, 4_000), (10_000, 60_000)] {
        let timers = json!({ "nak_generation_interval": format!("{generation}ms") });
        let config = format!(
            "receiver transport_lbtrm_nak_generation_interval {generation}\n{TIMEOUT} {timeout}\n"
        );
        let run = Plant::named("exit").receivers(timers).run();
        let report = run.report_with_um(&config);
        let remedy = text(&finding(&report, "source_exit_before_recovery").unwrap()["remedy"]);
        let value = |option| {
            remedy.lines().find_map(|line| line.strip_prefix(option)?.trim().parse::<u32>().ok())
        };
        let (check, timeout) = (value(CHECK).unwrap(), value(TIMEOUT).unwrap_or(timeout));
        assert!(generation >= 4 * check && timeout > check + generation, "{remedy}");
        assert!(remedy.contains("# Reports only:"), "{remedy}");

        let findings = run.report_with_um(&(config + remedy))["findings"].to_string();
        assert!(
            !findings.contains(CHECK) && !findings.contains("UM reports no loss"),
            "{findings}"
        );
    }
}

#[system_test]
fn final_loss_names_the_other_ways_to_recover() {
    for (scenario, config, words) in [
        ("small-window", "source late_join 1\nreceiver use_otr 1", "off-transport recovery"),
        ("exit", "source ume_store 10.9.9.9:14567", "Store"),
        ("firewall", "wildcard_receiver hf_receiver 1", "hot failover"),
    ] {
        let report = Plant::named(scenario).run().report_with_um(config);
        let critical = list(&report["findings"]).iter().filter(|it| it["severity"] == "critical");
        let summaries: Vec<_> = critical.map(|it| text(&it["summary"])).collect();
        assert!(
            !summaries.is_empty() && summaries.iter().all(|it| it.contains(words)),
            "{summaries:?}"
        );
    }
}
