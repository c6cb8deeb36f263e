//! One page for each real incident, and none otherwise.

mod feeds;
mod incidents;
mod pager;
mod pairs;
mod restarts;
mod scenarios;

use serde_json::Value;

use crate::support::*;

/// A daemon that has read a simulated capture, with an inventory and a history.
struct Shift {
    daemon: Daemon,
    simulated: Simulated,
}

impl Shift {
    fn new(scenario: &str, inventory: &str) -> Shift {
        let simulated = Simulated::new(scenario);
        simulated.file("inventory.toml", inventory);
        let mut command = simulated.run("inventory.file = 'inventory.toml'");
        command.args(["--read", "capture.pcap", "--state-dir", "state"]);
        Shift { daemon: Daemon::start(&mut command).ready(), simulated }
    }

    /// The stored alerts that a search finds, oldest first.
    fn search(&self, query: &str) -> Vec<Value> {
        self.daemon
            .list(&format!("/api/v1/history/alerts?order=oldest&limit=1000&{query}"), "alerts")
    }

    fn named(&self, name: &str) -> Vec<Value> {
        let mut alerts = self.search("");
        alerts.retain(|alert| alert["labels"]["alertname"] == name);
        alerts
    }

    fn above_info(&self) -> Vec<Value> {
        let mut alerts = self.search("");
        alerts.retain(|alert| alert["labels"]["severity"] != "info");
        alerts
    }

    /// The alerts that the shipped Alertmanager config sends to the pager.
    fn pages(&self) -> Vec<Value> {
        let mut alerts = self.search("");
        alerts.retain(|it| {
            it["labels"]["severity"] == "critical" && note(it, "incident_role") == "lead"
        });
        alerts
    }

    /// The source strings of the sessions in a stored alert's evidence.
    fn evidence(&self, alert: &Value) -> Vec<String> {
        let stored = self.daemon.json(&format!("/api/v1/history/alerts/{}", alert["id"]));
        list(&stored["evidence"]["sessions"])
            .iter()
            .map(|it| text(&it["source"]).to_owned())
            .collect()
    }
}

#[track_caller]
fn note<'a>(alert: &'a Value, name: &str) -> &'a str {
    text(&alert["annotations"][name])
}

#[track_caller]
fn only(mut alerts: Vec<Value>) -> Value {
    assert_eq!(alerts.len(), 1, "{alerts:#?}");
    alerts.remove(0)
}

#[track_caller]
fn assert_none(alerts: Vec<Value>) {
    assert!(alerts.is_empty(), "{alerts:#?}");
}

/// Seconds from the start of every simulation.
fn second(time: &Value) -> f64 {
    let start: jiff::Timestamp = "2026-01-05T14:30:00Z".parse().unwrap();
    text(time).parse::<jiff::Timestamp>().unwrap().duration_since(start).as_secs_f64()
}

#[track_caller]
fn assert_between(time: &Value, from: f64, to: f64) {
    assert!((from..=to).contains(&second(time)), "{time} is not {from} to {to} s after the start");
}
