//! A simulated plant that a test can change, and what the sensor makes of it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::command::{analyze, json, sensor, stdout};
use crate::support::daemon::Daemon;

#[derive(Clone)]
pub struct Plant(pub Value);

impl Plant {
    pub fn named(scenario: &str) -> Plant {
        let printed =
            stdout(sensor().args(["simulate", "--print-scenario", "--scenario", scenario]));
        Plant(toml::from_str(&printed).unwrap())
    }

    /// Sets keys on every group of `sources` or `receivers`. Null takes a key out.
    pub fn with(mut self, table: &str, keys: Value) -> Plant {
        for group in self.0[table].as_array_mut().unwrap() {
            let group = group.as_object_mut().unwrap();
            group.extend(keys.as_object().unwrap().clone());
            group.retain(|_, value| !value.is_null());
        }
        self
    }

    pub fn sources(self, keys: Value) -> Plant {
        self.with("sources", keys)
    }

    pub fn receivers(self, keys: Value) -> Plant {
        self.with("receivers", keys)
    }

    pub fn loss(self, rate: f64) -> Plant {
        self.receivers(json!({ "loss": [{ "rate": rate }] }))
    }

    pub fn lasting(mut self, duration: &str) -> Plant {
        self.0["duration"] = json!(duration);
        self
    }

    pub fn run(&self) -> Run {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("plant.toml"), toml::to_string(&self.0).unwrap()).unwrap();
        let simulate =
            ["simulate", "--scenario-file", "plant.toml", "--out", "a.pcap", "--no-loss-list"];
        stdout(sensor().current_dir(&dir).args(simulate));
        Run { capture: dir.path().join("a.pcap"), dir }
    }
}

pub struct Run {
    pub capture: PathBuf,
    pub dir: TempDir,
}

impl Run {
    pub fn report(&self) -> Value {
        analyze(&self.capture)
    }

    pub fn analyze(&self) -> Command {
        let mut command = sensor();
        command.arg("analyze").arg(&self.capture);
        command
    }

    /// With this text as the UM config file.
    pub fn report_with_um(&self, config: &str) -> Value {
        let file = self.dir.path().join("um.cfg");
        fs::write(&file, config).unwrap();
        json(self.analyze().args(["--json", "--um-config"]).arg(file))
    }

    pub fn truth(&self) -> Value {
        serde_json::from_slice(&fs::read(self.dir.path().join("a.pcap.truth.json")).unwrap())
            .unwrap()
    }

    pub fn daemon(&self) -> Daemon {
        Daemon::start(sensor().args(["run", "--read"]).arg(&self.capture)).ready()
    }

    /// Those that fire at the end, and those that fired and were withdrawn.
    pub fn alerts(&self) -> Vec<Value> {
        items(&self.daemon().json("/api/v1/alerts")["alerts"]).to_vec()
    }
}

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn finding<'a>(report: &'a Value, code: &str) -> Option<&'a Value> {
    items(&report["findings"]).iter().find(|finding| finding["code"] == code)
}

#[track_caller]
pub fn assert_in_range(session: &Value, timer: &str, true_value: f64) {
    let range = &session["timers"][timer];
    let (min, max) =
        (range["min"].as_f64().expect(timer), range["max"].as_f64().unwrap_or(f64::MAX));
    assert!((min..=max).contains(&true_value), "{timer} is {true_value}, not {range}");
}
