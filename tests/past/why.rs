//! Stalls, and the answers of `why`.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::*;

/// The third byte of a source's address tells which it is.
const DAY: &str = r#"
    duration = "24h"
    mirror = { stp_interval = "0s" }
    [[sources]]
    name = "lossy"
    rate = 1
    topics = 2
    sm_minimum_interval = "2s"
    bursts = { rate = 50, during = { from = "10m", lasts = "4s", every = "1h" } }
    [[sources]]
    name = "idler"
    first_host = "10.1.2.10"
    rate = 1
    idle = [{ from = "1h", lasts = "20s", every = "5h" }, { from = "90m", lasts = "5s", every = "5h" }]
    [[sources]]
    name = "mortal"
    first_host = "10.1.3.10"
    rate = 1
    sm_minimum_interval = "2s"
    send_for = "7h"
    linger = "0s"
    restart = { after = "2m" }
    [[receivers]]
    sources = ["lossy"]
    loss = [{ rate = 0.05, during = { from = "10m", lasts = "2s", every = "1h" } }]
    retransmission_loss = [{ rate = 0.3 }, { rate = 1.0, during = { from = "130m", lasts = "1m", every = "8h" } }]
"#;
const THRESHOLD: f64 = 0.5;
const KILLED_AT: u64 = 12 * 3600 + 45 * 60 + 30;

struct TrueStall {
    topic: String,
    cause: &'static str,
    receiver: Value,
    start: f64,
    end: f64,
}

fn true_stalls(truth: &Value, frames: &[Frame]) -> Vec<TrueStall> {
    let by_loss = true_losses(truth).map(|[_, receiver, loss]| TrueStall {
        topic: format!("lossy.0.{}", loss["sqn"].as_u64().unwrap() % 2),
        cause: "loss",
        receiver: receiver["address"].clone(),
        start: number(&loss["revealed"]),
        end: number(&loss["ended"]),
    });
    let mut stalls = Vec::from_iter(by_loss.filter(|it| it.end - it.start > THRESHOLD));
    for (source, topic, cause) in
        [(2, "idler.0.0", "source_idle"), (3, "mortal.0.0", "source_gone")]
    {
        let times = Vec::from_iter(originals(frames).filter(|it| it.0 == source).map(|it| it.1));
        // Ten times the usual gap.
        for pause in times.windows(2).filter(|it| it[1] - it[0] > 10.0) {
            stalls.push(TrueStall {
                topic: topic.to_owned(),
                cause,
                receiver: Value::Null,
                start: pause[0],
                end: pause[1],
            });
        }
    }
    stalls
}

fn route(topic: &str, at: f64) -> String {
    format!("/api/v1/stalls?topic={topic}&at={}", time(at))
}

#[system_test]
fn a_day_has_its_true_stalls_from_the_file_and_after_a_kill() {
    let simulated = Simulated::new(DAY);
    let frames = simulated.frames();
    let expected = true_stalls(&simulated.truth(), &frames);
    let count = |cause| expected.iter().filter(|it| it.cause == cause).count();
    assert!(
        count("loss") > 20
            && expected.iter().any(|it| it.cause == "loss" && it.end - it.start > 9.0)
    );
    assert_eq!([count("source_idle"), count("source_gone")], [5, 3]);

    let (before, after) =
        frames.split_at(frames.partition_point(|it| it.time.as_secs() < START + KILLED_AT));
    let (output, mut input) = std::io::pipe().unwrap();
    input.write_all(&pcap::encode([])).unwrap();
    let mut killed = Daemon::start(
        simulated.sensor("run --read - --state-dir state").stdin(Stdio::from(output)),
    );
    input.write_all(&pcap::encode(before)[pcap::FILE_HEADER_BYTES..]).unwrap();
    let open_history =
        || rusqlite::Connection::open(simulated.path("state/history.sqlite")).unwrap();
    wait_until("the history to have the frames", || {
        let watched = open_history()
            .query_row("SELECT max(ended) FROM coverage", [], |row| row.get::<_, i64>(0));
        watched.is_ok_and(|micros| micros as u64 / 1_000_000 > START + KILLED_AT - 20)
    });
    killed.end_with(Signal::SIGKILL);
    // The sensor is down for a minute.
    pcap::write(
        simulated.path("after.pcap"),
        after.iter().filter(|it| it.time.as_secs() >= START + KILLED_AT + 60),
    );
    let daemon =
        Daemon::start(&mut simulated.sensor("run --read after.pcap --state-dir state")).ready();

    let mut compared = BTreeSet::new();
    for it in &expected {
        let at = it.start.midpoint(it.end);
        let answer = daemon.json(&route(&it.topic, at));
        let tolerance = if it.cause == "loss" { 0.01 } else { 0.11 };
        let is_it = |found: &&Value| {
            let start = seconds_of(&found["start"]);
            (&found["cause"], &found["receiver"], &found["topic"])
                == (&json!(it.cause), &it.receiver, &json!(it.topic))
                && (start - it.start).abs() < tolerance
                && (start + number(&found["seconds"]) - it.end).abs() < tolerance
        };
        assert!(
            list(&answer["stalls"]).iter().any(|found| is_it(&found)),
            "{} to {}: {answer:#}",
            it.start,
            it.end
        );
        if compared.insert((it.cause, it.cause == "loss" && at > KILLED_AT as f64)) {
            let of_file = json(&mut simulated.sensor(&format!(
                "why capture.pcap --json --topic {} --at {}",
                it.topic,
                time(at)
            )));
            sample::assert_same(
                &answer["stalls"],
                &of_file["stalls"],
                sample::FRAME_NUMBERS,
                it.cause,
            );
        }
    }
    let stored =
        open_history().query_row("SELECT count(*) FROM stalls", [], |row| row.get::<_, u32>(0));
    assert_eq!(stored.unwrap() as usize, expected.len(), "a stall that did not happen");

    for (topic, at, answer, words) in [
        ("idler.0.0", 90.0 * 60.0 + 3.0, "nothing_wrong", "Nothing was wrong at the mirror"),
        ("idler.0.0", KILLED_AT as f64 + 30.0, "could_not_see", "The sensor could not see then"),
        ("idler.0.0", -60.0, "could_not_see", "it watched from 2026-01-05 14:30:00 UTC"),
        ("IDLER", 600.0, "unknown_topic", "such a name: idler.0.0"),
    ] {
        assert_eq!(daemon.json(&route(topic, at))["answer"], answer);
        let said = stdout(sensor().args(["why", &daemon.url, "--topic", topic, "--at", &time(at)]));
        assert!(said.replace('\n', " ").contains(words), "{said}");
    }
}

const IDLE: &str = r#"
    duration = "2m"
    sources = [{ name = "EQ", rate = 100, idle = [{ from = "65s", lasts = "3s" }] }]
"#;

#[system_test]
fn a_time_is_read_in_the_plants_zone_and_the_answer_says_how() {
    let simulated = Simulated::new(IDLE);
    simulated.file("plant.toml", "[plant]\ntime_zone = 'America/New_York'");
    simulated.file("config.toml", "inventory.file = 'plant.toml'");
    let why = |at| {
        let mut command =
            simulated.sensor("why capture.pcap --config config.toml --topic EQ.0.0 --at");
        command.arg(at);
        command
    };
    for at in ["9:31:06", "2026-01-05 09:31:06", "2026-01-05T14:31:06Z", "-54s"] {
        let said = stdout(&mut why(at)).replace('\n', " ");
        assert!(
            said.contains("was read as 2026-01-05 09:31:06") && said.contains("waited for 3.0 s"),
            "{said}"
        );
    }
    let refused = why("noonish").output().unwrap();
    assert!(
        refused.status.code() == Some(2)
            && String::from_utf8_lossy(&refused.stderr).contains("14:32:07")
    );
}

#[system_test]
fn what_was_deleted_is_no_longer_kept() {
    let simulated = Simulated::new(IDLE);
    let daemon = Piped::start(&simulated, "").finish();
    let answer = || daemon.json(&route("EQ.0.0", 66.0))["answer"].clone();
    assert_eq!(answer(), "stalled");
    simulated.file("config.toml", "history.retention = '1s'");
    daemon.reload();
    wait_until("the stall to age", || answer() != "stalled");
    assert_eq!(answer(), "no_longer_kept");
}

#[system_test]
fn a_flood_of_stalls_is_merged_and_leaves_no_silent_gap() {
    let simulated = Simulated::new(
        r#"
        duration = "30s"
        sources = [{ rate = 2000, send_for = "15s", retransmit_rate_limit = 1000000000 }]
        receivers = [{ loss = [{ rate = 0.5 }], nak_initial_backoff_interval = "1500ms" }]
        "#,
    );
    let truth = simulated.truth();
    let waits = true_losses(&truth).filter(|[.., loss]| loss["latency"].as_f64() > Some(THRESHOLD));
    assert!(waits.count() > 12_000);
    let daemon = simulated.daemon();
    for second in 1..15 {
        assert_eq!(
            daemon.json(&route("prices.0.0", second.into()))["answer"],
            "stalled",
            "{second}"
        );
    }
    let last = daemon.json(&route("prices.0.0", 14.5));
    assert!(last["conclusion"].to_string().contains("merged"), "{}", last["conclusion"]);
}

#[system_test]
fn healthy_feeds_have_no_stall() {
    for name in ["healthy", "mirror-loss", "mirror-copies", "reordered", "stray-sm", "two-vlans"] {
        let simulated = Simulated::from_flags(&format!("--scenario {name}"));
        let truth = simulated.truth();
        Daemon::start(&mut simulated.sensor("run --read capture.pcap --state-dir ."))
            .ready()
            .end_with(Signal::SIGTERM);
        let history = rusqlite::Connection::open(simulated.path("history.sqlite")).unwrap();
        // A source that has sent its last message keeps its subscribers waiting to the end.
        let select = "SELECT count(*) FROM stalls WHERE ended < 0x7fffffffffffffff";
        let waits =
            true_losses(&truth).filter(|[.., loss]| loss["latency"].as_f64() > Some(THRESHOLD));
        assert_eq!(
            history.query_row(select, [], |row| row.get::<_, u32>(0)).unwrap() as usize,
            waits.count(),
            "{name}"
        );
    }
}

#[system_test]
fn a_receiver_waits_on_after_its_source_has_exited() {
    let simulated = Simulated::new(&EARLY_EXIT.replace("\"3s\"", "\"20s\""));
    let (daemon, truth) = (simulated.daemon(), simulated.truth());
    let answer = daemon.json(&route("prices.0.0", 8.0));
    let left = Vec::from_iter(
        true_losses(&truth).map(|it| it[2]).filter(|it| it["reason"] == "source_exit"),
    );
    assert!(!left.is_empty() && list(&answer["stalls"]).len() == left.len() + 1, "{answer:#}");
    for loss in left {
        let stall =
            list(&answer["stalls"]).iter().find(|it| it["loss"]["sqn"] == loss["sqn"]).unwrap();
        let end = seconds_of(&stall["start"]) + number(&stall["seconds"]);
        assert!((end - number(&loss["ended"])).abs() < 0.01, "{stall} {loss}");
    }
}

#[system_test]
fn originals_that_never_reach_the_mirror_are_a_stall_only_if_receivers_nak_them() {
    let simulated = Simulated::new(
        r#"
        duration = "90s"
        receivers = [{}]
        [[sources]]
        name = "cut"
        rate = 100
        cut_off = { from = "20s", lasts = "20s" }
        [[sources]]
        name = "brief"
        first_host = "10.1.2.10"
        rate = 100
        upstream_loss = [{ rate = 1.0, during = { from = "45s", lasts = "800ms" } }]
        [[sources]]
        name = "unseen"
        first_host = "10.1.3.10"
        rate = 100
        "#,
    );
    let frames = simulated.frames();
    let is_dropped = |it: &&Frame| {
        it.bytes.get(26..29) == Some(&[10, 1, 3]) && (60..63).contains(&(it.time.as_secs() - START))
    };
    pcap::write(simulated.path("capture.pcap"), frames.iter().filter(|it| !is_dropped(it)));
    let daemon = simulated.daemon();
    for (topic, start, seconds) in [("cut.0.0", 20.0, 20.0), ("brief.0.0", 45.0, 0.8)] {
        let answer = daemon.json(&route(topic, start + seconds / 2.0));
        let [stall] = list(&answer["stalls"]) else { panic!("{answer:#}") };
        assert_eq!((&stall["cause"], &stall["receiver"]), (&json!("loss"), &Value::Null));
        assert!((seconds_of(&stall["start"]) - start).abs() < 0.02, "{stall}");
        assert!((number(&stall["seconds"]) - seconds).abs() < 0.02, "{stall}");
    }
    assert_eq!(daemon.json(&route("unseen.0.0", 61.5))["answer"], "could_not_see");
}

#[system_test]
fn a_source_that_restarts_and_then_exits_has_one_stall_each_time() {
    let simulated = Simulated::new(
        r#"
        duration = "90s"
        [[sources]]
        rate = 100
        send_for = "10s"
        linger = "2s"
        restart = { after = "8s", times = 1 }
        [[sources]]
        name = "other"
        first_host = "10.1.2.10"
        rate = 100
        "#,
    );
    let daemon = simulated.daemon();
    for at in [11.0, 15.0, 31.0, 80.0] {
        let answer = daemon.json(&route("prices.0.0", at));
        let causes = Vec::from_iter(list(&answer["stalls"]).iter().map(|it| &it["cause"]));
        assert_eq!(causes, ["source_gone"], "{at}: {answer:#}");
    }
    assert_eq!(daemon.json(&route("prices.0.0", 25.0))["answer"], "nothing_wrong");
}
