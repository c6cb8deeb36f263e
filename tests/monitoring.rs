//! The files for Prometheus, Alertmanager and Grafana, on the real programs.

mod dashboards;
mod many_sensors;
mod servers;
mod stack;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;
use servers::Server;

fn deployed(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(path)
}

fn deployed_text(path: &str) -> String {
    std::fs::read_to_string(deployed(path)).unwrap()
}

#[system_test(Tool("promtool"))]
fn the_rules_pass_their_cases() {
    let promtool = |arguments: [&str; 2], file: &str| {
        stdout(Command::new("promtool").args(arguments).arg(deployed(file)))
    };
    promtool(["check", "config"], "prometheus/prometheus.yml");
    promtool(["test", "rules"], "prometheus/lbt-sensor.test.yml");
}

#[system_test(Tool("amtool"))]
fn severity_picks_the_receiver() {
    let config = deployed("alertmanager/alertmanager.yml");
    stdout(Command::new("amtool").arg("check-config").arg(&config));
    for (severity, receiver) in
        [("critical", "lbt-page"), ("warning", "lbt-ticket"), ("info", "lbt-nobody")]
    {
        let mut amtool = Command::new("amtool");
        amtool.args(["config", "routes", "test", "--config.file"]).arg(&config);
        amtool.args(["alertname=LbtSourceExited", &format!("severity={severity}")]);
        assert_eq!(stdout(&mut amtool).trim(), receiver);
    }
}

#[system_test(Root, IP, ALERTMANAGER)]
fn a_quiet_mirror_mutes_only_what_follows_from_it() {
    let cases = [
        ("LbtMirrorQuiet", "a", "active"),
        ("LbtSourceSilent", "a", "suppressed"),
        ("LbtSourceMissing", "a", "suppressed"),
        ("LbtUnrecoveredLoss", "a", "active"),
        ("LbtSourceSilent", "b", "active"),
    ];
    let labels =
        |name: &str, tap: &str| json!({ "alertname": name, "severity": "critical", "tap": tap });
    with_mirror(|_| {
        let folder = Folder::new();
        let alertmanager = Server::alertmanager(&folder);
        let alerts = cases.map(|(name, tap, _)| json!({ "labels": labels(name, tap) }));
        let request = ureq::post(format!("{}/api/v2/alerts", servers::ALERTMANAGER_URL));
        request.content_type("application/json").send(Value::from(alerts).to_string()).unwrap();
        eventually("the inhibition", || {
            let alerts = alertmanager.get("/api/v2/alerts", &[])?;
            let is_as_expected = |&(name, tap, state): &(&str, &str, &str)| {
                let mut alerts = alerts.as_array().unwrap().iter();
                alerts.any(|it| it["labels"] == labels(name, tap) && it["status"]["state"] == state)
            };
            cases.iter().all(is_as_expected).then_some(())
        });
    });
}
