//! Any number of threads gives the same sessions, findings and alerts.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use sensor_core::report::SourceName;
use sensor_ebpf::SessionKey;
use serde_json::{Value, json};

use crate::support::reference::assert_counts_and_losses;
use crate::support::*;

const THREADS: [&str; 4] = ["1", "2", "5", "8"];
/// A sender that caught up more could send a NAK's repeat so soon that it counts as the mirror's copy.
const MAX_CATCH_UP: std::time::Duration = std::time::Duration::from_millis(50);
const PAIR: (&str, &str) = ("wide-mirror", "wide-switch");

/// The report and the CSV of `analyze`, and the report and the alerts of the daemon.
fn results(capture: &Path, threads: &str) -> [String; 4] {
    let (folder, flags) = (Folder::new(), ["--threads", threads]);
    let report = stdout(folder.sensor("analyze --json --csv losses.csv").args(flags).arg(capture));
    let daemon = Daemon::start(reading(capture).args(flags)).ready();
    let losses = std::fs::read_to_string(folder.path("losses.csv")).unwrap();
    [report, losses, daemon.text("/api/v1/report"), daemon.text("/api/v1/alerts")]
}

fn assert_same_with_any_threads(name: &str, capture: &Path) {
    let expected = results(capture, THREADS[0]);
    for threads in &THREADS[1..] {
        for (found, expected) in results(capture, threads).iter().zip(&expected) {
            let [found, expected] = [found, expected].map(|text| text.split([',', '\n']));
            let difference = found.clone().zip(expected.clone()).find(|(a, b)| a != b);
            assert_eq!(difference, None, "{name} with {threads} threads");
            assert_eq!(found.count(), expected.count(), "{name} with {threads} threads");
        }
    }
}

#[system_test(Reference)]
fn the_reference_capture_reads_the_same() {
    assert_same_with_any_threads("the reference capture", reference_capture().as_ref());
}

/// Every other named scenario, so that two tests share the work.
fn assert_scenarios_read_the_same(first: usize) {
    let listed = stdout(sensor().args(["simulate", "--list"]));
    let names = Vec::from_iter(listed.lines().filter_map(|line| line.split_whitespace().next()));
    assert!(names.len() > 30, "{listed}");
    for name in names.into_iter().skip(first).step_by(2) {
        let simulated = Simulated::from_flags(&format!("--no-loss-list --scenario {name}"));
        assert_same_with_any_threads(name, &simulated.capture);
    }
}

#[system_test]
fn half_of_the_named_scenarios_read_the_same() {
    assert_scenarios_read_the_same(0);
}

#[system_test]
fn the_other_named_scenarios_read_the_same() {
    assert_scenarios_read_the_same(1);
}

#[system_test]
fn a_bad_number_of_threads_is_refused() {
    let folder = Folder::new();
    for threads in ["1.5", "65", "many"] {
        let output = folder.sensor("analyze absent.pcap --threads").arg(threads).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("--threads"), "{threads}");
    }
    folder.file("many.toml", "engine.threads = 65");
    let message = refusal(&mut folder.sensor("analyze absent.pcap --config many.toml"));
    assert!(message.contains("engine.threads must be from 0 to 64"), "{message}");
    folder.file("pinned.toml", "capture.cpu = 1000");
    let message = refusal(&mut folder.sensor("run --read - --threads 3 --config pinned.toml"));
    assert!(message.contains("3 threads need CPUs 1000 to 1002"), "{message}");
}

#[system_test]
fn the_flag_overrides_the_config_and_the_log_says_how_many_threads_run() {
    let (folder, simulated) = (Folder::new(), Simulated::from_flags("--duration 1s"));
    folder.file("many.toml", "engine.threads = 20");
    let cpus = std::thread::available_parallelism().unwrap().get();
    for (flag, count) in [("3", 3), ("0", cpus.min(8))] {
        let mut command = reading(&simulated.capture);
        command.args(["--threads", flag, "--config"]).arg(folder.path("many.toml"));
        let daemon = Daemon::start(&mut command).ready();
        wait_until("the log", || daemon.log().contains(&format!("packet threads: {count}")));
    }
}

/// What does not depend on when exactly the frames came.
fn outcome(daemon: &Daemon) -> Value {
    let (report, alerts) = (daemon.report(), daemon.list("/api/v1/alerts", "alerts"));
    let session = |it: &Value| {
        let fields = [
            "source",
            "data",
            "naks",
            "ncfs",
            "topics",
            "lost",
            "recovered",
            "unrecovered_by_reason",
        ];
        json!(fields.map(|field| &it[field]))
    };
    let finding =
        |it: &Value| json!([it["code"], it["severity"], it["source"], it["receiver"]]).to_string();
    let alert = |it: &Value| json!([it["labels"]["alertname"], it["labels"]["source"]]).to_string();
    json!({
        "frames": [report["capture"]["frames"], report["capture"]["lbtrm_frames"]],
        "sessions": Vec::from_iter(list(&report["sessions"]).iter().map(session)),
        "findings": BTreeSet::from_iter(list(&report["findings"]).iter().map(finding)),
        "alerts": BTreeSet::from_iter(alerts.iter().map(alert)),
    })
}

/// Sends the reference capture with its multicast on one queue and its unicast on the other. Its two
/// sessions are on different shards.
pub fn assert_two_shards_and_two_queues_match_the_file(capture: &str) {
    with_mirror(|_| {
        let switch = add_pair_with_queues(PAIR.0, PAIR.1, &[nth_cpu(0), nth_cpu(1)]);
        let config = format!("engine.threads = 2\ncapture.umem_bytes = {}", 16 << 20);
        let (daemon, frames) =
            (watch_with(PAIR.0, capture, &config), pcap::read(reference_capture()));
        let mut start = std::time::Instant::now();
        for frame in &frames {
            let due = frame.time - frames[0].time;
            start += start.elapsed().saturating_sub(due + MAX_CATCH_UP);
            std::thread::sleep(due.saturating_sub(start.elapsed()));
            on_cpu(usize::from(frame.bytes[0] & 1), || switch.send(&frame.bytes));
        }
        report_of(&daemon, frames.len() as u64);
        let report = report_when(&daemon, "the losses to settle", |report| {
            list(&report["sessions"]).iter().all(|session| session["pending"] == 0)
        });
        assert_counts_and_losses(&report);
        let shard_of = |session: &Value| {
            let source: SourceName = text(&session["source"]).parse().unwrap();
            SessionKey::from(source).shard(2)
        };
        assert_eq!(BTreeSet::from_iter(list(&report["sessions"]).iter().map(shard_of)).len(), 2);
        let statistics = stdout(Command::new("ethtool").args(["-S", PAIR.0]));
        let counts = statistics.lines().filter_map(|line| line.split_once("_xdp_packets: "));
        assert_eq!(counts.filter(|&(_, count)| count != "0").count(), 2, "{statistics}");

        let (mut found, mut expected) =
            (outcome(&daemon), outcome(&Daemon::reading(reference_capture())));
        // Plain XDP sees only the first message of a batch.
        if capture == "xdp" {
            for outcome in [&mut found, &mut expected] {
                let sessions = outcome["sessions"].as_array_mut().unwrap();
                let topics = sessions.iter_mut().flat_map(|it| it[4].as_array_mut().unwrap());
                topics.for_each(|topic| *topic = topic["name"].take());
            }
        }
        assert_eq!(found, expected);
    });
}

#[system_test(Root, IP, Reference, Tool("ethtool"))]
fn two_shards_on_two_queues_match_the_file() {
    assert_two_shards_and_two_queues_match_the_file("xdp");
}
