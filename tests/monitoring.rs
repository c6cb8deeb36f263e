//! The files for Prometheus, Alertmanager and Grafana, on the real programs.

mod dashboards;
mod many_sensors;
pub mod servers;
mod stack;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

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
fn severity_and_role_pick_the_receiver() {
    let config = deployed("alertmanager/alertmanager.yml");
    stdout(Command::new("amtool").arg("check-config").arg(&config));
    for (labels, receiver) in [
        ("severity=critical", "lbt-page"),
        ("severity=warning", "lbt-ticket"),
        ("severity=info", "lbt-nobody"),
        ("severity=critical incident=a incident_role=lead", "lbt-page"),
        ("severity=critical incident=a incident_role=follower", "lbt-ticket"),
        ("severity=warning incident=a incident_role=lead", "lbt-ticket"),
        ("severity=info incident=a incident_role=lead", "lbt-nobody"),
    ] {
        let mut amtool = Command::new("amtool");
        amtool.args(["config", "routes", "test", "--config.file"]).arg(&config);
        amtool.arg("alertname=LbtSourceExited").args(labels.split(' '));
        assert_eq!(stdout(&mut amtool).trim(), receiver, "{labels}");
    }
}
