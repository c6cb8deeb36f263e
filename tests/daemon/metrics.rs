//! The Prometheus metrics at `/metrics`.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

/// Each series, with its value.
fn samples(exposition: &str) -> BTreeMap<&str, f64> {
    let lines = exposition.lines().filter(|line| !line.starts_with('#'));
    let pairs = lines.map(|line| line.rsplit_once(' ').unwrap());
    pairs.map(|(series, value)| (series, value.parse().unwrap())).collect()
}

/// A figure of the ground truth, summed over all receivers.
fn true_total(simulated: &Simulated, figure: &str) -> f64 {
    let truth = simulated.truth();
    let sessions = list(&truth["sessions"]).iter();
    let receivers = sessions.flat_map(|session| list(&session["receivers"]));
    receivers.map(|receiver| receiver[figure].as_f64().unwrap()).sum()
}

/// The expected counts of packets and bytes come from tshark.
#[system_test(Reference)]
fn the_reference_capture_gives_its_known_values() {
    let text = Daemon::reading(reference_capture()).metrics();
    let sources = [r#"source="10.29.4.121:12090""#, r#"source="10.29.4.121:12091""#];
    let receiver = r#"receiver="10.29.4.101""#;
    let of_source = |name: &str, source, label| {
        metric(&text, &format!("lbt_{name}"), &[source, r#"group="239.101.3.10:14400""#, label])
    };
    for (name, label, expected) in [
        ("packets_total", r#"type="data""#, [5000, 5000]),
        ("packets_total", r#"type="retransmission""#, [541, 571]),
        ("packets_total", r#"type="sm""#, [4, 2]),
        ("packets_total", r#"type="nak""#, [295, 344]),
        ("packets_total", r#"type="ncf""#, [45, 44]),
        ("bytes_total", r#"type="data""#, [285_000, 285_000]),
        ("bytes_total", r#"type="retransmission""#, [30_837, 32_547]),
        ("bytes_total", r#"type="sm""#, [96, 48]),
        ("bytes_total", r#"type="nak""#, [5932, 7016]),
        ("bytes_total", r#"type="ncf""#, [936, 936]),
        ("naks_total", "", [598, 722]),
        ("ncfs_total", r#"reason="ignored""#, [54, 58]),
        ("ncfs_total", r#"reason="shed""#, [0, 0]),
        ("lost_total", "", [487, 514]),
        ("recovered_total", "", [487, 508]),
        ("unrecovered_total", r#"reason="source_exit""#, [0, 6]),
        ("unrecovered_total", r#"reason="nak_expired""#, [0, 0]),
        ("uncertain_total", "", [0, 0]),
        ("pending_losses", "", [0, 0]),
        ("recovery_seconds_count", "", [487, 508]),
        ("recovery_seconds_bucket", r#"le="0.01""#, [0, 0]),
        ("recovery_seconds_bucket", r#"le="5""#, [487, 508]),
    ] {
        let expected = expected.map(f64::from);
        assert_eq!(
            sources.map(|source| of_source(name, source, label)),
            expected,
            "{name} {label}"
        );
        let total = metric(&text, &format!("lbt_all_{name}"), &[label]);
        assert_eq!(total, expected[0] + expected[1], "total of {name} {label}");
    }
    for (source, state, ratio, seconds) in [
        (sources[0], r#"state="silent""#, 54.0 / 598.0, 487.0 * 0.269971),
        (sources[1], r#"state="exited""#, 58.0 / 722.0, 508.0 * 0.300684),
    ] {
        assert_eq!(of_source("source_state", source, state), 1.0);
        assert_eq!(of_source("source_state", source, ""), 1.0);
        assert_eq!(of_source("ncf_ratio", source, ""), ratio);
        assert!((of_source("recovery_seconds_sum", source, "") / seconds - 1.0).abs() < 0.01);
    }
    for (name, label, expected) in [
        ("lbt_lost_total", receiver, 1001.0),
        ("lbt_host_lost_total", receiver, 1001.0),
        ("lbt_host_unrecovered_total", receiver, 6.0),
        ("lbt_sensor_frames_total", "", 12_058.0),
        ("lbt_sensor_sessions", r#"state="exited""#, 1.0),
        ("lbt_sensor_dropped_total", "", 0.0),
        ("lbt_alerts_firing", r#"alert="LbtSourceExited",severity="critical""#, 1.0),
        ("lbt_alerts_firing", r#"alert="LbtMirrorQuiet""#, 0.0),
    ] {
        assert_eq!(metric(&text, name, &[label]), expected, "{name} {label}");
    }
}

#[system_test(Reference, Tool("promtool"))]
fn promtool_finds_nothing() {
    assert_promtool_accepts(&Daemon::reading(reference_capture()).metrics());
}

#[system_test(Reference)]
fn the_manual_names_every_metric() {
    let text = Daemon::reading(reference_capture()).metrics();
    for declaration in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = declaration.split(' ').next().unwrap();
        let plain = name.replace("lbt_all_", "lbt_").replace("lbt_host_", "lbt_");
        let is_named = |name| include_str!("../../docs/metrics.md").contains(&format!("`{name}`"));
        assert!(is_named(name) || is_named(&plain), "{name}");
    }
}

#[system_test]
fn totals_are_there_before_the_first_frame() {
    let simulated = Simulated::new("duration = '2s'\nreceivers = [{ loss = [{ rate = 0.1 }] }]");
    let piped = Piped::start(&simulated, "");
    let before = piped.daemon.metrics();
    let after = piped.finish().metrics();
    let mut totals = samples(&after);
    let of_one_thing = ["source=", "receiver=", "group=", "fingerprint="];
    totals.retain(|series, _| !of_one_thing.iter().any(|l| series.contains(l)));
    assert!(totals.keys().eq(samples(&before).keys()), "{before}");
    assert_eq!(metric(&before, "lbt_all_lost_total", &[]), 0.0);
    assert_eq!(metric(&after, "lbt_all_lost_total", &[]), true_total(&simulated, "lost"));
}

#[system_test]
fn counters_never_shrink_as_sessions_age_out() {
    let simulated = Simulated::new(
        r#"
        duration = "40s"
        sources = [{ rate = 50, send_for = "5s", linger = "0s", restart = { after = "500ms" } }]
        receivers = [{ count = 2, loss = [{ rate = 0.1 }] }]
        "#,
    );
    let mut piped =
        Piped::start(&simulated, "engine = { session_retention = '3s', window = '2s' }");
    let mut previous = String::new();
    for seconds in 2..40 {
        piped.send_until(seconds);
        let text = piped.daemon.metrics();
        let now = samples(&text);
        for (series, before) in samples(&previous) {
            if ["_total", "recovery_seconds"].iter().any(|part| series.contains(part)) {
                assert!(now.get(series) >= Some(&before), "{series} at {seconds} s");
            }
        }
        previous = text;
    }
    let daemon = piped.finish();
    assert!(daemon.report()["sessions_omitted"].as_u64() > Some(3));
    let text = daemon.metrics();
    for name in ["lbt_lost_total", "lbt_host_lost_total", "lbt_all_lost_total"] {
        assert_eq!(metric(&text, name, &[]), true_total(&simulated, "lost"), "{name}");
    }
    assert_eq!(metric(&text, "lbt_source_state", &[r#"state="active""#]), 1.0);
}

#[system_test]
fn the_cap_keeps_the_first_comers_and_counts_the_rest() {
    // The late sources have lower addresses, so a cap that kept the lowest would fail this test.
    let simulated = Simulated::new(
        r#"
        duration = "8s"
        sources = [
            { name = "early", count = 2, rate = 100, first_host = "10.1.9.10" },
            { name = "late", count = 4, rate = 100, first_host = "10.1.1.10", start = "4s" },
        ]
        receivers = [{ count = 3, loss = [{ rate = 0.1 }] }]
        "#,
    );
    fn with_source(text: &str) -> BTreeSet<&str> {
        samples(text).into_keys().filter(|series| series.contains("source=")).collect()
    }
    let uncapped = Piped::start(&simulated, "").finish().metrics();
    assert_eq!(metric(&uncapped, "lbt_sensor_series_omitted", &[]), 0.0);

    let mut piped = Piped::start(&simulated, "limits.metric_series = 200");
    piped.send_until(3);
    let early = piped.daemon.metrics();
    let late = piped.finish().metrics();
    let exported = with_source(&late);
    assert!(!with_source(&early).is_empty() && with_source(&early).is_subset(&exported));
    assert!((with_source(&early).len() + 1..=200).contains(&exported.len()), "{}", exported.len());
    assert_eq!(metric(&late, "lbt_sensor_series_exported", &[]), exported.len() as f64);
    let omitted = with_source(&uncapped).len() - exported.len();
    assert_eq!(metric(&late, "lbt_sensor_series_omitted", &[]), omitted as f64);
    for name in ["lbt_host_lost_total", "lbt_all_lost_total"] {
        assert_eq!(metric(&late, name, &[]), true_total(&simulated, "lost"), "{name}");
    }
}

#[system_test]
fn alerts_without_room_are_counted() {
    let simulated = Simulated::new(
        r#"
        duration = "7s"
        sources = [{ count = 5, per_host = 5, rate = 100, send_for = "1s", linger = "0s" }]
        receivers = [{}]
        "#,
    );
    let daemon = Piped::start(&simulated, "limits.alerts = 2").finish();
    let text = daemon.metrics();
    assert_eq!(metric(&text, "lbt_alerts_firing", &[r#"alert="LbtSourceSilent""#]), 2.0);
    assert_eq!(metric(&text, "lbt_alerts_omitted", &[]), 3.0);
    assert_eq!(daemon.json("/api/v1/alerts")["alerts_omitted"], 3);
}

#[system_test]
fn the_peak_is_that_of_the_busiest_millisecond() {
    let simulated = Simulated::new("duration = '1s'\nsources = [{ rate = 20000 }]");
    let text = Piped::start(&simulated, "").finish().metrics();
    let peak = metric(&text, "lbt_peak_packets_per_second", &[r#"{group="224.10.10.10:14400"}"#]);
    let frames = simulated.frames();
    let within_1ms = |at: usize| {
        frames[at..].iter().take_while(|it| (it.time - frames[at].time).as_micros() < 1000).count()
    };
    let busiest = (0..frames.len()).map(within_1ms).max().unwrap();
    assert!((20_000.0..=busiest as f64 * 1000.0).contains(&peak), "{peak}, {busiest}");
}

#[system_test]
fn the_inventory_gives_info_series_within_the_cap() {
    let simulated = Simulated::new(EARLY_EXIT);
    let entry = "entries = [{ address = '10.0.0.0/8', labels = { team = 'a \"b\"' } }]";
    let config = format!("inventory.file = {:?}\n", simulated.file("inventory.toml", entry));
    let text = Piped::start(&simulated, &config).finish().metrics();
    let team = r#"team="a \"b\"""#;
    assert_eq!(metric(&text, "lbt_source_info", &[r#"source="10.1.1.10:14390""#, team]), 1.0);
    assert_eq!(metric(&text, "lbt_host_info", &["receiver=", team]), 1.0);

    let cap = metric(&text, "lbt_sensor_series_exported", &[]) - 1.0;
    let capped = Piped::start(&simulated, &format!("{config}limits.metric_series = {cap}"));
    let text = capped.finish().metrics();
    assert_eq!(metric(&text, "lbt_sensor_series_omitted", &[]), 1.0);
    assert!(text.contains("lbt_source_info") && !text.contains("lbt_host_info"));
}
