//! `trace`, held to tshark.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::command::{analyze, json, refusal, sensor, stdout};
use crate::support::lbtrm::{Source, at};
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
        answers_to_another_receiver_are_not_counted: [],
        a_nak_that_crossed_the_retransmission_shows_no_miss: [],
        the_outcome_does_not_depend_on_the_list_of_losses: [],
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

const SOURCE: Source = Source(1);

/// The trace of number 5 of ten originals, after these packets and 20 s of SMs. Times are in microseconds.
fn of_made_up(packets: Vec<(u64, Vec<u8>)>, config: &str) -> Value {
    let originals = (0..10).map(|sqn| at(sqn.into(), SOURCE.data(sqn, 1)));
    let sms = (1..=20).map(|second| at(second * 1_000_000, SOURCE.session_message(9)));
    let packets = packets.into_iter().map(|(micros, bytes)| at(micros, bytes));
    let mut frames: Vec<_> = originals.chain(sms).chain(packets).collect();
    frames.sort_by_key(|frame| frame.time);
    let folder = TempDir::new().unwrap();
    let [capture, settings] = ["made-up.pcap", "config.toml"].map(|name| folder.path().join(name));
    pcap::write(&capture, &frames);
    std::fs::write(&settings, config).unwrap();
    json(trace(&capture, &SOURCE.name(), "5").arg("--config").arg(settings).arg("--json"))
}

/// Receiver 2 NAKs these until it gives up.
fn in_vain(sqns: &[u32]) -> impl Iterator<Item = (u64, Vec<u8>)> {
    (1..50).map(|nth| (nth * 200_000, SOURCE.nak(2, sqns)))
}

fn answers_to_another_receiver_are_not_counted() {
    let others = [
        (30_000, SOURCE.nak(1, &[5])),
        (30_050, SOURCE.nak(3, &[5])),
        (30_100, SOURCE.retransmission(5, 1)),
        (30_150, SOURCE.ncf(5)),
    ];
    let found = of_made_up(others.into_iter().chain(in_vain(&[5])).collect(), "");
    let drawn_by = [3, 4].map(|nth| &found["packets"][nth]["drawn_by"]);
    assert_eq!(drawn_by, ["10.8.0.1:45000", "10.8.0.3:45000"]);
    let conclusion = found["conclusion"].as_str().unwrap();
    assert!(conclusion.starts_with("10.8.0.2:45000 never recovered it"), "{conclusion}");
    assert!(conclusion.ends_with("after 49 NAKs, 0 NCFs and 0 retransmissions."), "{conclusion}");
}

fn a_nak_that_crossed_the_retransmission_shows_no_miss() {
    let packets = vec![
        (330_000, SOURCE.nak(1, &[5])),
        (330_100, SOURCE.retransmission(5, 1)),
        (530_000, SOURCE.nak(1, &[5])),
        (530_100, SOURCE.ncf(5)),
    ];
    let found = of_made_up(packets, "engine.crossing_window = '300ms'");
    assert_eq!(column(&found, "crossed"), json!([false, false, false, true, false]));
    assert_eq!(found["receivers"][0]["outcome"], "recovered");
    assert_eq!(found["receivers"][0]["repair_frame"], found["packets"][2]["frame"]);
}

fn the_outcome_does_not_depend_on_the_list_of_losses() {
    let found = of_made_up(in_vain(&[5, 6, 7]).collect(), "limits.listed_losses = 1");
    assert_eq!(found["receivers"][0]["outcome"], "unrecovered");
    assert_eq!(found["receivers"][0]["reason"], "nak_expired");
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
