//! `lbt-sensor inventory`.

use serde_json::{Value, json};

use crate::support::*;

/// Two sources share a host and a group, one has an odd topic name, and one advertises no topic.
const SCENARIO: &str = r#"
    duration = "3s"
    sources = [
        { name = "eq", count = 2, per_host = 2, groups = 1, rate = 100, topics = 2 },
        { name = "\"]]\\*\n[[entries]]\u001b[2J\u202e=ü", first_host = "10.1.2.10", first_group = "239.1.2.1", rate = 100 },
        { name = "quiet", first_host = "10.1.3.10", first_group = "239.1.3.1", rate = 100, advertise = false },
    ]
    receivers = [{ count = 2, loss = [{ rate = 0.05 }] }]
"#;

fn entries(draft: &str) -> Vec<Value> {
    toml::from_str::<Value>(draft).unwrap()["entries"].as_array().cloned().unwrap_or_default()
}

/// Makes `draft` the inventory of `config.toml`.
fn install(folder: &Folder, draft: &str) {
    folder.file("inventory.toml", draft);
    folder.file("config.toml", "inventory.file = 'inventory.toml'");
    stdout(&mut folder.sensor("check-config config.toml"));
}

#[system_test]
fn a_draft_loads_and_names_every_source_and_receiver() {
    let plant = Simulated::new(SCENARIO);
    let draft = stdout(&mut plant.sensor("inventory capture.pcap"));
    assert!(!draft.contains(['\x1b', '\u{202e}']), "{draft}");
    let addresses = Vec::from_iter(entries(&draft).iter().map(|it| it["address"].clone()));
    assert_eq!(
        addresses,
        ["10.1.1.10:14390", "10.1.1.10:14391", "10.1.2.10", "10.1.3.10", "10.2.1.10", "10.2.1.11"]
    );

    install(&plant, &draft);
    let report = json(plant.analyze().args(["--json", "--config", "config.toml"]));
    let sessions = list(&report["sessions"]);
    assert_eq!(sessions.len(), list(&plant.truth()["sessions"]).len());
    for (session, entry) in sessions.iter().zip(entries(&draft)) {
        assert_eq!(session["inventory"]["names"], json!([entry["name"]]));
        assert!(
            list(&session["receivers"]).iter().all(|it| list(&it["inventory"]["names"]).len() == 1)
        );
    }
}

#[system_test(Reference)]
fn the_reference_capture_has_two_sources_and_one_receiver_host() {
    let draft = stdout(sensor().arg("inventory").arg(reference_capture()));
    let entries = entries(&draft);
    let addresses = Vec::from_iter(entries.iter().map(|it| &it["address"]));
    assert_eq!(addresses, ["10.29.4.121:12090", "10.29.4.121:12091", "10.29.4.101"]);
    assert_eq!(entries[0]["group"], "239.101.3.10:14400");
}

#[system_test]
fn a_sensor_gives_the_same_draft_as_its_capture() {
    // More sessions than one request asks for.
    let plant = Simulated::new(
        "duration = '2s'\nsources = [{ count = 1100, per_host = 10, rate = 3 }]\nreceivers = [{ loss = [{ rate = 0.1 }] }]",
    );
    plant.file("token", "0123456789abcdef0123");
    let daemon =
        Daemon::start(plant.run("server.token_file = 'token'").args(["--read", "capture.pcap"]))
            .ready();
    let draft = stdout(&mut plant.sensor(&format!("inventory {} --token-file token", daemon.url)));
    assert_eq!(entries(&draft).len(), 1100 + 1);
    assert_eq!(draft, stdout(&mut plant.sensor("inventory capture.pcap")));
    assert!(refusal(sensor().args(["inventory", &daemon.url])).contains("--token-file"));
}

#[system_test]
fn unnamed_drafts_only_what_is_new() {
    let plant = Simulated::new(SCENARIO);
    install(
        &plant,
        "entries = [{ name = 'a', address = '10.1.1.10' }, { name = 'b', address = '10.2.1.10' }]",
    );
    let daemon =
        Daemon::start(&mut plant.sensor("run --read capture.pcap --config config.toml")).ready();
    for input in ["capture.pcap --config config.toml", &daemon.url] {
        let draft = stdout(&mut plant.sensor(&format!("inventory --unnamed {input}")));
        let addresses = Vec::from_iter(entries(&draft).iter().map(|it| it["address"].clone()));
        assert_eq!(addresses, ["10.1.2.10", "10.1.3.10", "10.2.1.11"]);
    }
}

#[system_test]
fn bad_input_is_refused_with_its_cause() {
    let plant = Simulated::new(EARLY_EXIT);
    plant.file("empty.pcap", pcap::encode(&[]));
    plant.file("notes.txt", "no capture at all, but some text");
    plant.file("bad.toml", "inventory.file = 'notes.txt'");
    let daemon = plant.daemon();
    for (arguments, cause) in [
        ("empty.pcap", "no LBT-RM session"),
        ("notes.txt", "notes.txt"),
        ("capture.pcap --unnamed", "--config"),
        ("capture.pcap --unnamed --config bad.toml", "notes.txt"),
        ("ftp://127.0.0.1", "not a URL"),
        (&format!("{}/elsewhere", daemon.url), "a sensor's URL"),
    ] {
        let error = refusal(&mut plant.sensor(&format!("inventory {arguments}")));
        assert!(error.contains(cause), "{arguments}: {error}");
    }
}
