//! The map of the plant, the causes of deafness, and capacity.

mod bounds;
mod bridge;
mod capacity;
mod deafness;

use std::collections::BTreeSet;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn finding<'a>(report: &'a Value, code: &str) -> Option<&'a Value> {
    list(&report["findings"]).iter().find(|it| it["code"] == code)
}

fn map_warning(report: &Value) -> &str {
    let mut warnings = list(&report["capture"]["warnings"]).iter();
    text(&warnings.find(|it| it["code"] == "map_incomplete").unwrap()["message"])
}

#[system_test(Reference)]
fn the_reference_capture_gives_its_map_and_when_its_sources_went() {
    let report = analyze(reference_capture());
    reference::assert_map(&report);
    let frames = pcap::read(reference_capture());
    let time = |frame: usize| {
        jiff::Timestamp::from_nanosecond(frames[frame - 1].time.as_nanos() as i128).unwrap()
    };
    let times = |it: &Value| {
        ["after", "before"].map(|end| text(&it[end]).parse::<jiff::Timestamp>().unwrap())
    };
    let [silent, refusing] = list(&report["departures"]) else {
        panic!("{}", report["departures"])
    };
    assert_eq!(
        (text(&silent["source"]), times(silent)),
        (reference::SILENT_SOURCE, [time(12038), time(12039)])
    );
    assert_eq!(times(refusing)[0], time(11924));
    assert_eq!(refusing["before"], report["sessions"][1]["exit"]["before"]);
}

#[system_test(Tool("tshark"))]
fn tshark_reads_the_same_map_from_the_simulator() {
    let simulated = Simulated::from_flags("--scenario deaf-subscribers");
    let tshark = |filter: &str, fields: &[&str]| {
        let mut command = Command::new("tshark");
        command.arg("-r").arg(&simulated.capture).args([
            "-o",
            "ip.check_checksum:TRUE",
            "-T",
            "fields",
            "-Y",
            filter,
        ]);
        command.args(["-d", "udp.port==12965,lbmr"]).args(fields.iter().flat_map(|it| ["-e", it]));
        // tshark 4.0 shows a pattern with the byte for its type before it.
        Vec::from_iter(stdout(&mut command).lines().map(|it| it.replace('\u{1}', "")))
    };
    let report = simulated.report();
    let pairs = |rows: &str, name: &str, hosts: &str| {
        let pair = |it: &Value, host| {
            format!("{}\t{}", text(host), text(&it[name]).split(':').next().unwrap())
        };
        BTreeSet::from_iter(
            list(&report[rows])
                .iter()
                .flat_map(|it| list(&it[hosts]).iter().map(|host| pair(it, host))),
        )
    };
    let distinct = |filter, fields: &[&str]| BTreeSet::from_iter(tshark(filter, fields));
    assert_eq!(
        tshark(
            "_ws.malformed || ip.checksum.status == 0 || igmp.checksum.status == 0",
            &["frame.number"]
        ),
        [""; 0]
    );
    assert_eq!(
        pairs("groups", "group", "members"),
        distinct("igmp.type == 0x22", &["ip.src", "igmp.maddr"])
    );
    assert_eq!(
        pairs("patterns", "pattern", "queried_by"),
        distinct("lbmr.tqr.pattern", &["ip.src", "lbmr.tqr.pattern"])
    );
    let mut asked = distinct("lbmr.tqr.name", &["ip.src", "lbmr.tqr.name"]);
    asked.extend(["10.2.1.10\tprices.0.1", "10.2.1.11\tprices.0.1"].map(str::to_owned));
    assert_eq!(pairs("topics", "name", "queried_by"), asked);
    assert_eq!(report["map"]["resolution_packets"], tshark("lbmr", &["frame.number"]).len());
    assert_eq!(
        report["map"]["igmp_queries"],
        tshark("igmp.type == 0x11 && igmp.qqic == 20", &["frame.number"]).len()
    );
}

#[system_test]
fn a_final_advertisement_says_when_a_source_went() {
    let report = Simulated::new(
        r#"sources = [{ rate = 20, topics = 2, send_for = "8s", linger = "2500ms", final_advertisements = true }]"#,
    )
    .report();
    let gone = &report["departures"][0];
    assert_eq!(
        [&gone["evidence"], &gone["before"]],
        ["final_advertisement", "2026-01-05T14:30:10.500000Z"]
    );
}

#[system_test]
fn the_map_outlasts_a_kill() {
    let simulated = Simulated::from_flags("--scenario deaf-subscribers --duration 30s");
    let map = |report: Value| {
        let of = |rows: &str, fields: [&str; 2]| {
            Vec::from_iter(
                list(&report[rows]).iter().map(|it| fields.map(|field| it[field].clone())),
            )
        };
        let members = list(&report["groups"])
            .iter()
            .map(|it| &it["members"])
            .filter(|it| !list(it).is_empty());
        json!([
            report["topics"],
            report["patterns"],
            of("contexts", ["id", "address"]),
            Vec::from_iter(members)
        ])
    };
    let mut first =
        Daemon::start(&mut simulated.sensor("run --read capture.pcap --state-dir state")).ready();
    let before = map(first.report());
    first.end_with(Signal::SIGKILL);
    pcap::write(
        simulated.path("data.pcap"),
        simulated.frames().iter().filter(|it| it.bytes[36..38] == 14400_u16.to_be_bytes()),
    );
    let second =
        Daemon::start(&mut simulated.sensor("run --read data.pcap --state-dir state")).ready();
    assert_eq!(list(&before[0]).len(), 6);
    assert_eq!(map(second.report()), before);
}

#[system_test]
fn topics_groups_and_hosts_link_to_each_other() {
    let daemon = Simulated::from_flags("--scenario deaf-subscribers").daemon();
    let (topic, group, host) =
        ("topics?name=news.0.0", "groups/224.10.20.10", "receivers/10.2.1.22");
    for (page, links) in [
        (topic, [group, host]),
        (group, [topic, host]),
        (host, [topic, group]),
        ("plant", [group, host]),
    ] {
        let page = daemon.text(&format!("/{page}"));
        assert!(page.contains("A lower bound"));
        links.iter().for_each(|link| assert!(page.contains(&format!("{link}\"")), "{link}"));
    }
    assert!(daemon.text("/topics?name=pirces.0.0").contains("no advertisement has been seen"));
    let names = |route: &str| {
        Vec::from_iter(
            daemon.list(&format!("/api/v1/{route}"), "topics").iter().map(|it| it["name"].clone()),
        )
    };
    assert_eq!(names("topics?host=10.2.1.11"), ["prices.0.0", "prices.0.1"]);
    assert_eq!(names("topics?name=prices&offset=1&limit=1"), ["prices.0.1"]);
    assert_eq!(metric(&daemon.metrics(), "lbt_map_entries", &["unresolved_topics"]), 2.0);
    assert_eq!(metric(&daemon.metrics(), "lbt_group_members", &["224.10.10.10"]), 2.0);
}

#[system_test]
fn an_alert_names_the_subscribers_and_a_page_shows_the_healthy_ones() {
    let simulated = Simulated::new(&format!(
        "{EARLY_EXIT}subscribers = [{{ count = 2, topics = ['prices.0.0'] }}]"
    ));
    let daemon = simulated.daemon();
    let alert = &daemon.firing("LbtSourceExited")[0]["annotations"];
    assert_eq!(alert["subscribers"], "10.2.1.10 and 10.2.1.11");
    let page = daemon.text(&format!("/sessions/{}", text(&alert["session"])));
    let healthy =
        page.split("Subscribers with no NAK").nth(1).unwrap().split("</tr>").next().unwrap();
    assert!(healthy.contains("10.2.1.11") && !healthy.contains("10.2.1.10"), "{healthy}");
}

/// Do not make the fixture again: it shows that the files of older releases still open.
#[system_test]
fn a_history_of_format_3_opens() {
    let folder = Folder::new();
    folder.file("history.sqlite", include_bytes!("fixtures/history-format-3.sqlite"));
    let mut command = folder.reading(&[], "history.retention = '100years'");
    let report = Daemon::start(command.args(["--state-dir", "."])).ready().report();
    let host = json!(["10.2.1.10"]);
    let lists = [
        &report["topics"][1]["queried_by"],
        &report["patterns"][0]["queried_by"],
        &report["groups"][0]["members"],
    ];
    assert_eq!(lists, [&host; 3]);
    assert_eq!(report["contexts"][1]["version"], "6.17.0.0");
}
