//! `--um-config` and `--um-stats`, and config files as editors save them.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::reference::{EXITED_SOURCE, RECEIVER, SILENT_SOURCE, session};
use crate::support::*;

/// A scenario whose first source exits with no ICMP error. The capture ends before UM's default
/// activity timeout does.
const SCENARIO: &str = "duration = '12s'
            [[sources]]\nrate = 50\nsend_for = '2s'\nlinger = '2s'\nicmp = false
            [[sources]]\nrate = 10\nfirst_port = 14399
            [[receivers]]\nloss = [{ rate = 0.1 }]";

/// An `analyze` command that passes `bytes` as the file for `flag`.
fn analyze_with(simulated: &Simulated, flag: &str, bytes: impl AsRef<[u8]>) -> Command {
    let mut command = simulated.analyze();
    command.arg(flag).arg(simulated.file("input", bytes));
    command
}

fn first_session(simulated: &Simulated, flag: &str, bytes: impl AsRef<[u8]>) -> Value {
    json(analyze_with(simulated, flag, bytes).arg("--json"))["sessions"][0].take()
}

/// A record of the first session's receiver, as lbmmon would print it.
fn record(simulated: &Simulated, application: &str) -> String {
    let session = simulated.report()["sessions"][0].take();
    let (source, naks) = (session["source"].as_str().unwrap(), &session["naks"]);
    format!(
        "Receiver statistics received from {application} at 192.0.2.7, process ID=1f, \
         object ID=a0, sent Mon Jan  5 09:30:10 2026\nSource: {source}\nTransport: LBT-RM\n\
         \tLBT-RM NAK packets sent : {}\n\tLBT-RM NAKs sent : {}\n\
         \tLBT-RM LBM messages received with uninteresting topic : 1234\n\n",
        naks["packets"], naks["sequence_numbers"]
    )
}

/// The text in each encoding in which an editor may save it.
fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        text.into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.replace('\n', "\r").into(),
        text.chars().map(|latin1| latin1 as u8).collect(),
        windows.into(),
    ]
}

fn xml(timeouts: &[u32]) -> String {
    let application = |timeout| {
        format!(
            r#"<application><contexts><context><receivers><topic><options type="receiver">
            <option name="transport_lbtrm_activity_timeout" default-value="{timeout}"/>
            </options></topic></receivers></context></contexts></application>"#
        )
    };
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!-- Zürich -->\n\
         <um-configuration><applications>{}</applications></um-configuration>",
        timeouts.iter().map(application).collect::<String>()
    )
}

fn on_reference(flag: &str, file: &str) -> Command {
    let mut command = sensor();
    command.arg("analyze").arg(reference_capture()).arg(flag).arg(reference_file(file));
    command
}

#[system_test(Reference)]
fn the_reference_config_turns_silence_into_an_exit() {
    let report = json(on_reference("--um-config", "demo.cfg").arg("--json"));
    assert_eq!(session(&report, SILENT_SOURCE)["exit"]["evidence"], "silence");
}

#[system_test]
fn configs_are_read_however_they_are_saved() {
    let simulated = Simulated::new(SCENARIO);
    assert_ne!(simulated.report()["sessions"][0]["state"], "exited");
    for (flag, text) in [
        ("--config", "[timers] # Zürich\nactivity_timeout = '5s'\n"),
        ("--um-config", "receiver transport_lbtrm_activity_timeout 5000\n# Zürich\n"),
        ("--um-config", &xml(&[5000])),
    ] {
        for bytes in as_saved(text) {
            assert_eq!(first_session(&simulated, flag, &bytes)["state"], "exited", "{bytes:?}");
        }
    }
}

#[system_test]
fn the_application_with_the_longest_timeout_sets_the_timers() {
    let simulated = Simulated::new(SCENARIO);
    assert_eq!(first_session(&simulated, "--um-config", xml(&[5000, 6000]))["state"], "exited");
    assert_ne!(
        first_session(&simulated, "--um-config", xml(&[5000, 30000, 6000]))["state"],
        "exited"
    );
}

#[system_test]
fn an_included_file_sets_the_timers() {
    let simulated = Simulated::new(SCENARIO);
    let main = r#"<um-configuration><include xmlns="http://www.w3.org/2001/XInclude"
        href="timers.xml"/></um-configuration>"#;
    let message = refusal(&mut analyze_with(&simulated, "--um-config", main));
    assert!(message.contains("timers.xml` is not read"), "{message}");
    let included =
        xml(&[5000]).replace("<um-configuration>", "").replace("</um-configuration>", "");
    for bytes in as_saved(&included) {
        simulated.file("timers.xml", bytes);
        assert_eq!(first_session(&simulated, "--um-config", main)["state"], "exited");
    }
}

#[system_test]
fn an_unknown_um_application_is_pointed_out() {
    let simulated = Simulated::new(SCENARIO);
    let [config, inventory] = ["sensor.toml", "inventory.toml"].map(|it| simulated.path(it));
    std::fs::write(&config, format!("[inventory]\nfile = {inventory:?}")).unwrap();
    let um_config = xml(&[5000]).replace("<application>", "<application name='algo'>");
    let mut analyze = analyze_with(&simulated, "--um-config", &um_config);
    analyze.arg("--config").arg(&config);
    let mut check = sensor();
    check
        .arg("check-config")
        .arg(&config)
        .arg("--um-config")
        .arg(simulated.file("input", um_config));
    let warnings = |command: &mut Command| {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(warnings(&mut analyze).contains("cannot read the inventory"));
    for (name, is_unknown) in [("algo", false), ("Algo", true)] {
        let text =
            format!("[[entries]] # Zürich\naddress = '10.0.0.0/8'\num_application = '{name}'");
        for bytes in as_saved(&text) {
            std::fs::write(&inventory, bytes).unwrap();
            for command in [&mut analyze, &mut check] {
                let warnings = warnings(command);
                assert_eq!(warnings.contains("um_application"), is_unknown, "{warnings}");
            }
        }
    }
}

#[system_test]
fn the_wrong_file_is_refused() {
    let simulated = Simulated::new(SCENARIO);
    let capture = std::fs::read(&simulated.capture).unwrap();
    for (flag, bytes, cause) in [
        ("--um-config", &capture[..], "is not text"),
        ("--config", &capture[..], "is not text"),
        ("--um-config", b"[timers]\nactivity_timeout = '5s'", "no UM config"),
        ("--um-config", b"source transport_lbtrm_sm_minimum_interval 20000", "is above"),
        ("--um-stats", &capture[..], "no lbmmon log"),
        ("--um-stats", b"", "no lbmmon log"),
    ] {
        let message = refusal(&mut analyze_with(&simulated, flag, bytes));
        assert!(message.contains(cause), "{message}");
    }
}

#[system_test(Reference)]
fn the_reference_log_names_the_applications() {
    let report = json(on_reference("--um-stats", "lbmmon.log").arg("--json"));
    for (source, publisher, lost, naks, uninteresting, matched_by) in [
        (SILENT_SOURCE, "lbmsrc", 487, 598, 0, "counters"),
        // The subscriber's last log record was written before it sent its last three NAKs.
        (EXITED_SOURCE, "lbmmsrc", 514, 719, 2495, "other_session"),
    ] {
        let um = &session(&report, source)["um"];
        assert_eq!(um["publisher"]["application"], publisher);
        assert_eq!(um["publisher"]["monitoring_address"], "10.29.3.121");
        let [lossy, healthy] = list(&um["subscribers"]) else { panic!("{um}") };
        let fields = "application receiver matched_by lost naks uninteresting_messages";
        assert_eq!(
            fields.split(' ').map(|field| lossy[field].clone()).collect::<Value>(),
            json!(["lbmrcv", RECEIVER, matched_by, lost, naks, uninteresting])
        );
        assert_eq!(healthy["application"], "lbmwrcv");
        assert_eq!(healthy["receiver"], Value::Null);
    }
    let mut findings = list(&report["findings"]).iter();
    let shared = findings.find(|finding| finding["code"] == "topics_share_session").unwrap();
    assert!(shared["evidence"].as_str().unwrap().contains("lbmrcv at 10.29.3.101"), "{shared}");
}

#[system_test(Reference)]
fn the_reference_log_is_shown_beside_the_captured_counts() {
    let text = stdout(&mut on_reference("--um-stats", "lbmmon.log"));
    for fact in [
        "retransmissions 541 / 541",
        "ignored 57 / 54",
        "lost 514 / 514",
        "NAKs 719 / 722",
        "unrecovered 2 / 6",
        "slowest recovery in ms 3,228 / 3,228",
        "unwanted topics 2,495",
    ] {
        assert!(text.contains(fact), "{fact:?} is missing:\n{text}");
    }
}

#[system_test]
fn a_log_of_another_run_is_pointed_out() {
    let simulated = Simulated::new(SCENARIO);
    let log = record(&simulated, "prices").replace("LBTRM:10.", "LBTRM:11.");
    let output = analyze_with(&simulated, "--um-stats", log).output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("matches no session"));
    assert!(!String::from_utf8_lossy(&output.stdout).contains("prices"));
}

#[system_test]
fn a_log_is_read_however_it_is_saved_or_cut() {
    let simulated = Simulated::new(SCENARIO);
    let record = record(&simulated, "prices");
    let cut = record.replace("1234", "1") + &record + record.trim_end().trim_end_matches("34");
    for bytes in as_saved(&record).into_iter().chain([cut.into()]) {
        let session = first_session(&simulated, "--um-stats", bytes);
        let subscriber = &session["um"]["subscribers"][0];
        assert_eq!(subscriber["uninteresting_messages"], 1234);
        assert_eq!(subscriber["process_id"], 31);
        assert_eq!(subscriber["receiver"].as_str(), session["receivers"][0]["address"].as_str());
    }
}

#[system_test]
fn subscribers_that_look_alike_are_not_guessed() {
    let simulated = Simulated::new(SCENARIO);
    let session =
        first_session(&simulated, "--um-stats", record(&simulated, "a") + &record(&simulated, "b"));
    let subscribers = list(&session["um"]["subscribers"]);
    assert_eq!(subscribers.len(), 2);
    assert!(subscribers.iter().all(|subscriber| subscriber["receiver"].is_null()));
}

#[system_test]
fn names_from_the_log_stay_text() {
    let simulated = Simulated::new(SCENARIO);
    let text = stdout(&mut analyze_with(
        &simulated,
        "--um-stats",
        record(&simulated, "a\x1b[2J\u{202e}\rb"),
    ));
    assert!(text.contains("Subscriber a?[2J??b at 192.0.2.7"), "{text}");
}
