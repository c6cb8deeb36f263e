//! The filters of `analyze`, and `--write`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::past::{originals, true_losses};
use crate::support::reference::{EXITED_SOURCE, session};
use crate::support::*;

/// The advertisements end after 65 s. One source exits without a word.
const PLANT: &str = r#"
    duration = "4m"
    [[sources]]
    name = "eq"
    rate = 50
    topics = 2
    message_bytes = 2000
    [[sources]]
    name = "fx"
    first_host = "10.1.2.10"
    rate = 50
    send_for = "150s"
    linger = "0s"
    icmp = false
    [[receivers]]
    count = 2
    loss = [{ rate = 0.03, during = { lasts = "220s" } }, { rate = 0.5, during = { from = "149s", lasts = "1s" } }]
"#;

/// The part's report. The file that `--write` makes must give the same.
#[track_caller]
fn part(simulated: &Simulated, flags: &str) -> Value {
    let report = json(
        &mut simulated.sensor(&format!("analyze capture.pcap --json --write part.pcapng {flags}")),
    );
    let ignored = [sample::FRAME_NUMBERS, &["capture.frames", "capture.first_frame"]].concat();
    sample::assert_same(&analyze(simulated.path("part.pcapng")), &report, &ignored, flags);
    assert_eq!(report["capture"]["warnings"], json!([]), "{flags}");
    report
}

fn topics(report: &Value) -> Vec<&str> {
    let topics = list(&report["sessions"]).iter().flat_map(|it| list(&it["topics"]));
    let mut names = Vec::from_iter(topics.map(|it| text(&it["name"])));
    names.sort_unstable();
    names
}

#[system_test(Tool("tshark"))]
fn a_span_of_time_keeps_its_topic_names() {
    let simulated = Simulated::new(PLANT);
    let report = part(&simulated, "--since 14:31:30 --until 14:32");
    assert_eq!(topics(&report), ["eq.0.0", "eq.0.1", "fx.0.0"]);
    let sent = originals(&simulated.frames()).filter(|it| (90.0..120.0).contains(&it.1)).count();
    assert_eq!(sample::total(&report, "/data/originals"), sent as u64);
    let truth = simulated.truth();
    let is_naked = |loss: &Value| {
        list(&loss["naks"]).iter().any(|it| (90.0..120.0).contains(&it.as_f64().unwrap()))
    };
    assert_eq!(
        sample::total(&report, "/lost"),
        true_losses(&truth).filter(|it| is_naked(it[2])).count() as u64
    );

    let mut tshark = Command::new("tshark");
    tshark.arg("-r").arg(simulated.path("part.pcapng")).args([
        "-Y",
        "frame.comment",
        "-T",
        "fields",
        "-e",
        "lbmr.tir.name",
        "-e",
        "frame.comment",
    ]);
    let moved = stdout(&mut tshark);
    assert!(
        moved.lines().count() == 3 && moved.contains("fx.0.0\tMoved here from 2026-01-05T14:30:00"),
        "{moved}"
    );
}

#[system_test]
fn a_source_or_a_topic_reads_as_in_the_whole_capture() {
    let simulated = Simulated::new(PLANT);
    let whole = simulated.report();
    assert_eq!(whole["sessions"][1]["state"], "exited");
    let index = format!("--topic {}", whole["sessions"][1]["topics"][0]["index"]);
    for (flags, nth) in [
        ("--source 10.1.1.10", 0),
        ("--topic eq.0.1", 0),
        ("--topic fx*", 1),
        (&index, 1),
        ("--host 10.1.2.10", 1),
    ] {
        let report = part(&simulated, flags);
        sample::assert_same(&report["sessions"], &json!([whole["sessions"][nth]]), &[], flags);
    }
    let size = |name| fs::metadata(simulated.path(name)).unwrap().len();
    assert!(size("part.pcapng") < size("capture.pcap") / 10);
}

#[system_test]
fn a_receivers_host_keeps_its_repairs() {
    let simulated = Simulated::new(PLANT);
    let (report, truth) = (part(&simulated, "--host 10.2.1.11"), simulated.truth());
    for (found, expected) in
        list(&report["sessions"]).iter().map(|it| (it, session(&truth, text(&it["source"]))))
    {
        let figures = |it: &Value| json!([it["address"], it["lost"], it["recovered"]]);
        assert_eq!(
            Vec::from_iter(list(&found["receivers"]).iter().map(figures)),
            [figures(&expected["receivers"][1])]
        );
    }
    assert_eq!(list(&report["sessions"]).len(), 2);
}

#[system_test(Reference)]
fn one_session_of_the_reference_capture_comes_through_pipes() {
    let mut command = sensor();
    command
        .args(["analyze", "-", "--source", "a7f10561", "--write", "-"])
        .stdin(fs::File::open(reference_capture()).unwrap());
    let report = sample::report_of_file(command.output().unwrap().stdout);
    let expected = json!([session(&analyze(reference_capture()), EXITED_SOURCE)]);
    sample::assert_same(&report["sessions"], &expected, sample::FRAME_NUMBERS, "the part");
    assert_eq!([&expected[0]["lost"], &expected[0]["unrecovered"]], [514, 6]);
}

#[system_test]
fn a_part_that_cannot_be_made_is_refused_and_destroys_nothing() {
    let simulated = Simulated::new(EARLY_EXIT);
    fs::copy(&simulated.capture, simulated.path("other.pcap")).unwrap();
    stdout(&mut simulated.sensor("analyze capture.pcap --write part.pcapng"));
    let contents = || {
        ["capture.pcap", "other.pcap", "part.pcapng"]
            .map(|it| fs::read(simulated.path(it)).unwrap())
    };
    let before = contents();
    for (flags, cause) in [
        ("capture.pcap --topic absent --write part.pcapng", "no session fits"),
        ("capture.pcap --host 10.9.9.9", "no session fits"),
        ("capture.pcap --since 15:00", "it runs from 2026-01-05 14:30:00"),
        ("capture.pcap --since 14:31 --until 2026-01-05T14:30:00Z", "the span is empty"),
        ("capture.pcap --write other.pcap", "it is a capture"),
        ("part.pcapng --write part.pcapng", "it is a capture"),
        ("capture.pcap --write - --json", "standard output"),
    ] {
        let message = refusal(&mut simulated.sensor(&format!("analyze {flags}")));
        assert!(message.contains(cause), "{flags}: {message}");
    }
    assert!(contents() == before);
}
