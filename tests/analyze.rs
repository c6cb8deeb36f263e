//! `analyze`, on the reference capture and on simulated ones.

use std::fs::{self, File};

use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

fn lossy() -> Simulated {
    Simulated::from_flags("--scenario lossy --duration 5s --rate 200")
}

/// The report without frame numbers, which change when frames are added or a file is split.
fn unnumbered(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(unnumbered).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(name, _)| name != "frame");
            kept.map(|(name, field)| (name, unnumbered(field))).collect()
        }
        Value::String(text) => {
            let mut in_list = false;
            let words = text.split(' ').filter(|word| {
                let word = word.trim_matches(|c: char| c.is_ascii_punctuation());
                let number = in_list && word.parse::<u64>().is_ok();
                in_list = number
                    || (in_list && ["and", "to"].contains(&word))
                    || ["frame", "frames"].contains(&&*word.to_lowercase());
                !number
            });
            words.collect::<Vec<_>>().join(" ").into()
        }
        other => other,
    }
}

#[system_test(Reference)]
fn the_reference_capture_gives_the_right_answers() {
    let report = analyze(reference_capture());
    assert_eq!(report["capture"]["frames"], 12058);
    assert_eq!(report["capture"]["first_frame"], "2022-05-23T20:11:19.767414Z");
    assert_eq!(report["capture"]["warnings"], serde_json::json!([]));
    reference::assert_counts_and_losses(&report);
    reference::assert_latencies(&report);
    reference::assert_exits(&report);
}

#[system_test(Reference)]
fn the_reference_text_leads_with_the_exit() {
    let text = analyze_text(reference_capture());
    let top = text.lines().take(7).collect::<Vec<_>>().join("\n");
    for fact in [
        "never recovered 6 of 1,001",
        "10.29.4.121:12091 exited",
        reference::RECEIVER,
        "4689, 4731, 4781, 4855, 4894 and 4997",
        "892 ms to 1.0 s after its last message",
        "20:11:27.433",
        "frame 11926",
    ] {
        assert!(top.contains(fact), "{fact:?} does not lead:\n{text}");
    }
}

#[system_test(Reference)]
fn fail_on_sets_the_status_and_keeps_the_report() {
    let healthy = Simulated::from_flags("--scenario healthy --duration 3s --rate 100");
    let exit = reference_capture();
    for (capture, severity, status) in
        [(&exit, "critical", 1), (&exit, "info", 1), (&healthy.capture, "warning", 0)]
    {
        let output = sensor().args(["analyze", "--fail-on", severity]).arg(capture).output();
        let output = output.unwrap();
        assert_eq!(output.status.code(), Some(status), "{severity}");
        assert_eq!(String::from_utf8(output.stdout).unwrap(), analyze_text(capture));
    }
}

#[system_test(Reference, Tool("editcap"))]
fn pcapng_gives_the_same_report() {
    let (original, folder) = (reference_capture(), TempDir::new().unwrap());
    let expected = analyze(&original);
    // Each file is converted from the one before, so the last pcapng has nanosecond timestamps.
    let mut from = original;
    for (step, format) in ["pcapng", "nsecpcap", "pcapng"].into_iter().enumerate() {
        let to = folder.path().join(step.to_string());
        stdout(Command::new("editcap").args(["-F", format]).args([&from, &to]));
        assert_eq!(analyze(&to), expected, "{format}");
        from = to;
    }
}

#[system_test]
fn standard_input_gives_the_same_report() {
    let simulated = lossy();
    let (outlet, mut inlet) = std::io::pipe().unwrap();
    let mut file = File::open(&simulated.capture).unwrap();
    let writer = std::thread::spawn(move || std::io::copy(&mut file, &mut inlet).unwrap());
    let report = json(sensor().args(["analyze", "--json", "-"]).stdin(outlet));
    writer.join().unwrap();
    assert_eq!(report["capture"]["frames"], simulated.frames().len());
    assert_eq!(report, simulated.report());
}

/// A network tap gives one file for each direction.
#[system_test]
fn files_are_merged_by_time() {
    let simulated = lossy();
    let (naks, rest): (Vec<_>, Vec<_>) =
        simulated.frames().into_iter().partition(|frame| is_lbtrm(frame, NAK));
    assert!(!naks.is_empty());
    let files =
        [("naks", naks), ("rest", rest)].map(|(name, f)| simulated.file(name, pcap::encode(&f)));
    let merged = json(sensor().args(["analyze", "--json"]).args(files));
    assert_eq!(unnumbered(merged), unnumbered(simulated.report()));
}

#[system_test]
fn a_cut_off_file_gives_the_report_so_far() {
    let simulated = lossy();
    let frames = simulated.frames();
    let kept = frames.len() / 2;
    let bytes = pcap::encode(&frames[..=kept]);
    let mut report = analyze(simulated.file("cut.pcap", &bytes[..bytes.len() - 9]));
    let warning = report["capture"]["warnings"].as_array_mut().unwrap().remove(0);
    assert_eq!(warning["code"], "truncated_file");
    let message = warning["message"].as_str().unwrap();
    assert!(message.contains(&format!("cut.pcap is cut off after frame {kept}")), "{message}");
    assert_eq!(report, analyze(simulated.file("whole.pcap", pcap::encode(&frames[..kept]))));
}

// Offsets in an untagged frame without IP options.
const IP_AT: usize = 14;
const UDP_AT: usize = 34;
const LBTRM_AT: usize = 42;
const DATA: u8 = 0;
const NAK: u8 = 3;

fn is_lbtrm(frame: &Frame, kind: u8) -> bool {
    let ipv4_udp = frame.bytes[12..=IP_AT] == [0x08, 0x00, 0x45] && frame.bytes[IP_AT + 9] == 17;
    ipv4_udp && frame.bytes[LBTRM_AT] == kind
}

#[system_test]
fn malformed_packets_change_no_other_figure() {
    let simulated = lossy();
    let mut frames = simulated.frames();
    let middle = frames.len() / 2;
    let copy_of =
        |kind| frames[..middle].iter().rfind(|f| is_lbtrm(f, kind)).unwrap().bytes.clone();
    let set = |bytes: &mut [u8], at: usize, value: usize| {
        bytes[at..at + 2].copy_from_slice(&u16::try_from(value).unwrap().to_be_bytes());
    };
    let mut wrong_count = copy_of(NAK);
    set(&mut wrong_count, LBTRM_AT + 8, 60_000);
    let mut short_header = copy_of(DATA);
    let short_len = LBTRM_AT + 12;
    short_header.truncate(short_len);
    set(&mut short_header, IP_AT + 2, short_len - IP_AT);
    set(&mut short_header, UDP_AT + 4, short_len - UDP_AT);
    let mut unknown_type = copy_of(DATA);
    unknown_type[LBTRM_AT] = 0x0f;

    let time = frames[middle].time;
    let malformed = [wrong_count, short_header, unknown_type].map(|bytes| Frame { time, bytes });
    frames.splice(middle..middle, malformed);
    let mut expected = simulated.report();
    expected["capture"]["frames"] = frames.len().into();
    expected["capture"]["malformed"] = 3.into();
    pcap::write(&simulated.capture, &frames);
    assert_eq!(unnumbered(simulated.report()), unnumbered(expected));
}

#[system_test]
fn what_is_no_capture_is_refused() {
    let simulated = lossy();
    let header = pcap::encode([]);
    let wireless = [&header[..20], &105u32.to_le_bytes()].concat();
    for (path, cause) in [
        (simulated.path("missing"), "No such file"),
        (simulated.path(""), "is a folder"),
        (simulated.file("nothing", ""), "is empty"),
        (simulated.file("log", "a line of text\n".repeat(9)), "is not a capture"),
        (simulated.file("stump", &header[..10]), "too short"),
        (simulated.file("packed", [0x1f, 0x8b, 8, 0]), "gzip -dc"),
        (simulated.file("wireless", wireless), "only Ethernet"),
    ] {
        let message = refusal(sensor().arg("analyze").args([&simulated.capture, &path]));
        assert!(message.contains(cause) && message.contains(path.to_str().unwrap()), "{message}");
    }
    assert!(refusal(sensor().args(["analyze", "-"])).contains("standard input is empty"));
    assert!(refusal(sensor().args(["analyze", "-", "-"])).contains("only once"));
}

#[system_test]
fn a_wrong_config_key_is_refused() {
    let simulated = lossy();
    let config = simulated.file("sensor.toml", "[timers]\nactivity_timout = \"5s\"\n");
    let message =
        refusal(sensor().args(["analyze", "--config"]).args([&config, &simulated.capture]));
    for fact in ["sensor.toml", "line 2", "activity_timout", "activity_timeout"] {
        assert!(message.contains(fact), "{message}");
    }
}

/// The reference run had a 5 s activity timeout. With it, the silent source counts as exited too.
#[system_test(Reference)]
fn the_config_sets_the_timers() {
    let config = temp_file("[timers]\nactivity_timeout = \"5s\"\nsm_maximum_interval = \"2s\"\n");
    let files = [config.path().to_owned(), reference_capture()];
    let report = json(sensor().args(["analyze", "--json", "--config"]).args(files));
    assert_eq!(
        reference::session(&report, reference::SILENT_SOURCE)["exit"]["evidence"],
        "silence"
    );
    reference::assert_counts_and_losses(&report);
}

#[system_test]
fn a_closed_pipe_is_a_quiet_success() {
    let simulated = lossy();
    for flags in [&["analyze"][..], &["analyze", "--json"]] {
        let closed = Stdio::from(std::io::pipe().unwrap().1);
        let output = sensor().args(flags).arg(&simulated.capture).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[system_test]
fn only_a_whole_capture_of_lbtrm_is_called_healthy() {
    let healthy = "No problem found";
    let simulated = Simulated::from_flags("--scenario lossy --loss 0 --duration 2s --rate 200");
    assert!(analyze_text(&simulated.capture).starts_with(healthy));

    let silent_sources = Simulated::from_flags("--scenario cut-off --rate 20");
    assert!(analyze_text(&silent_sources.capture).starts_with("Needs a look"));

    let bytes = fs::read(&simulated.capture).unwrap();
    let other = Frame { time: std::time::Duration::from_secs(1), bytes: vec![0xff; 60] };
    for (bytes, reason) in [
        (bytes[..bytes.len() - 1].to_vec(), "cut off"),
        (pcap::encode([&other]), "No LBT-RM"),
        (pcap::encode([]), "No LBT-RM"),
    ] {
        let text = analyze_text(simulated.file("doubtful.pcap", bytes));
        assert!(!text.contains(healthy) && text.contains(reason), "{text}");
    }
}

#[system_test]
fn the_text_fits_a_screen() {
    let simulated = Simulated::from_flags(
        "--scenario lossy --sources 120 --receivers 8 --rate 20 --loss 0.3 \
         --send-for 2s --linger 1s --duration 8s",
    );
    let text = analyze_text(&simulated.capture);
    assert!(text.lines().count() <= 40 && text.lines().all(|line| line.len() <= 100), "{text}");
    let table = text.split("\n\n").find(|part| part.starts_with("Source")).unwrap();
    let rows = table.lines().count() - 2;
    let report = simulated.report();
    let sessions = list(&report["sessions"]);
    assert!(table.contains(&format!("and {} more sessions", sessions.len() - rows)), "{text}");
    let harm = |session: &&Value| (session["unrecovered"].as_u64(), session["lost"].as_u64());
    let worst = sessions.iter().max_by_key(harm).unwrap()["source"].as_str().unwrap();
    let first = table.lines().nth(1).unwrap().split(' ').next().unwrap();
    assert!(worst.starts_with(&format!("LBTRM:{first}:")), "{worst} is not first:\n{text}");
}
