//! The findings and alerts for subscribers that get nothing.

use super::*;
use crate::score::scoring::{Programs, deafness};

#[system_test]
fn each_fault_gives_its_finding_and_no_look_alike_does() {
    let (folder, program) = (tempfile::tempdir().unwrap(), sensor().get_program().to_owned());
    let programs = Programs { simulator: program.clone().into(), sensor: program.into() };
    let seeds = 0..deafness::CASES.len() as u64;
    let mistakes =
        seeds.filter_map(|seed| deafness::mistake(&programs, seed, folder.path()).unwrap());
    assert_eq!(Vec::from_iter(mistakes), [""; 0]);
}

#[system_test]
fn the_alerts_are_critical_only_for_what_should_be_up() {
    let simulated = Simulated::from_flags("--scenario deaf-subscribers");
    let severities = |entries: &str| {
        let inventory = simulated.file("inventory.toml", format!("entries = [{entries}]"));
        let daemon =
            Daemon::reading_with(&simulated.capture, &format!("inventory.file = {inventory:?}"));
        assert_eq!(daemon.firing("LbtSourceExited"), [Value::Null; 0], "a pruned group is no exit");
        ["LbtTopicUnresolved", "LbtMulticastMembership"].map(|name| {
            BTreeSet::from_iter(
                daemon.firing(name).iter().map(|it| text(&it["labels"]["severity"]).to_owned()),
            )
        })
    };
    assert_eq!(json!(severities("")), json!([["warning"], ["warning"]]));
    assert_eq!(
        json!(severities("{ topic = 'pirces.*', up = 'always' }")),
        json!([["critical", "warning"], ["warning"]])
    );
    assert_eq!(
        json!(severities("{ topic = 'news.*', up = 'always' }")),
        json!([["warning"], ["critical"]])
    );
}

#[system_test]
fn a_mirror_that_lacks_one_kind_of_packet_raises_nothing_by_its_absence() {
    let frames = Simulated::from_flags("--scenario deaf-subscribers").frames();
    let without = |is_left_out: fn(&[u8]) -> bool| {
        let report = sample::report(&Vec::from_iter(
            frames.iter().filter(|it| !is_left_out(&it.bytes)).cloned(),
        ));
        let codes = [
            "unresolved_topic",
            "split_resolver",
            "advertised_no_data",
            "membership_lapsed",
            "no_igmp_querier",
        ];
        codes.map(|code| u8::from(finding(&report, code).is_some()))
    };
    assert_eq!(without(|_| false), [1, 1, 1, 1, 0]);
    assert_eq!(without(|frame| frame[23] == 2), [1, 1, 0, 0, 0], "no IGMP");
    assert_eq!(
        without(|frame| frame[23] == 17 && frame[42..46] == [0x18, 0, 0, 1]),
        [0, 0, 0, 1, 0],
        "no advertisements"
    );
}

#[system_test]
fn a_remedy_fits_the_version() {
    for (version, words) in
        [("6, 8", "upgrade UM 6.8.0.0 to 6.12"), ("6, 12", "resolve topics through SRS")]
    {
        let report = Simulated::new(&format!("sources = [{{ rate = 2 }}]\nsubscribers = [{{ topics = ['x'], version = [{version}] }}]")).report();
        assert!(text(&finding(&report, "unresolved_topic").unwrap()["remedy"]).contains(words));
    }
}

#[system_test]
fn head_loss_is_a_hint_for_a_host_that_asked_and_joined_late() {
    for (keys, is_found) in
        [("join_after = '2s'", true), ("join_after = '500ms'", false), ("start = '2s'", false)]
    {
        let subscriber = format!(
            "subscribers = [{{ topics = ['prices.0.0'], groups = ['224.10.10.10'], {keys} }}]"
        );
        let report =
            Simulated::new(&format!("sources = [{{ rate = 20, start = '1s' }}]\n{subscriber}"))
                .report();
        assert_eq!(
            finding(&report, "head_loss").map(|it| text(&it["severity"])),
            is_found.then_some("info"),
            "{keys}"
        );
    }
}

#[system_test]
fn a_late_publisher_ends_the_alert_at_once() {
    let alerts = Simulated::new(
        r#"
        duration = "40s"
        sources = [{ rate = 2 }, { name = "late", first_host = "10.1.2.10", rate = 2, start = "30s" }]
        subscribers = [{ topics = ["late.0.0"] }]
        "#,
    )
    .alerts();
    let [alert] = &alerts[..] else { panic!("{alerts:?}") };
    assert_eq!(
        [&alert["labels"]["alertname"], &alert["status"]],
        ["LbtTopicUnresolved", "resolved"]
    );
}

#[system_test]
fn every_pruned_source_is_named_and_none_may_have_exited() {
    let simulated = Simulated::new(
        r#"
        duration = "60s"
        sources = [{ count = 2, rate = 2, pruned = { from = "10s" } }]
        subscribers = [{ groups = ["224.10.10.10", "224.10.10.11"] }]
        "#,
    );
    let report = simulated.report();
    assert_eq!(
        list(&report["findings"]).iter().filter(|it| it["code"] == "advertised_no_data").count(),
        2
    );
    assert!(!analyze_text(&simulated.capture).contains("may have exited"));
}

#[system_test]
fn an_advertisement_that_is_cut_short_may_have_been_the_answer() {
    let scenario =
        "sources = [{ rate = 2, topics = 2 }]\nsubscribers = [{ topics = ['prices.0.1'] }]";
    let mut frames = Simulated::new(scenario).frames();
    let answers =
        frames.iter_mut().filter(|it| it.bytes[42..].starts_with(b"\x18\0\0\x01prices.0.1"));
    answers.for_each(|it| it.bytes.truncate(80));
    let report = sample::report(&frames);
    assert!(
        report["map"]["omitted"].as_u64() > Some(20)
            && finding(&report, "unresolved_topic").is_none()
    );
    assert!(map_warning(&report).contains("could not read whole"));
}

#[system_test]
fn why_names_the_fault_that_touches_its_topic() {
    let simulated = Simulated::from_flags("--scenario deaf-subscribers");
    let daemon = Daemon::reading(&simulated.capture);
    for (topic, codes) in [
        ("pirces.0.0", &["unresolved_topic"][..]),
        ("prices.1.0", &["split_resolver"]),
        ("prices.0.0", &["membership_lapsed"]),
        ("news.0.0", &["advertised_no_data"]),
        ("other", &[]),
    ] {
        for input in ["capture.pcap", &daemon.url] {
            let ask = format!("why {input} --topic {topic} --at 14:31:30 --json");
            let why = json(&mut simulated.sensor(&ask));
            assert_eq!(Vec::from_iter(list(&why["deafness"]).iter().map(|it| &it["code"])), codes);
            let words = why["conclusion"].to_string();
            assert!(
                codes.iter().all(|it| words.contains(it)) && !words.contains("Look at the"),
                "{words}"
            );
        }
    }
}

#[system_test]
fn why_blames_the_network_only_for_a_source_that_may_have_run_on() {
    let simulated = Simulated::new(
        r#"
        duration = "8m"
        sources = [
            { rate = 5, send_for = "330s", linger = "1s", final_advertisements = true },
            { name = "news", first_host = "10.1.2.10", first_group = "224.10.20.10", rate = 5, pruned = { from = "330s" } },
            { name = "other", first_host = "10.1.3.10", first_group = "224.10.30.10", rate = 1 },
        ]
        subscribers = [{ topics = ["prices.0.0", "news.0.0"], groups = ["224.10.10.10", "224.10.20.10"] }]
        "#,
    );
    for (topic, blame) in [("prices.0.0", "Look at the publisher"), ("news.0.0", "may have run on")]
    {
        let why = json(
            &mut simulated.sensor(&format!("why capture.pcap --topic {topic} --at 14:36 --json")),
        );
        assert!(why["conclusion"].to_string().contains(blame), "{why}");
        assert_eq!(why["deafness"][0]["code"], "no_igmp_querier");
    }
}

#[system_test]
fn why_says_when_the_map_may_lack_the_fault() {
    let simulated = Simulated::from_flags("--scenario deaf-subscribers");
    simulated.file("small.toml", "limits.contexts = 1");
    let ask = "why capture.pcap --topic prices.1.0 --at 14:31:30";
    assert!(!stdout(&mut simulated.sensor(ask)).contains("incomplete"));
    let output = simulated.sensor(&format!("{ask} --config small.toml")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("the map was incomplete"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("limits.subscriptions"));
}
