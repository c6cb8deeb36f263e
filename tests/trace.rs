//! `trace`, checked against tshark.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::reference::{EXITED_SOURCE, RECEIVER, SILENT_SOURCE};
use crate::support::*;

fn trace(capture: &Path, source: &str, sqn: &str) -> Command {
    let mut command = sensor();
    command.arg("trace").arg(capture).args(["--source", source, "--sqn", sqn]);
    command
}

fn of_reference(source: &str, sqn: &str) -> Value {
    json(trace(&reference_capture(), source, sqn).arg("--json"))
}

/// A simulated capture, its session's source string, the first sequence number that was lost and
/// recovered, and the trace of that number.
fn first_loss() -> (Simulated, String, String, Value) {
    let simulated = Simulated::from_flags("--loss 0.3 --duration 3s --rate 100");
    let source = text(&simulated.report()["sessions"][0]["source"]).to_owned();
    let traced = |sqn: String| (json(trace(&simulated.capture, &source, &sqn).arg("--json")), sqn);
    let mut traces = (1..50).map(|sqn| traced(sqn.to_string()));
    let (found, sqn) = traces.find(|(it, _)| it["receivers"][0]["outcome"] == "recovered").unwrap();
    (simulated, source, sqn, found)
}

fn column(trace: &Value, field: &str) -> Value {
    list(&trace["packets"]).iter().map(|packet| packet[field].clone()).collect()
}

#[system_test(Reference)]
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

    let text = stdout(&mut trace(&reference_capture(), "f9d74f3e", "184"));
    let frames = text.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok());
    assert_eq!(frames.collect::<Vec<u64>>(), [356, 484, 487, 807, 816, 3085, 3086]);
    assert!(text.contains("with 3 NAKs, 1 NCF and 2 retransmissions"), "{text}");
}

#[system_test(Reference, Tool("tshark"))]
fn the_filter_finds_the_same_frames_in_tshark() {
    // ICMP errors quote the NAKs for the last two of these.
    for (source, sqn) in [(SILENT_SOURCE, "184"), (EXITED_SOURCE, "4894"), (EXITED_SOURCE, "4781")]
    {
        let found = of_reference(source, sqn);
        let Value::Array(decode_as) = &found["wireshark"]["decode_as"] else { panic!("{found}") };
        let mut tshark = Command::new("tshark");
        tshark.arg("-nr").arg(reference_capture());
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

#[system_test(Reference)]
fn an_exit_ends_the_trace() {
    let found = of_reference(EXITED_SOURCE, "4894");
    let packets = list(&found["packets"]).iter();
    let errors = packets.filter(|packet| packet["type"] == "icmp").map(|packet| &packet["frame"]);
    assert_eq!(errors.collect::<Vec<_>>(), [11932]);
    assert_eq!(found["receivers"][0]["outcome"], "unrecovered");
    assert_eq!(found["receivers"][0]["reason"], "source_exit");
}

#[system_test(Reference)]
fn a_source_may_be_given_in_part() {
    let with_index = format!("{SILENT_SOURCE}[1353006825]");
    for source in [&with_index, "0xF9D74F3E", "f9d7", "10.29.4.121:12090", ":12090"] {
        assert_eq!(of_reference(source, "1")["source"], SILENT_SOURCE, "{source}");
    }
}

#[system_test(Reference)]
fn an_unclear_source_lists_the_candidates() {
    let other_port = SILENT_SOURCE.trim_end_matches('0');
    for (source, cause) in
        [("10.29.4.121", "2 sessions match"), ("beef", "no session"), (other_port, "no session")]
    {
        let message = refusal(&mut trace(&reference_capture(), source, "1"));
        for part in [cause, SILENT_SOURCE, EXITED_SOURCE] {
            assert!(message.contains(part), "{message}");
        }
    }
}

#[system_test(Reference)]
fn a_sequence_number_without_loss_or_packets() {
    assert_eq!(column(&of_reference(SILENT_SOURCE, "1"), "type"), json!(["data"]));
    let beyond = of_reference(SILENT_SOURCE, "5000");
    assert_eq!(beyond["packets"], json!([]));
    assert!(beyond["conclusion"].as_str().unwrap().starts_with("No packet"));
}

const SOURCE: Source = Source(1);

/// Traces sequence number 5 in a capture of ten originals, `packets`, and 20 s of SMs. Times are in
/// microseconds.
fn of_packets(packets: Vec<(u64, Vec<u8>)>, config: &str) -> Value {
    let originals = (0..10).map(|sqn| at(sqn.into(), SOURCE.original(sqn)));
    let sms = (1..=20).map(|second| at(second * 1_000_000, SOURCE.session_message(9)));
    let packets = packets.into_iter().map(|(micros, bytes)| at(micros, bytes));
    let mut frames: Vec<_> = originals.chain(sms).chain(packets).collect();
    frames.sort_by_key(|frame| frame.time);
    let (capture, config) = (temp_file(pcap::encode(&frames)), temp_file(config));
    json(
        trace(capture.path(), &SOURCE.name(), "5").arg("--config").arg(config.path()).arg("--json"),
    )
}

/// Receiver 2 NAKs these sequence numbers every 200 ms until it gives up.
fn unanswered_naks(sqns: &[u32]) -> impl Iterator<Item = (u64, Vec<u8>)> {
    (1..50).map(|nth| (nth * 200_000, SOURCE.nak(2, sqns)))
}

#[system_test]
fn answers_to_another_receiver_are_not_counted() {
    let others = [
        (30_000, SOURCE.nak(1, &[5])),
        (30_050, SOURCE.nak(3, &[5])),
        (30_100, SOURCE.retransmission(5)),
        (30_150, SOURCE.sends(&frames::ncf(1, &[5]))),
    ];
    let found = of_packets(others.into_iter().chain(unanswered_naks(&[5])).collect(), "");
    let drawn_by = [3, 4].map(|nth| &found["packets"][nth]["drawn_by"]);
    assert_eq!(drawn_by, ["10.8.0.1:45000", "10.8.0.3:45000"]);
    let conclusion = found["conclusion"].as_str().unwrap();
    assert!(conclusion.starts_with("10.8.0.2:45000 never recovered it"), "{conclusion}");
    assert!(conclusion.ends_with("after 49 NAKs, 0 NCFs and 0 retransmissions."), "{conclusion}");
}

#[system_test]
fn a_nak_that_crossed_the_retransmission_shows_no_miss() {
    let packets = vec![
        (330_000, SOURCE.nak(1, &[5])),
        (330_100, SOURCE.retransmission(5)),
        (530_000, SOURCE.nak(1, &[5])),
        (530_100, SOURCE.sends(&frames::ncf(1, &[5]))),
    ];
    let found = of_packets(packets, "engine.crossing_window = '300ms'");
    assert_eq!(column(&found, "crossed"), json!([false, false, false, true, false]));
    assert_eq!(found["receivers"][0]["outcome"], "recovered");
    assert_eq!(found["receivers"][0]["repair_frame"], found["packets"][2]["frame"]);
}

#[system_test]
fn the_outcome_does_not_depend_on_the_list_of_losses() {
    let found = of_packets(unanswered_naks(&[5, 6, 7]).collect(), "limits.listed_losses = 1");
    assert_eq!(found["receivers"][0]["outcome"], "unrecovered");
    assert_eq!(found["receivers"][0]["reason"], "nak_expired");
}

#[system_test]
fn standard_input_and_a_short_id() {
    let (simulated, source, sqn, expected) = first_loss();
    let capture = &simulated.capture;
    let id = source.split(':').nth(3).unwrap();
    let id_bytes = u32::from_str_radix(id, 16).unwrap().to_be_bytes();
    let mut frames = pcap::read(capture);
    for frame in &mut frames {
        if let Some(at) = frame.bytes.windows(4).position(|bytes| bytes == id_bytes) {
            frame.bytes[at..at + 4].copy_from_slice(&0xabc_u32.to_be_bytes());
        }
    }
    pcap::write(capture, &frames);
    let mut piped = trace(Path::new("-"), &source.replace(id, "abc"), &sqn);
    let found = json(piped.arg("--json").stdin(File::open(capture).unwrap()));
    assert_eq!(found["source"], source.replace(id, "00000abc"));
    assert_eq!(found["packets"], expected["packets"]);
}

#[system_test]
fn the_mirrors_copies_change_no_conclusion() {
    let (simulated, source, sqn, expected) = first_loss();
    let capture = &simulated.capture;
    pcap::write(capture, pcap::read(capture).iter().flat_map(|frame| [frame, frame]));
    let found = json(trace(capture, &source, &sqn).arg("--json"));
    assert_eq!(found["conclusion"], expected["conclusion"]);
    let packets = list(&expected["packets"]).len();
    assert_eq!(column(&found, "duplicate"), json!([false, true].repeat(packets)));
}

#[system_test]
fn a_flood_about_one_number_is_counted_and_not_kept() {
    const FLOOD: usize = 30_000;
    let (simulated, source, sqn, before) = first_loss();
    let capture = &simulated.capture;
    let frames = pcap::read(capture);
    let (head, tail) = frames.split_at(before["packets"][1]["frame"].as_u64().unwrap() as usize);
    let flood = std::iter::repeat_n(head.last().unwrap(), FLOOD);
    pcap::write(capture, head.iter().chain(flood).chain(tail));
    let found = json(trace(capture, &source, &sqn).arg("--json"));
    let listed = |trace: &Value| list(&trace["packets"]).len();
    assert_eq!(listed(&found), 20_000);
    assert_eq!(found["packets_omitted"], listed(&before) + FLOOD - 20_000);
    assert_eq!(found["receivers"], json!([]));
}
