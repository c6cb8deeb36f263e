//! A full disk, a deleted database, damaged records, and a stop with work left to do.

use super::*;

fn is_up(daemon: &Daemon) -> bool {
    metric(&daemon.metrics(), "lbt_sensor_history_up", &[]) == 1.0
}

/// A daemon that has read `EARLY_EXIT`. The disk filled before the first frame.
fn on_a_filled_disk(simulated: &Simulated, disk: &Disk) -> Daemon {
    let mut piped = reopen(simulated, &disk.state, "");
    disk.fill();
    piped.send_until(2);
    wait_until("the failure", || !is_up(&piped.daemon));
    piped.finish()
}

#[system_test(Root)]
fn a_full_disk_costs_history_and_not_the_sensing() {
    let simulated = Simulated::new(EARLY_EXIT);
    with_disk(4 << 10, |disk| {
        let daemon = on_a_filled_disk(&simulated, disk);
        assert!(daemon.firing("LbtHistoryFailing")[0].to_string().contains("full"));
        assert_eq!(daemon.firing("LbtSourceExited").len(), 1);
        assert!(all(&daemon, "events").is_empty(), "nothing is committed");

        disk.free();
        eventually("what had waited", || {
            daemon.list("/api/v1/events?kind=source_exit", "events").pop()
        });
        assert!(is_up(&daemon));
        assert_eq!(daemon.list("/api/v1/events?kind=session_start", "events").len(), 1);
    });
}

#[system_test(Root)]
fn a_stop_writes_what_waited_behind_a_failed_write() {
    let simulated = Simulated::new(EARLY_EXIT);
    with_disk(4 << 10, |disk| {
        let mut daemon = on_a_filled_disk(&simulated, disk);
        disk.free();
        assert_eq!(daemon.end_with(Signal::SIGTERM), Some(0));
        let next = reopen(&simulated, &disk.state, "");
        for kind in ["session_start", "source_exit"] {
            assert_eq!(next.daemon.list(&format!("/api/v1/events?kind={kind}"), "events").len(), 1);
        }
    });
}

#[system_test(Root)]
fn a_full_disk_at_the_start_keeps_the_firing_alerts() {
    let simulated = Simulated::new(EARLY_EXIT);
    let calm =
        Simulated::new("duration = '1s'\nsources = [{ rate = 10, first_host = '10.1.9.10' }]");
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        with_disk(4 << 10, |disk| {
            let mut first =
                Daemon::start(&mut with_state_dir(&simulated.capture, &disk.state)).ready();
            let exit = first.firing("LbtSourceExited");
            first.end_with(signal);
            disk.fill();
            // The second of these starts finds the files that a failed start leaves.
            for _ in 0..2 {
                let next = Daemon::start(&mut with_state_dir(&calm.capture, &disk.state)).ready();
                assert_eq!((next.firing("LbtSourceExited"), exit.len()), (exit.clone(), 1));
            }
        });
    }
}

#[system_test(Root)]
fn a_full_disk_at_the_start_heals_by_pruning() {
    let (busy, simulated) = (Simulated::new(CHURN), Simulated::new(EARLY_EXIT));
    with_disk(32 << 10, |disk| {
        let mut first = Daemon::start(&mut with_state_dir(&busy.capture, &disk.state)).ready();
        let alerts = all(&first, "history/alerts").len();
        first.end_with(Signal::SIGTERM);
        let size = || disk.state.join(DATABASE).metadata().unwrap().len();
        let before = size();
        disk.fill();

        let second = Daemon::start(&mut with_state_dir(&simulated.capture, &disk.state)).ready();
        assert!(is_up(&second) && second.log().contains("KiB of the history were deleted"));
        let source = text(&simulated.truth()["sessions"][0]["source"]).to_owned();
        assert!(!second.list(&format!("/api/v1/events?source={source}"), "events").is_empty());
        assert!(alerts > 0 && all(&second, "history/alerts").len() >= alerts);
        assert!((before * 2 / 5..before).contains(&size()), "{} of {before}", size());
    });
}

#[system_test(Root)]
fn a_history_that_fills_its_own_disk_goes_on() {
    let simulated = Simulated::new(&CHURN.replace("30s", "60s"));
    with_disk(3 << 10, |disk| {
        let mut piped = reopen(&simulated, &disk.state, "");
        (2..60).for_each(|seconds| piped.send_until(seconds));
        let daemon = piped.finish();
        assert!(daemon.log().contains("KiB of the history were deleted"));
        wait_until("the last records", || {
            let newest = daemon.list("/api/v1/events?limit=1", "events");
            is_up(&daemon) && newest.iter().any(|it| text(&it["time"]) >= "2026-01-05T14:30:59")
        });
    });
}

#[system_test(Root)]
fn a_disk_too_small_for_the_whole_reserve_keeps_every_alert() {
    let simulated = Simulated::new(CHURN);
    let alerts = all(&Daemon::reading(&simulated.capture), "history/alerts").len();
    for kibibytes in [900, 1200, 1500] {
        with_disk(kibibytes, |disk| {
            let daemon =
                Daemon::start(&mut with_state_dir(&simulated.capture, &disk.state)).ready();
            wait_until("the alerts", || {
                is_up(&daemon) && all(&daemon, "history/alerts").len() == alerts
            });
            assert!(alerts > 0 && daemon.log().contains("KiB of the history were deleted"));
        });
    }
}

#[system_test]
fn a_deleted_database_is_made_again_with_the_firing_alerts() {
    let simulated = Simulated::new(EARLY_EXIT);
    for deleted in [DATABASE, "history.sqlite-wal", ""] {
        let state = simulated.path(&format!("without {deleted}"));
        let mut first = Daemon::start(&mut with_state_dir(&simulated.capture, &state)).ready();
        let exit = first.firing("LbtSourceExited").remove(0);
        match deleted {
            "" => std::fs::rename(&state, simulated.path("moved")).unwrap(),
            name => std::fs::remove_file(state.join(name)).unwrap(),
        }
        wait_until("the warning", || first.log().contains("was deleted or replaced"));
        let route = "/api/v1/history/alerts?kind=LbtSourceExited";
        wait_until("the alert", || first.request(route).1.contains(text(&exit["startsAt"])));
        first.end_with(Signal::SIGKILL);

        let next = reopen(&simulated, &state, "");
        let stored = next.daemon.list(route, "alerts").remove(0);
        assert_eq!((text(&stored["status"]), &stored["labels"]), ("firing", &exit["labels"]));
        let stored = next.daemon.json(&format!("/api/v1/history/alerts/{}", stored["id"]));
        assert_eq!(stored["evidence"]["sessions"][0]["source"], exit["annotations"]["session"]);
    }
}

#[system_test]
fn a_damaged_record_spoils_no_other() {
    let simulated = Simulated::new(EARLY_EXIT);
    let path = simulated.file(DATABASE, FORMAT_1);
    let damage = "UPDATE events SET document = '{\"cut' WHERE id = 2;
        UPDATE events SET document = '7' WHERE id = 3;
        UPDATE events SET document = CAST(x'ff' AS TEXT) WHERE id = 4;
        UPDATE alerts SET document = CAST(x'7bff' AS TEXT), topics = '[\"prices.0.0\"' WHERE id = 4;
        UPDATE evidence SET document = '' WHERE alert = 2;
        UPDATE topic_names SET topic_index = -1";
    rusqlite::Connection::open(&path).unwrap().execute_batch(damage).unwrap();
    let piped = reopen(&simulated, path.parent().unwrap(), "history.retention = '200y'");
    let daemon = &piped.daemon;
    for (route, name, kept, unreadable) in [
        ("events", "events", 8, 3),
        ("history/alerts", "alerts", 3, 1),
        ("history/alerts?topic=prices.0.0", "alerts", 3, 0),
    ] {
        let page = daemon.json(&format!("/api/v1/{route}"));
        assert_eq!(json!([list(&page[name]).len(), page["unreadable"]]), json!([kept, unreadable]));
    }
    let exit = daemon.json("/api/v1/history/alerts/2");
    assert_eq!(exit["evidence"], Value::Null);
    daemon.text("/history");
    daemon.text(&format!("/alerts/{}", text(&exit["fingerprint"])));
    assert!(daemon.request("/api/v1/history/alerts/4").1.contains("alert 4 is damaged"));
    let daemon = piped.finish();
    assert!(is_up(&daemon));
    assert_eq!(daemon.firing("LbtSourceExited")[0]["startsAt"], exit["startsAt"]);
}

#[system_test(Root, IP)]
fn a_stop_reads_what_is_in_the_rings() {
    let simulated = Simulated::new(EARLY_EXIT);
    let state = simulated.path("state");
    with_mirror(|switch| {
        // With this delay, the last packets are too new for the poll that is under way.
        let mut command = simulated.run("capture.merge_delay = '100ms'");
        let mut daemon =
            Daemon::start(command.args(["-i", MIRROR, "--state-dir"]).arg(&state)).ready();
        stopped(&daemon, || {
            daemon.signal(Signal::SIGTERM);
            std::thread::sleep(Duration::from_millis(300));
            (0..10).for_each(|sqn| switch.send(&frames::original(sqn, &message(0, 0, 30))));
        });
        assert_eq!(daemon.exit_status(), Some(0));
    });
    let next = reopen(&simulated, &state, "");
    assert_eq!(next.daemon.list("/api/v1/events?kind=session_start", "events").len(), 1);
}
