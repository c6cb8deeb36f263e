//! Tests of the simulator: its command line, and its ground truth against tshark's decoding.

use std::collections::BTreeSet;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// The sessions in the ground truth of a simulation with these flags.
fn sessions(flags: &str) -> Vec<Value> {
    list(&Simulated::from_flags(flags).truth()["sessions"]).to_vec()
}

#[system_test]
fn a_seed_gives_the_same_bytes_from_a_name_or_a_file() {
    let flags = "--scenario restart --sources 3 --rate 100";
    let named = Simulated::from_flags(&format!("{flags} --seed 7"));
    let printed = stdout(&mut named.sensor(&format!("simulate {flags} --print-scenario")));
    let from_file = Simulated::with_flags(&printed, "--seed 7");
    assert_eq!(list(&named.truth()["sessions"]).len(), 6);
    assert!(named.truth()["sessions"] == from_file.truth()["sessions"]);

    let capture = std::fs::read(&named.capture).unwrap();
    let piped = |seed| {
        let args = format!("simulate --scenario-file scenario.toml --seed {seed} --out -");
        from_file.sensor(&args).output().unwrap().stdout
    };
    assert!(piped(7) == capture);
    assert!(piped(8) != capture);
}

#[system_test]
fn bad_scenarios_are_refused() {
    let folder = Folder::new();
    folder.file("typo.toml", "[[sources]]\nrat = 5");
    folder.file("quoted.toml", "\u{feff}[[sources]]\rcount = '5'");
    folder.file("twice.toml", "[[sources]]\n[[sources]]");
    for (args, cause) in [
        ("--scenario lossless", "--list"),
        ("--loss 5", "rate must be from 0 to 1"),
        ("--rate 0", "rate must be from"),
        ("--scenario healthy --linger 1s", "linger needs send_for"),
        ("--scenario-file typo.toml", "line 2: unknown field `rat`"),
        ("--scenario-file quoted.toml", "line 2: invalid type: string \"5\", expected a whole"),
        ("--scenario-file twice.toml", "10.1.1.10:14390 is used twice"),
        ("--scenario-file absent.toml", "cannot read absent.toml"),
    ] {
        let message = refusal(&mut folder.sensor(&format!("simulate {args} --out a.pcap")));
        assert!(message.contains(cause), "{args}: {message}");
        assert!(!folder.path("a.pcap").exists(), "{args}");
    }
}

#[system_test]
fn the_demo_has_trouble_early() {
    let sessions = sessions("--scenario demo --duration 15s --no-loss-list");
    let lives_with_ncfs = |it: &Value| it["exit"].is_null() && it["ncfs"]["ignored"] != 0;
    assert!(sessions.iter().any(lives_with_ncfs));
    let exited = sessions.iter().find(|it| it["exit"]["kind"] == "icmp").expect("an exit");
    assert!(exited["receivers"].as_array().unwrap().iter().any(|it| it["unrecovered"] != 0));
}

#[system_test]
fn each_fault_has_its_documented_outcome() {
    for (scenario, expected) in [
        ("deaf-receiver", json!({ "lost": 5, "unrecovered": 5 })),
        ("missed-repairs", json!({ "lost": 20, "unrecovered": 20, "never_got": 20 })),
        ("long-pause", json!({ "lost": 6, "unrecovered": 6, "never_got": 6 })),
        ("long-pause --nak-generation-interval 13s", json!({ "recovered": 6, "never_got": 0 })),
        ("firewall", json!({ "lost": 4, "unrecovered": 4, "never_got": 4 })),
        ("burst-loss", json!({ "recovered": 2000, "discarded": 2000, "never_got": 0 })),
        ("burst-loss --topics 2", json!({ "recovered": 2000, "discarded": 0 })),
        ("lost-tsni", json!({ "lost": 1, "unrecovered": 1, "never_got": 0 })),
        // 2,000 datagrams arrive during the pause. One is being read, and 1,500 fit the buffer.
        ("paused-receiver", json!({ "lost": 499, "recovered": 499, "never_got": 0 })),
    ] {
        let sessions = sessions(&format!("--scenario {scenario}"));
        let receiver = &sessions[0]["receivers"][0];
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(receiver[key], *value, "{scenario}: {key}");
        }
        let holds_message = &receiver["losses"][0]["holds_message"];
        assert_eq!(*holds_message, scenario != "lost-tsni", "{scenario}");
    }

    let paused = &sessions("--scenario long-pause")[0]["receivers"][0]["losses"][0];
    assert_eq!(paused["retransmissions"], json!([14.01]));
    let silent = &sessions("--scenario no-naks")[0];
    assert_eq!(silent["naks"]["packets"], 0);
    assert!(silent["data"]["unseen"] != 0);
    assert_eq!(silent["receivers"][0]["never_got"], silent["data"]["unseen"]);
}

#[system_test]
fn a_far_receiver_is_repaired_when_the_retransmission_reaches_it() {
    const DELAY: f64 = 0.15;

    let args = "--scenario far-receiver --loss 0.2 --nak-generation-interval 1s";
    let sessions = sessions(args);
    let seconds = |value: &Value| value.as_f64().unwrap();
    let times = |list: &Value| list.as_array().unwrap().iter().map(seconds).collect::<Vec<_>>();
    let (mut crossed, mut given_up) = (0, 0);
    for loss in sessions[0]["receivers"][0]["losses"].as_array().unwrap() {
        let [revealed, noticed, ended] =
            ["revealed", "noticed", "ended"].map(|it| seconds(&loss[it]));
        let last_nak = *times(&loss["naks"]).last().unwrap();
        assert!(noticed - revealed > DELAY - 1e-6, "{loss}");
        let is_recovered = loss["outcome"] == "recovered";
        let stops_asking = if is_recovered { ended + DELAY } else { ended };
        assert!(last_nak - DELAY < stops_asking + 1e-6, "{loss}");
        assert!(stops_asking < noticed + 1.0 + 1e-6, "{loss}");
        assert_eq!(times(&loss["retransmissions"]).contains(&ended), is_recovered, "{loss}");
        crossed += u32::from(is_recovered && last_nak > ended);
        given_up += u32::from(!is_recovered);
    }
    assert!(crossed > 100 && given_up > 10, "{crossed} crossed, {given_up} given up");
}

#[system_test]
fn a_restarted_receiver_naks_from_a_new_port() {
    let sessions = sessions("--scenario receiver-restart --loss 0.2");
    let [first, second] = &sessions[0]["receivers"].as_array().unwrap()[..] else {
        panic!("not two receivers");
    };
    assert_eq!([&first["address"], &second["address"]], ["10.2.1.10:45000", "10.2.1.10:45001"]);
    let [before, after] = [first, second].map(|it| it["losses"].as_array().unwrap());
    assert!(before.iter().all(|loss| loss["ended"].as_f64().unwrap() <= 2.0));
    assert!(before.iter().any(|loss| loss["reason"] == "receiver_exit"));
    assert!(after.iter().all(|loss| loss["noticed"].as_f64().unwrap() >= 3.0));
}

/// tshark's output: a line with these fields for each frame that matches `filter`.
fn tshark(capture: &Path, fields: &str, filter: &str) -> String {
    let mut tshark = Command::new("tshark");
    tshark.arg("-r").arg(capture).args("-o ip.check_checksum:TRUE -T fields".split(' '));
    for port in ["12965,lbmr", "14390,lbtrm", "14400,lbtrm"] {
        tshark.args(["-d", &format!("udp.port=={port}")]);
    }
    stdout(tshark.args(["-Y", filter]).args(fields.split(' ').flat_map(|field| ["-e", field])))
}

#[system_test(Tool("tshark"))]
fn tshark_decodes_each_fault() {
    let decode = |scenario: &str, fields: &str, filter: &str| {
        let simulated = Simulated::from_flags(&format!("--scenario {scenario}"));
        let sound = format!("{filter} && !_ws.malformed && !(ip.checksum.status == 0)");
        let lines = tshark(&simulated.capture, fields, &sound);
        (
            list(&simulated.truth()["sessions"]).to_vec(),
            lines.lines().map(str::to_owned).collect::<Vec<_>>(),
        )
    };
    let distinct = |lines: &[String]| lines.iter().cloned().collect::<BTreeSet<_>>();

    // 100 messages on two topics, and then a TSNI every 5 s.
    let (truth, tsnis) =
        decode("lost-tsni --rate 20", "lbtrm.data.sqn lbmc.tsni.tsni_rec.sqn", "lbmc.tsni");
    assert_eq!(tsnis, [100, 101, 102, 103].map(|sqn| format!("{sqn:#010x}\t49,49")));
    assert_eq!(truth[0]["data"]["tsnis"], 4);

    let (truth, errors) = decode("firewall --rate 500", "ip.src icmp.type icmp.code", "icmp");
    assert_eq!(truth[0]["firewall_errors"], errors.len());
    assert_eq!(distinct(&errors), ["10.1.1.1,10.2.1.10\t3\t3".to_owned()].into());

    let (truth, tagged) = decode("two-vlans --rate 20", "vlan.id lbtrm.hdr.session_id", "lbtrm");
    let of_session = |it: &Value| format!("{}\t0x{}", it["vlan"], session_id(it));
    assert_eq!(distinct(&tagged), truth.iter().map(of_session).collect());

    let (truth, senders) = decode(
        "stray-sm --rate 20",
        "ip.src udp.srcport lbtrm.hdr.ucast_port lbtrm.hdr.session_id",
        "lbtrm.sm",
    );
    let (own, stray): (Vec<_>, Vec<_>) =
        senders.iter().partition(|it| it.ends_with(session_id(&truth[0])));
    assert_eq!(stray.len(), 1);
    assert_eq!(stray[0].rsplit_once('\t').unwrap().0, own[0].rsplit_once('\t').unwrap().0);

    let originals = "lbtrm.data && lbtrm.data.flags_fec_type.rx == 0";
    let (_, copies) = decode("mirror-copies --rate 20", "lbtrm.data.sqn ip.id", originals);
    assert_eq!((copies.len(), distinct(&copies).len()), (200, 200));

    let (_, sqns) = decode("reordered --rate 500", "lbtrm.data.sqn", originals);
    assert_eq!(distinct(&sqns).len(), 2500);
    assert!(!sqns.is_sorted());
}

fn session_id(session: &Value) -> &str {
    text(&session["source"]).split(':').nth(3).unwrap()
}

#[system_test(Tool("tshark"))]
fn tshark_counts_what_the_truth_counts() {
    const FIELDS: &str = "lbtrm.hdr.session_id lbtrm.hdr.type lbtrm.data.flags_fec_type.rx \
        lbtrm.nak.list.nak lbtrm.ncf.list.ncf lbmc.tidx lbmc.frag.offset lbmr.tir.name \
        icmp.checksum.status ip.checksum.status _ws.malformed";

    for scenario in ["fragments --loss 0.05 --rate 50", "exit --rate 200"] {
        let simulated = Simulated::from_flags(&format!("--scenario {scenario}"));
        let decoded = tshark(&simulated.capture, FIELDS, "frame");
        let rows: Vec<Row> = decoded.lines().map(Row::new).collect();
        assert!(rows.iter().all(|row| row.is_sound), "{scenario}");
        for session in list(&simulated.truth()["sessions"]) {
            compare_with_tshark(session, &rows);
        }
    }
}

struct Row<'a> {
    session_id: &'a str,
    kind: &'a str,
    entries: usize,
    /// The topic index of each message that starts in this frame.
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
    let id = session_id(session);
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
