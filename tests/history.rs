//! The history under `--state-dir`.

mod faults;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::reference::{EXITED_SOURCE, RECEIVER};
use crate::support::*;

const DATABASE: &str = "history.sqlite";
/// A database in format 1, from the scenario beside it. Do not regenerate it: it shows that the
/// files of older releases still open.
const FORMAT_1: &[u8] = include_bytes!("fixtures/history-format-1.sqlite");

/// Sources that restart five times a second, for a steady flow of records.
const CHURN: &str = r#"
    duration = "30s"
    sources = [{ count = 4, rate = 100, topics = 3, send_for = "150ms", linger = "0s", restart = { after = "50ms" } }]
    receivers = [{ loss = [{ rate = 0.1 }] }]
"#;

fn with_state_dir(capture: impl AsRef<Path>, state_dir: &Path) -> Command {
    let mut command = reading(capture);
    command.arg("--state-dir").arg(state_dir);
    command
}

/// A daemon on `state_dir` that has not been sent any frames yet.
fn reopen(simulated: &Simulated, state_dir: &Path, config: &str) -> Piped {
    Piped::start_with(with_state_dir("-", state_dir), simulated, config)
}

/// Every record of a route, the oldest first.
fn all(daemon: &Daemon, route: &str) -> Vec<Value> {
    let (mut records, mut cursor) = (Vec::new(), Some(0));
    while let Some(after) = cursor {
        let page = daemon.json(&format!("/api/v1/{route}?order=oldest&limit=10000&cursor={after}"));
        records.extend(page[route.trim_start_matches("history/")].as_array().unwrap().clone());
        cursor = page["next_cursor"].as_u64();
    }
    records
}

#[system_test(Reference)]
fn an_alert_keeps_its_evidence() {
    let simulated = Simulated::new(EARLY_EXIT);
    let state = simulated.path("a folder?mode=ro#%41");
    let mut first = Daemon::start(&mut with_state_dir(reference_capture(), &state)).ready();
    assert_eq!(first.end_with(Signal::SIGTERM), Some(0));
    let files = std::fs::read_dir(&state).unwrap().map(|file| file.unwrap().file_name());
    let files = Vec::from_iter(files.filter(|name| name != "history.reserve"));
    assert_eq!(files, [DATABASE], "a clean stop leaves the whole history in one file");

    let later = reopen(&simulated, &state, "");
    let exits = |query| {
        later.daemon.list(&format!("/api/v1/history/alerts?kind=LbtSourceExited&{query}"), "alerts")
    };
    for (query, found) in [
        ("source=a7f10561", true),
        ("source=f9d74f3e", false),
        ("receiver=10.29.4.101", true),
        ("receiver=10.29.4.102", false),
        ("topic=29west.example.multi.0", true),
        ("topic=absent", false),
        ("since=2030-01-01T00:00:00Z", true),
        ("until=2022-05-23T20:11:00Z", false),
    ] {
        assert_eq!(!exits(query).is_empty(), found, "{query}");
    }
    let alert = later.daemon.json(&format!("/api/v1/history/alerts/{}", exits("")[0]["id"]));
    assert_eq!(alert["labels"]["severity"], "critical");
    let (evidence, session) = (&alert["evidence"], &alert["evidence"]["sessions"][0]);
    assert_eq!(evidence["capture"]["frames"], 12_058, "it was taken again at the end");
    assert_eq!(evidence["capture"]["dropped"]["ring"], 0);
    assert!(evidence["findings"].to_string().contains("source_exit_before_recovery"));
    let receiver = &session["receivers"][0];
    assert_eq!(
        json!([session["source"], receiver["address"], receiver["lost"], receiver["unrecovered"]]),
        json!([EXITED_SOURCE, RECEIVER, 514, 6])
    );
    assert_eq!(session["worst_losses"][0]["reason"], "source_exit");
    let samples = list(&session["timeline"]["samples"]);
    assert_eq!(samples.iter().map(|it| it["naks"].as_u64().unwrap()).sum::<u64>(), 722);
}

#[system_test]
fn a_restart_keeps_topic_names_and_firing_alerts() {
    let simulated = Simulated::new(
        r#"
        duration = "14s"
        sources = [
            { name = "stays", rate = 50 },
            { name = "goes", rate = 200, send_for = "2s", linger = "0s", first_host = "10.1.2.10" },
        ]
        receivers = [{ sources = ["goes"], loss = [{ rate = 0.3 }] }]
        "#,
    );
    let mut frames = simulated.frames();
    let cut = frames.partition_point(|it| it.time < frames[0].time + Duration::from_secs(6));
    let mut rest = frames.split_off(cut);
    // Remove the topic's advertisements, so that its name can come only from the history.
    rest.retain(|frame| !frame.bytes.windows(5).any(|text| text == b"stays"));
    let (before, after) = (
        simulated.file("a.pcap", pcap::encode(&frames)),
        simulated.file("b.pcap", pcap::encode(&rest)),
    );
    let topic = |daemon: &Daemon| {
        daemon.json("/api/v1/sessions?source=10.1.1.10")["sessions"][0]["topics"][0]["name"].clone()
    };
    assert_eq!(topic(&Daemon::reading(&after)), Value::Null);

    let state = simulated.path("state");
    let first = Daemon::start(&mut with_state_dir(&before, &state)).ready();
    let (name, exit) = (topic(&first), first.firing("LbtSourceExited"));
    assert!(name.as_str().unwrap().starts_with("stays") && exit.len() == 1);
    drop(first);

    let second = Daemon::start(&mut with_state_dir(&after, &state)).ready();
    let carried = second.firing("LbtSourceExited");
    assert_eq!((topic(&second), carried.len()), (name, 1));
    assert!(["labels", "startsAt"].iter().all(|field| carried[0][field] == exit[0][field]));
    drop(second);

    let short_hold = simulated.file("hold.toml", "alerts.hold = '2s'");
    let third =
        Daemon::start(with_state_dir(&after, &state).arg("--config").arg(short_hold)).ready();
    assert!(third.firing("LbtSourceExited").is_empty());
    let stored = all(&third, "history/alerts");
    let same: Vec<_> = stored.iter().filter(|it| it["labels"] == exit[0]["labels"]).collect();
    assert!(same.len() == 1 && same[0]["status"] == "resolved", "{same:?}");
}

#[system_test]
fn what_was_shown_survives_kill_9() {
    let simulated = Simulated::new(CHURN);
    let state = simulated.path("state");
    let mut shown: [Vec<Value>; 2] = Default::default();
    for round in 0..6 {
        let mut daemon = Daemon::start(&mut with_state_dir(&simulated.capture, &state));
        let mut now = shown.clone();
        // Kill the daemon as soon as it lists a new event, while it is still writing the history.
        wait_until("new history", || {
            now = ["events", "history/alerts"].map(|route| all(&daemon, route));
            now[0].len() > shown[0].len()
        });
        daemon.end_with(Signal::SIGKILL);
        assert!(now[0].starts_with(&shown[0]), "events, in round {round}");
        let ids = |alerts: &[Value]| alerts.iter().map(|it| it["id"].clone()).collect::<Vec<_>>();
        assert!(ids(&now[1]).starts_with(&ids(&shown[1])), "alerts, in round {round}");
        shown = now;
    }
}

#[system_test]
fn old_records_go_and_firing_alerts_stay() {
    let simulated = Simulated::new(&CHURN.replace("30s", "8s"));
    let daemon = reopen(&simulated, &simulated.path("state"), "").finish();
    let ended = all(&daemon, "history/sessions");
    assert!(!ended.is_empty() && !all(&daemon, "events").is_empty());
    let truth = simulated.truth();
    for session in ended {
        let same = list(&truth["sessions"]).iter().find(|it| it["source"] == session["source"]);
        assert_eq!(session["data"]["originals"], same.unwrap()["data"]["originals"]);
    }

    simulated.file("config.toml", "history.retention = '1s'");
    daemon.reload();
    let firing = daemon.list("/api/v1/alerts?status=firing", "alerts").len();
    assert!(firing > 0);
    wait_until("the records to age", || {
        let left =
            ["events", "history/sessions", "history/alerts"].map(|it| all(&daemon, it).len());
        left == [0, 0, firing]
    });
}

#[system_test]
fn the_size_is_bounded() {
    const MAX_BYTES: u64 = 512 << 10;
    let simulated = Simulated::new(CHURN);
    let state = simulated.path("state");
    let mut daemon =
        reopen(&simulated, &state, &format!("history.max_bytes = {MAX_BYTES}")).finish();
    let events = all(&daemon, "events");
    let ids: Vec<_> = events.iter().map(|event| event["id"].as_u64().unwrap()).collect();
    assert!(ids[0] > 1 && ids.is_sorted_by(|a, b| a + 1 == *b), "the oldest went, and only they");
    daemon.end_with(Signal::SIGTERM);
    let bytes = state.join(DATABASE).metadata().unwrap().len();
    assert!((MAX_BYTES / 2..=MAX_BYTES).contains(&bytes), "{bytes}");
}

#[system_test]
fn an_unfit_database_is_left_untouched() {
    const USER_VERSION: usize = 60;
    const APPLICATION_ID: usize = 68;
    let simulated = Simulated::new(EARLY_EXIT);
    let altered = |at: usize, bytes: &[u8]| {
        let mut database = FORMAT_1.to_vec();
        database[at..][..bytes.len()].copy_from_slice(bytes);
        database
    };
    let cases = [
        (altered(USER_VERSION, &[0, 0, 0, 99]), "has format 99"),
        (altered(APPLICATION_ID, b"else"), "is not a history"),
        (altered(8192, &[0xff; 4096]), "is damaged"),
        (FORMAT_1[..FORMAT_1.len() / 2].to_vec(), "is damaged"),
        (b"These are notes, and no database.\n".to_vec(), "is damaged"),
    ];
    for (number, (database, cause)) in cases.into_iter().enumerate() {
        let state = simulated.path(&number.to_string());
        std::fs::create_dir(&state).unwrap();
        std::fs::write(state.join(DATABASE), &database).unwrap();
        let mut daemon = Daemon::start(&mut with_state_dir(&simulated.capture, &state)).ready();
        let (status, body) = daemon.request("/api/v1/events");
        assert!(status == 503 && body.contains(cause), "{cause}: {body}");
        assert_eq!(
            daemon.log().lines().filter(|it| it.contains("ERROR") && it.contains(cause)).count(),
            1
        );
        assert_eq!(
            ["LbtHistoryFailing", "LbtSourceExited"].map(|it| daemon.firing(it).len()),
            [1, 1]
        );
        assert_eq!(daemon.end_with(Signal::SIGTERM), Some(0));
        assert!(std::fs::read(state.join(DATABASE)).unwrap() == database, "{cause}");
        assert_eq!(std::fs::read_dir(&state).unwrap().count(), 1, "{cause}");
    }
}

#[system_test]
fn a_folder_that_cannot_serve_is_refused() {
    let simulated = Simulated::new(EARLY_EXIT);
    let taken = simulated.path("state");
    let _holder = reopen(&simulated, &taken, "");
    for (folder, cause) in [(&taken, "another lbt-sensor"), (&simulated.capture, "--state-dir")] {
        let line =
            refusal(with_state_dir(&simulated.capture, folder).args(["--listen", "127.0.0.1:0"]));
        assert!(line.contains(cause), "{line}");
    }
}

#[system_test]
fn format_1_opens() {
    let simulated = Simulated::new(EARLY_EXIT);
    let state = simulated.file(DATABASE, FORMAT_1).parent().unwrap().to_owned();
    let piped = reopen(&simulated, &state, "history.retention = '200y'");
    let daemon = &piped.daemon;
    let sessions = daemon.list("/api/v1/history/sessions?topic=prices.0.0", "sessions");
    assert_eq!(
        json!([sessions[0]["state"], sessions[0]["data"]["originals"]]),
        json!(["exited", 400])
    );
    assert_eq!(
        daemon.list("/api/v1/events?kind=source_exit", "events")[0]["source"],
        sessions[0]["source"]
    );
    let stored = daemon.list("/api/v1/history/alerts?kind=LbtSourceExited", "alerts").remove(0);
    let alert = daemon.json(&format!("/api/v1/history/alerts/{}", stored["id"]));
    assert_eq!(alert["evidence"]["sessions"][0]["source"], sessions[0]["source"]);

    let before = all(daemon, "events");
    let daemon = piped.finish();
    let after = all(&daemon, "events");
    assert!(after.len() > before.len() && after.starts_with(&before));
    assert_eq!(daemon.firing("LbtSourceExited")[0]["startsAt"], stored["startsAt"]);
}

#[system_test]
fn every_record_of_a_released_history_is_served_unchanged() {
    const FIRST_RELEASE: &[u8] = include_bytes!("fixtures/history-first-release.sqlite");
    // The number of events, sessions and alerts in each file.
    for (file, counts) in [(FIRST_RELEASE, [7, 1, 2]), (FORMAT_1, [11, 1, 4])] {
        let simulated = Simulated::new(EARLY_EXIT);
        let original = rusqlite::Connection::open(simulated.file("original.sqlite", file)).unwrap();
        let rows = |select: &str| -> Vec<(i64, Value)> {
            let mut statement = original.prepare(select).unwrap();
            let rows = statement.query_map([], |row| <(i64, String)>::try_from(row)).unwrap();
            rows.map(Result::unwrap).map(|(id, it)| (id, it.parse().unwrap())).collect()
        };
        let state = simulated.file(DATABASE, file).parent().unwrap().to_owned();
        let piped = reopen(&simulated, &state, "history.retention = '200y'");
        let daemon = &piped.daemon;
        for (route, count) in ["events", "history/sessions", "history/alerts"].iter().zip(counts) {
            let table = route.trim_start_matches("history/");
            let mut expected = rows(&format!("SELECT id, document FROM {table} ORDER BY id"));
            for (id, document) in &mut expected {
                document["id"] = json!(id);
                if table == "alerts" {
                    let [name, start] = ["fingerprint", "startsAt"].map(|it| text(&document[it]));
                    document["url"] = format!("/alerts/{name}?start={start}").into();
                }
            }
            assert_eq!(expected.len(), count);
            assert_eq!(all(daemon, route), Vec::from_iter(expected.into_iter().map(|it| it.1)));
        }
        let evidence = rows("SELECT alert, document FROM evidence");
        assert_eq!(evidence.len(), counts[2]);
        for (id, document) in evidence {
            assert_eq!(daemon.json(&format!("/api/v1/history/alerts/{id}"))["evidence"], document);
        }
    }
}

/// Do not make the fixture again: it shows that the files of older releases still open.
#[system_test]
fn a_history_of_format_4_opens() {
    let simulated = Simulated::new(include_str!("fixtures/history-format-4.toml"));
    let path = simulated.file(DATABASE, include_bytes!("fixtures/history-format-4.sqlite"));
    let piped = reopen(&simulated, path.parent().unwrap(), "history.retention = '200y'");
    let exit = piped.daemon.list("/api/v1/history/alerts?kind=LbtSourceExited", "alerts").remove(0);
    let stored = piped.daemon.json(&format!("/api/v1/history/alerts/{}", exit["id"]));
    let (session, truth) = (&stored["evidence"]["sessions"][0], &simulated.truth()["sessions"][0]);
    assert_eq!(session["source"], truth["source"]);
    assert_eq!(session["data"]["originals"], 400);
    let why = piped.daemon.json("/api/v1/stalls?topic=pirces.0.0&at=2026-01-05T14:30:05Z");
    assert_eq!(why["deafness"][0]["code"], "unresolved_topic");
}
