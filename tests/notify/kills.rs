//! A hundred kills and stops, while the webhook goes down and the disk fills.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::restarts::{CALM, command, later, wait_for_empty_queues};
use crate::support::webhook::Hook;
use crate::support::*;

const ROUNDS: u32 = 100;
const ROUND_LENGTH: Duration = Duration::from_secs(10);

/// Two sources exit and leave losses, at different times. The third keeps the clock going.
const EXITS: &str = r#"
    duration = "9s"
    sources = [
        { name = "early", rate = 40, send_for = "1s", linger = "0s" },
        { name = "late", rate = 40, send_for = "3s", linger = "0s", first_host = "10.1.2.10" },
        { name = "stays", rate = 5, first_host = "10.1.3.10" },
    ]
    receivers = [{ sources = ["early", "late"], tail_loss = 3, loss = [{ rate = 0.3 }] }]
"#;

/// A firing's fingerprint and start.
fn id(alert: &Value) -> (&str, &str) {
    (text(&alert["fingerprint"]), text(&alert["startsAt"]))
}

/// The name and the start of each alert that a log shows as fired.
fn logged(log: &str) -> Vec<(String, String)> {
    let lines = log.lines().filter(|line| line.contains("kind=alert_firing"));
    let word = |line: &str, start: &str| {
        line.split(' ').find(|word| word.starts_with(start)).unwrap().replace("at=", "")
    };
    lines.map(|line| (word(line, "Lbt"), word(line, "at="))).collect()
}

#[system_test(Root, Host)]
fn every_alert_arrives_is_stored_and_resolves() {
    let (simulated, calm, hook) = (Simulated::new(EXITS), Simulated::new(CALM), Hook::start());
    let frames = simulated.frames();
    with_disk(12 << 10, |disk| {
        let mut random = fastrand::Rng::with_seed(14);
        let (mut is_down, mut is_full) = (false, false);
        let (mut fired, mut rounds_without_history) = (BTreeSet::new(), 0);
        for round in 0..ROUNDS {
            is_down ^= random.u8(..4) == 0;
            hook.answer(if is_down { 503 } else { 200 });
            // The first run needs room, to create its files.
            is_full ^= random.u8(..5) == 0 && round > 0;
            let fills_while_running = random.bool();
            match is_full {
                true if fills_while_running => {}
                true => disk.fill(),
                false => disk.free(),
            }
            let end = frames[0].time + Duration::from_millis(random.u64(1_000..9_000));
            let part = &frames[..frames.partition_point(|frame| frame.time < end)];
            let part = later(part, ROUND_LENGTH * round);
            let mut daemon = Daemon::start(&mut command(&simulated, &part, &disk.state, &hook, ""));
            if is_full {
                disk.fill();
            }
            let (signal, reads_all) =
                (*random.choice(&[Signal::SIGKILL, Signal::SIGTERM]).unwrap(), random.bool());
            if reads_all {
                daemon = daemon.ready();
            }
            std::thread::sleep(Duration::from_millis(random.u64(..20)));
            assert_eq!(daemon.end_with(signal), (signal == Signal::SIGTERM).then_some(0));

            // A kill may come between an alert's log line and its first write. Nobody has been
            // told of that alert, which the comparison of the history and the webhook shows.
            let log = daemon.log();
            if reads_all || signal == Signal::SIGTERM {
                fired.extend(logged(&log));
            }
            rounds_without_history += u32::from(log.contains("no history is kept"));
        }

        disk.free();
        hook.answer(200);
        let calm = later(&calm.frames(), ROUND_LENGTH * ROUNDS);
        let daemon = Daemon::start(&mut command(&simulated, &calm, &disk.state, &hook, "")).ready();
        wait_for_empty_queues(&daemon);
        let stored = daemon.list("/api/v1/history/alerts?limit=10000", "alerts");
        let requests = hook.requests();
        let refused = requests.iter().filter(|request| request.status != 200).count();
        println!(
            "{} alerts, {} logged, {} messages, {refused} refused, {rounds_without_history} runs without history",
            stored.len(),
            fired.len(),
            requests.len()
        );
        assert!(fired.len() >= 100 && refused >= 10 && rounds_without_history >= 5);

        let name = |alert: &Value| text(&alert["labels"]["alertname"]).to_owned();
        let names = BTreeSet::from_iter(stored.iter().map(|it| (name(it), id(it).1.to_owned())));
        assert_eq!(fired.difference(&names).next(), None, "it fired, and is not in the history");
        assert_eq!(stored.iter().find(|alert| alert["status"] != "resolved"), None);
        let stored = BTreeSet::from_iter(stored.iter().map(id));
        let tried = BTreeSet::from_iter(requests.iter().map(|it| id(&it.body["alerts"][0])));
        assert_eq!(stored.symmetric_difference(&tried).next(), None, "only one of the two has it");

        // Each firing's last status. A kill may repeat a message, so a status may come twice.
        let mut heard = BTreeMap::<(&str, &str), &str>::new();
        for request in requests.iter().filter(|request| request.status == 200) {
            let (firing, status) = (id(&request.body["alerts"][0]), text(&request.body["status"]));
            if !heard.contains_key(&firing) {
                assert_eq!(status, "firing", "the first message of {firing:?}");
                let mut same_labels = heard.iter().filter(|(other, _)| other.0 == firing.0);
                assert!(same_labels.all(|(other, last)| other.1 < firing.1 && *last == "resolved"));
            }
            heard.insert(firing, status);
        }
        assert_eq!(stored.iter().find(|firing| heard.get(firing) != Some(&"resolved")), None);
    });
}
