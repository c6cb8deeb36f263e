//! The simulator itself: its command line, and its truth against tshark's reading of its frames.

use std::fs;
use std::path::Path;
use std::process::Command;

use libtest_mimic::Trial;
use serde_json::Value;

use crate::support::command::{refusal, sensor, stdout};
use crate::support::needs::{Need, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_seed_gives_the_same_bytes_from_a_name_or_a_file: [],
        bad_scenarios_are_refused: [],
        the_demo_has_trouble_early: [],
        tshark_counts_what_the_truth_counts: [Need::Tool("tshark")],
    ]
}

fn simulate(dir: &Path, args: &str) -> Command {
    let mut command = sensor();
    command.current_dir(dir).arg("simulate").args(args.split(' '));
    command
}

/// Writes `a.pcap`, and gives the sessions of its truth.
fn sessions(dir: &Path, args: &str) -> Vec<Value> {
    stdout(&mut simulate(dir, &format!("{args} --out a.pcap")));
    let truth = fs::read(dir.join("a.pcap.truth.json")).unwrap();
    serde_json::from_slice::<Value>(&truth).unwrap()["sessions"].as_array().unwrap().clone()
}

fn a_seed_gives_the_same_bytes_from_a_name_or_a_file() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let printed =
        stdout(&mut simulate(dir, "--scenario restart --sources 3 --rate 100 --print-scenario"));
    fs::write(dir.join("restart.toml"), printed).unwrap();

    let truth = sessions(dir, "--scenario restart --sources 3 --rate 100 --seed 7");
    let capture = fs::read(dir.join("a.pcap")).unwrap();
    assert_eq!(truth.len(), 6);
    assert!(truth == sessions(dir, "--scenario-file restart.toml --seed 7"));
    let piped = |seed| {
        let args = format!("--scenario-file restart.toml --seed {seed} --out -");
        simulate(dir, &args).output().unwrap().stdout
    };
    assert!(piped(7) == capture);
    assert!(piped(8) != capture);
}

fn bad_scenarios_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    fs::write(dir.join("typo.toml"), "[[sources]]\nrat = 5").unwrap();
    fs::write(dir.join("twice.toml"), "[[sources]]\n[[sources]]").unwrap();
    for (args, cause) in [
        ("--scenario lossless", "--list"),
        ("--loss 5", "rate must be from 0 to 1"),
        ("--rate 0", "rate must be from"),
        ("--scenario healthy --linger 1s", "linger needs send_for"),
        ("--scenario-file typo.toml", "line 2: unknown field `rat`"),
        ("--scenario-file twice.toml", "10.1.1.10:14390 is used twice"),
        ("--scenario-file absent.toml", "cannot read absent.toml"),
    ] {
        let message = refusal(&mut simulate(dir, &format!("{args} --out a.pcap")));
        assert!(message.contains(cause), "{args}: {message}");
        assert!(!dir.join("a.pcap").exists(), "{args}");
    }
}

fn the_demo_has_trouble_early() {
    let dir = tempfile::tempdir().unwrap();
    let sessions = sessions(dir.path(), "--scenario demo --duration 15s --no-loss-list");
    let lives_with_ncfs = |it: &Value| it["exit"].is_null() && it["ncfs"]["ignored"] != 0;
    assert!(sessions.iter().any(lives_with_ncfs));
    let exited = sessions.iter().find(|it| it["exit"]["kind"] == "icmp").expect("an exit");
    assert!(exited["receivers"].as_array().unwrap().iter().any(|it| it["unrecovered"] != 0));
}

fn tshark_counts_what_the_truth_counts() {
    const FIELDS: &str = "lbtrm.hdr.session_id lbtrm.hdr.type lbtrm.data.flags_fec_type.rx \
        lbtrm.nak.list.nak lbtrm.ncf.list.ncf lbmc.tidx lbmc.frag.offset lbmr.tir.name \
        icmp.checksum.status ip.checksum.status _ws.malformed";
    let dir = tempfile::tempdir().unwrap();
    for scenario in ["fragments --loss 0.05 --rate 50", "exit --rate 200"] {
        let sessions = sessions(dir.path(), &format!("--scenario {scenario}"));
        let mut tshark = Command::new("tshark");
        tshark.current_dir(&dir).args("-r a.pcap -o ip.check_checksum:TRUE -T fields".split(' '));
        for port in ["12965,lbmr", "14390,lbtrm", "14400,lbtrm"] {
            tshark.args(["-d", &format!("udp.port=={port}")]);
        }
        let decoded = stdout(tshark.args(FIELDS.split(' ').flat_map(|field| ["-e", field])));
        let rows: Vec<Row> = decoded.lines().map(Row::new).collect();
        assert!(rows.iter().all(|row| row.is_sound), "{scenario}");
        for session in &sessions {
            compare_with_tshark(session, &rows);
        }
    }
}

struct Row<'a> {
    session_id: &'a str,
    kind: &'a str,
    entries: usize,
    /// The topic index of each message that starts in it.
    messages: Vec<&'a str>,
    advertised: &'a str,
    is_sound: bool,
}

impl<'a> Row<'a> {
    fn new(line: &'a str) -> Self {
        let fields: Vec<_> = line.split('\t').collect();
        let [id, kind, rx, naks, ncfs, topics, offset, advertised, icmp, ip, malformed] =
            fields[..]
        else {
            panic!("tshark printed {line:?}");
        };
        let split = |list: &'a str| list.split_terminator(',');
        let kind = match kind {
            _ if !icmp.is_empty() => "icmp",
            "0x00" if matches!(rx, "1" | "True") => "retransmission",
            "0x00" => "original",
            "0x02" => "sm",
            "0x03" => "nak",
            "0x04" => "ncf",
            _ => "other",
        };
        Self {
            session_id: id.trim_start_matches("0x"),
            kind,
            entries: split(naks).chain(split(ncfs)).count(),
            messages: split(topics).filter(|_| matches!(offset, "" | "0")).collect(),
            advertised,
            is_sound: malformed.is_empty() && split(ip).chain(split(icmp)).all(|good| good == "1"),
        }
    }
}

fn compare_with_tshark(session: &Value, rows: &[Row]) {
    let id = session["source"].as_str().unwrap().split(':').nth(3).unwrap();
    let of = |kind| rows.iter().filter(move |row| row.session_id == id && row.kind == kind);
    assert_eq!(session["data"]["originals"], of("original").count());
    assert_eq!(session["data"]["retransmissions"], of("retransmission").count());
    assert_eq!(session["session_messages"], of("sm").count());
    assert_eq!(session["exit"]["icmp_errors"].as_u64().unwrap_or(0), of("icmp").count() as u64);
    for (key, kind) in [("naks", "nak"), ("ncfs", "ncf")] {
        assert_eq!(session[key]["packets"], of(kind).count(), "{key}");
        let entries: usize = of(kind).map(|row| row.entries).sum();
        assert_eq!(session[key]["sequence_numbers"], entries, "{key}");
    }
    for topic in session["topics"].as_array().unwrap() {
        let index = topic["index"].to_string();
        let messages = of("original").flat_map(|row| &row.messages).filter(|&&it| it == index);
        assert_eq!(topic["messages"], messages.count(), "{topic}");
        assert!(rows.iter().any(|row| topic["name"] == row.advertised), "{topic}");
    }
}
