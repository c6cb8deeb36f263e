//! `trace`, held to tshark.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::command::{analyze, json, refusal, sensor, stdout};
use crate::support::needs::Need::{Reference, Tool};
use crate::support::needs::{reference_file, trials};
use crate::support::pcap;
use crate::support::reference::{EXITED_SOURCE, RECEIVER, SILENT_SOURCE};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        the_reference_loss_has_seven_frames: [Reference],
        the_filter_finds_the_same_frames_in_tshark: [Reference, Tool("tshark")],
        an_exit_ends_the_story: [Reference],
        a_source_may_be_given_in_part: [Reference],
        an_unclear_source_lists_the_candidates: [Reference],
        a_sequence_number_without_loss_or_packets: [Reference],
        standard_input_and_a_short_id: [],
        the_mirrors_copies_change_no_conclusion: [],
        a_flood_about_one_number_is_counted_and_not_kept: [],
    ]
}

fn trace(capture: &Path, source: &str, sqn: &str) -> Command {
    let mut command = sensor();
    command.arg("trace").arg(capture).args(["--source", source, "--sqn", sqn]);
    command
}

fn of_reference(source: &str, sqn: &str) -> Value {
    json(trace(&reference_file("test.pcap"), source, sqn).arg("--json"))
}

fn column(trace: &Value, field: &str) -> Value {
    trace["packets"].as_array().unwrap().iter().map(|packet| packet[field].clone()).collect()
}

/// A capture, and its one session's source string.
fn simulate(folder: &TempDir) -> (PathBuf, String) {
    let capture = folder.path().join("simulated.pcap");
    let flags = "simulate --loss 0.3 --duration 3s --rate 100 --out";
    stdout(sensor().args(flags.split(' ')).arg(&capture));
    let source = analyze(&capture)["sessions"][0]["source"].as_str().unwrap().to_owned();
    (capture, source)
}

/// The first sequence number that was lost and recovered, with its trace.
fn first_loss(capture: &Path, source: &str) -> (String, Value) {
    let traces = (1..50).map(|sqn| sqn.to_string()).map(|sqn| {
        let trace = json(trace(capture, source, &sqn).arg("--json"));
        (sqn, trace)
    });
    traces.into_iter().find(|(_, trace)| trace["receivers"][0]["outcome"] == "recovered").unwrap()
}

fn the_reference_loss_has_seven_frames() {
    let found = of_reference("f9d74f3e", "0xb8");
    assert_eq!(column(&found, "frame"), json!([356, 484, 487, 807, 816, 3085, 3086]));
    assert_eq!(
        column(&found, "type"),
        json!(["data", "nak", "retransmission", "nak", "ncf", "nak", "retransmission"])
    );
    assert_eq!(found["packets"][1]["receiver"], RECEIVER);
    assert_eq!(found["packets"][4]["reason"], "ignored");
    assert_eq!(found["receivers"][0]["repair_frame"], 3086);

    let text = stdout(&mut trace(&reference_file("test.pcap"), "f9d74f3e", "184"));
    let frames = text.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok());
    assert_eq!(frames.collect::<Vec<u64>>(), [356, 484, 487, 807, 816, 3085, 3086]);
    assert!(text.contains("with 3 NAKs, 1 NCF and 2 retransmissions"), "{text}");
}

fn the_filter_finds_the_same_frames_in_tshark() {
    // The last two are quoted by ICMP errors.
    for (source, sqn) in [(SILENT_SOURCE, "184"), (EXITED_SOURCE, "4894"), (EXITED_SOURCE, "4781")]
    {
        let found = of_reference(source, sqn);
        let Value::Array(decode_as) = &found["wireshark"]["decode_as"] else { panic!("{found}") };
        let mut tshark = Command::new("tshark");
        tshark.arg("-nr").arg(reference_file("test.pcap"));
        tshark.args(decode_as.iter().map(|argument| argument.as_str().unwrap()));
        tshark.args(["-Y", found["wireshark"]["filter"].as_str().unwrap()]);
        tshark.args("-T fields -e frame.number -e frame.time_delta_displayed".split(' '));
        let shown = stdout(&mut tshark);
        let (frames, gaps): (Vec<u64>, Vec<f64>) = shown
            .lines()
            .map(|line| line.split_once('\t').unwrap())
            .map(|(frame, gap)| (frame.parse::<u64>().unwrap(), gap.parse::<f64>().unwrap()))
            .unzip();
        assert_eq!(column(&found, "frame"), json!(frames));
        assert_eq!(column(&found, "gap_seconds").as_array().unwrap()[1..], gaps[1..]);
    }
}

fn an_exit_ends_the_story() {
    let found = of_reference(EXITED_SOURCE, "4894");
    let packets = found["packets"].as_array().unwrap().iter();
    let errors = packets.filter(|packet| packet["type"] == "icmp").map(|packet| &packet["frame"]);
    assert_eq!(errors.collect::<Vec<_>>(), [11932]);
    assert_eq!(found["receivers"][0]["outcome"], "unrecovered");
    assert_eq!(found["receivers"][0]["reason"], "source_exit");
}

fn a_source_may_be_given_in_part() {
    let with_index = format!("{SILENT_SOURCE}[1353006825]");
    for source in [&with_index, "0xF9D74F3E", "f9d7", "10.29.4.121:12090", ":12090"] {
        assert_eq!(of_reference(source, "1")["source"], SILENT_SOURCE, "{source}");
    }
}

fn an_unclear_source_lists_the_candidates() {
    let other_port = SILENT_SOURCE.trim_end_matches('0');
    for (source, cause) in
        [("10.29.4.121", "2 sessions match"), ("beef", "no session"), (other_port, "no session")]
    {
        let message = refusal(&mut trace(&reference_file("test.pcap"), source, "1"));
        for part in [cause, SILENT_SOURCE, EXITED_SOURCE] {
            assert!(message.contains(part), "{message}");
        }
    }
}

fn a_sequence_number_without_loss_or_packets() {
    assert_eq!(column(&of_reference(SILENT_SOURCE, "1"), "type"), json!(["data"]));
    let beyond = of_reference(SILENT_SOURCE, "5000");
    assert_eq!(beyond["packets"], json!([]));
    assert!(beyond["conclusion"].as_str().unwrap().starts_with("No packet"));
}

fn standard_input_and_a_short_id() {
    let folder = TempDir::new().unwrap();
    let (capture, source) = simulate(&folder);
    let (sqn, expected) = first_loss(&capture, &source);
    let id = source.split(':').nth(3).unwrap();
    let id_bytes = u32::from_str_radix(id, 16).unwrap().to_be_bytes();
    let mut frames = pcap::read(&capture);
    for frame in &mut frames {
        if let Some(at) = frame.bytes.windows(4).position(|bytes| bytes == id_bytes) {
            frame.bytes[at..at + 4].copy_from_slice(&0xabc_u32.to_be_bytes());
        }
    }
    pcap::write(&capture, &frames);
    let mut piped = trace(Path::new("-"), &source.replace(id, "abc"), &sqn);
    let found = json(piped.arg("--json").stdin(File::open(&capture).unwrap()));
    assert_eq!(found["source"], source.replace(id, "00000abc"));
    assert_eq!(found["packets"], expected["packets"]);
}

fn the_mirrors_copies_change_no_conclusion() {
    let folder = TempDir::new().unwrap();
    let (capture, source) = simulate(&folder);
    let (sqn, expected) = first_loss(&capture, &source);
    pcap::write(&capture, pcap::read(&capture).iter().flat_map(|frame| [frame, frame]));
    let found = json(trace(&capture, &source, &sqn).arg("--json"));
    assert_eq!(found["conclusion"], expected["conclusion"]);
    let packets = expected["packets"].as_array().unwrap().len();
    assert_eq!(column(&found, "duplicate"), json!([false, true].repeat(packets)));
}

fn a_flood_about_one_number_is_counted_and_not_kept() {
    const FLOOD: usize = 30_000;
    let folder = TempDir::new().unwrap();
    let (capture, source) = simulate(&folder);
    let (sqn, before) = first_loss(&capture, &source);
    let frames = pcap::read(&capture);
    let (head, tail) = frames.split_at(before["packets"][1]["frame"].as_u64().unwrap() as usize);
    let flood = std::iter::repeat_n(head.last().unwrap(), FLOOD);
    pcap::write(&capture, head.iter().chain(flood).chain(tail));
    let found = json(trace(&capture, &source, &sqn).arg("--json"));
    let listed = |trace: &Value| trace["packets"].as_array().unwrap().len();
    assert_eq!(listed(&found), 20_000);
    assert_eq!(found["packets_omitted"], listed(&before) + FLOOD - 20_000);
    assert_eq!(found["receivers"], json!([]));
}
