//! The targets' queues under `--state-dir`.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::webhook::Hook;
use crate::support::*;

const QUEUES: &str = "notifications.sqlite";
/// Queues in format 1, as the file beside it describes. Do not regenerate it.
const FORMAT_1: &[u8] = include_bytes!("../fixtures/notifications-format-1.sqlite");

/// Traffic that raises no alert, and lasts longer than the tests' `alerts.hold`.
pub const CALM: &str = "duration = '4s'\nsources = [{ rate = 10, first_host = '10.1.9.10' }]";

/// A daemon with a hold of two seconds, and the target `pager`. `keys` are more keys for the target.
pub fn command(
    folder: &Folder,
    frames: &[Frame],
    state: &Path,
    hook: &Hook,
    keys: &str,
) -> Command {
    let target = format!("name = 'pager'\nurl = '{}/hush'\n{keys}", hook.url);
    let mut command =
        folder.reading(frames, &format!("alerts.hold = '2s'\n[[notify.webhooks]]\n{target}"));
    command.arg("--state-dir").arg(state);
    command
}

pub fn later(frames: &[Frame], by: Duration) -> Vec<Frame> {
    frames.iter().map(|frame| Frame { time: frame.time + by, ..frame.clone() }).collect()
}

pub fn wait_for_empty_queues(daemon: &Daemon) {
    let queued = || metric(&daemon.metrics(), "lbt_sensor_notifications_queued", &[]);
    wait_until("empty queues", || queued() == 0.0);
}

/// The status of each accepted message about a critical exit.
fn exits(hook: &Hook) -> Vec<String> {
    let mut messages = hook.messages("LbtSourceExited");
    messages.retain(|it| it.body["commonLabels"]["severity"] == "critical");
    messages.iter().map(|it| text(&it.body["status"]).to_owned()).collect()
}

/// Runs a daemon on calm traffic a minute later, until it has sent everything.
fn finish(state: &Path, hook: &Hook, keys: &str) -> Daemon {
    let calm = Simulated::new(CALM);
    let frames = later(&calm.frames(), Duration::from_secs(60));
    let daemon = Daemon::start(&mut command(&calm, &frames, state, hook, keys)).ready();
    wait_for_empty_queues(&daemon);
    daemon
}

#[system_test]
fn an_alert_that_came_and_went_while_the_target_was_down_survives() {
    let simulated = Simulated::new(EARLY_EXIT);
    let calm = later(&Simulated::new(CALM).frames(), Duration::from_secs(30));
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let (state, hook) = (simulated.path(signal.as_str()), Hook::start());
        hook.answer(503);
        for frames in [&simulated.frames(), &calm] {
            let mut daemon =
                Daemon::start(&mut command(&simulated, frames, &state, &hook, "")).ready();
            assert_eq!(daemon.firing("LbtSourceExited").is_empty(), std::ptr::eq(frames, &calm));
            daemon.end_with(signal);
        }
        let queues = std::fs::read(state.join(QUEUES)).unwrap();
        assert!(!queues.windows(4).any(|text| text == b"hush"), "the URL is a secret");

        // The target has moved, and keeps its queue by its name.
        let hook = Hook::start();
        finish(&state, &hook, "").end_with(Signal::SIGTERM);
        assert_eq!(exits(&hook), ["firing", "resolved"]);
        finish(&state, &hook, "");
        assert_eq!(exits(&hook).len(), 2, "nothing is sent twice");
    }
}

#[system_test]
fn an_alert_waits_for_the_history_but_not_for_long() {
    let (simulated, hook) = (Simulated::new(EARLY_EXIT), Hook::start());
    let (state, mut command) = (simulated.path("state"), reading("-"));
    command.arg("--state-dir").arg(&state).args(["--webhook", &hook.url]);
    let piped = Piped::start_with(command, &simulated, "");
    // The history's thread now hangs in its next write.
    let database = rusqlite::Connection::open(state.join("history.sqlite")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    let start = Instant::now();
    std::thread::scope(|scope| {
        let daemon = scope.spawn(|| piped.finish());
        wait_until("the first message", || !hook.requests().is_empty());
        assert!(start.elapsed() >= Duration::from_secs(2));
        wait_until("the exit", || exits(&hook) == ["firing"]);
        daemon.join().unwrap().end_with(Signal::SIGKILL);
    });
    drop(database);

    // The history never had the alert, so only the queues can bring it back.
    let daemon = finish(&state, &hook, "");
    assert_eq!(exits(&hook).last().unwrap(), "resolved");
    let stored = daemon.list("/api/v1/history/alerts?kind=LbtSourceExited", "alerts");
    assert_eq!(Vec::from_iter(stored.iter().map(|it| &it["status"])), ["resolved"]);
}

#[system_test]
fn deleted_queues_are_saved_again() {
    let (simulated, hook) = (Simulated::new(EARLY_EXIT), Hook::start());
    let state = simulated.path("state");
    hook.answer(503);
    let mut first =
        Daemon::start(&mut command(&simulated, &simulated.frames(), &state, &hook, "")).ready();
    std::fs::remove_file(state.join(QUEUES)).unwrap();
    wait_until("the warning", || first.log().contains("notifications.sqlite was deleted"));
    first.end_with(Signal::SIGTERM);

    std::fs::remove_file(state.join("history.sqlite")).unwrap();
    hook.answer(200);
    finish(&state, &hook, "");
    assert_eq!(exits(&hook), ["firing", "resolved"]);
}

#[system_test]
fn queues_in_format_1_open() {
    let (folder, hook) = (Folder::new(), Hook::start());
    let state = folder.file(QUEUES, FORMAT_1).parent().unwrap().to_owned();
    let daemon = finish(&state, &hook, "");
    let messages = hook.messages("LbtSourceExited");
    let minute = |alert: &Value| text(&alert["startsAt"])[11..19].to_owned();
    let heard = messages.iter().map(|it| (minute(&it.body["alerts"][0]), text(&it.body["status"])));
    let expected = [
        ("14:30:02", "resolved"),
        ("14:30:22", "firing"),
        ("14:30:22", "resolved"),
        ("14:30:42", "firing"),
        ("14:30:42", "resolved"),
    ];
    assert_eq!(Vec::from_iter(heard), expected.map(|(start, status)| (start.to_owned(), status)));
    let stored = daemon.list("/api/v1/history/alerts?kind=LbtSourceExited", "alerts");
    assert_eq!(Vec::from_iter(stored.iter().map(minute)), ["14:30:42"]);
}

#[system_test]
fn a_restored_incident_is_one_message_with_per_incident() {
    // This history has four firing alerts. The exit is the earlier of the two critical ones.
    const HISTORY: &[u8] = include_bytes!("../fixtures/history-format-1.sqlite");
    let join = "UPDATE alerts SET document = json_set(document, '$.annotations.incident', 'one',
        '$.annotations.incident_role', iif(kind = 'LbtSourceExited', 'lead', 'follower'))";
    for (keys, messages) in [("", 8), ("per_incident = true", 2)] {
        let (folder, hook) = (Folder::new(), Hook::start());
        let history = folder.file("history.sqlite", HISTORY);
        rusqlite::Connection::open(&history).unwrap().execute_batch(join).unwrap();
        finish(history.parent().unwrap(), &hook, keys);
        assert_eq!(exits(&hook), ["firing", "resolved"]);
        let requests = hook.requests();
        let incidents = requests.iter().map(|it| text(&it.body["commonAnnotations"]["incident"]));
        assert_eq!(Vec::from_iter(incidents), vec!["one"; messages]);
    }
}

#[system_test]
fn unfit_queues_are_left_untouched_and_hold_nothing_back() {
    const USER_VERSION: usize = 63;
    let simulated = Simulated::new(EARLY_EXIT);
    let mut newer = FORMAT_1.to_vec();
    newer[USER_VERSION] = 2;
    for (queues, cause) in
        [(newer, "has format 2"), (b"These are notes.\n".repeat(9), "is damaged")]
    {
        let (folder, hook) = (Folder::new(), Hook::start());
        let state = folder.file(QUEUES, &queues).parent().unwrap().to_owned();
        let daemon =
            Daemon::start(&mut command(&folder, &simulated.frames(), &state, &hook, "")).ready();
        wait_until("the exit", || exits(&hook) == ["firing"]);
        assert!(daemon.firing("LbtHistoryFailing")[0].to_string().contains(cause));
        assert!(std::fs::read(state.join(QUEUES)).unwrap() == queues, "{cause}");
    }
}

#[system_test]
fn a_clock_that_stepped_back_resolves_no_alert() {
    const HOUR: Duration = Duration::from_hours(1);
    let (simulated, alertmanager) = (Simulated::new(EARLY_EXIT), Hook::start());
    let start = |frames: &[Frame]| {
        let mut command = simulated.reading(frames, "");
        command.args(["--state-dir", "state", "--alertmanager", &alertmanager.url]);
        Daemon::start(&mut command).ready()
    };
    let mut first = start(&later(&simulated.frames(), HOUR));
    let fired = first.firing("LbtSourceExited").remove(0);
    first.end_with(Signal::SIGTERM);

    // The packets' times are now an hour earlier, and this host is an hour behind Alertmanager.
    let (known, remote_now) = (alertmanager.requests().len(), jiff::Timestamp::now() + HOUR);
    alertmanager.set_clock(remote_now);
    let second = start(&Simulated::new(CALM).frames());
    wait_for_empty_queues(&second);
    let requests = alertmanager.requests().split_off(known);
    let mut alerts = requests.iter().flat_map(|request| list(&request.body));
    let sent = alerts.rfind(|alert| alert["labels"]["alertname"] == "LbtSourceExited").unwrap();
    assert!(text(&sent["endsAt"]).parse::<jiff::Timestamp>().unwrap() > remote_now, "{sent}");
    let stored = second.list("/api/v1/history/alerts?kind=LbtSourceExited", "alerts").remove(0);
    for alert in [&stored, &second.firing("LbtSourceExited")[0]] {
        assert_eq!((text(&alert["status"]), &alert["startsAt"]), ("firing", &fired["startsAt"]));
    }
}
