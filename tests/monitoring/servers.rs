//! Prometheus and Alertmanager on the shipped configs, with shorter times. They take their usual
//! ports, so they need a network namespace.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::deployed_text;
use crate::support::*;

pub const ALERTMANAGER_URL: &str = "http://127.0.0.1:9093";
/// Replaces the one-minute range in the recording rules, to keep the test short.
pub const WINDOW: &str = "3s";

pub struct Server {
    child: Process,
    url: &'static str,
}

fn edited(path: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(deployed_text(path), |text, (from, to)| {
        assert!(text.contains(from), "{path} has no {from}");
        text.replace(from, to)
    })
}

impl Server {
    pub fn alertmanager(folder: &Folder) -> Server {
        Server::alertmanager_waiting(folder, "wait: 1s")
    }

    pub fn alertmanager_waiting(folder: &Folder, group_wait: &str) -> Server {
        let edits = [("wait: 10s", group_wait), ("interval: 1m", "interval: 1s")];
        let config = folder.file("am.yml", edited("alertmanager/alertmanager.yml", &edits));
        let mut command = Command::new("prometheus-alertmanager");
        command.arg("--config.file").arg(config).arg("--storage.path").arg(folder.path("am"));
        command.args(["--web.listen-address=127.0.0.1:9093", "--cluster.listen-address="]);
        Server::start(&mut command, ALERTMANAGER_URL, "/api/v2/status")
    }

    pub fn prometheus(folder: &Folder, instances: &[&str]) -> Server {
        let (range, offset) = (format!("[{WINDOW}]"), format!("offset {WINDOW}"));
        let edits = [
            ("15s", "500ms"),
            ("[1m]", &range),
            ("offset 1m", &offset),
            ("offset 30s", "offset 1s"),
        ];
        folder.file("lbt-sensor.rules.yml", edited("prometheus/lbt-sensor.rules.yml", &edits));
        let targets = format!("{instances:?}");
        let edits = [("15s", "500ms"), (r#"["127.0.0.1:19780"]"#, &targets)];
        let config = folder.file("prometheus.yml", edited("prometheus/prometheus.yml", &edits));
        let mut command = Command::new("prometheus");
        command
            .arg("--config.file")
            .arg(config)
            .arg("--storage.tsdb.path")
            .arg(folder.path("tsdb"));
        command.arg("--web.listen-address=127.0.0.1:9090");
        Server::start(&mut command, "http://127.0.0.1:9090", "/api/v1/labels")
    }

    fn start(command: &mut Command, url: &'static str, probe: &str) -> Server {
        let child = Process(command.stderr(Stdio::null()).spawn().unwrap());
        let mut server = Server { child, url };
        eventually(url, || {
            assert!(server.child.0.try_wait().unwrap().is_none(), "{command:?} ended");
            server.get(probe, &[])
        });
        server
    }

    /// The JSON answer, or `None` if the request fails.
    pub fn get(&self, path: &str, query: &[(&str, &str)]) -> Option<Value> {
        let request = ureq::get(format!("{}{path}", self.url)).query_pairs(query.iter().copied());
        serde_json::from_reader(request.call().ok()?.into_body().into_reader()).ok()
    }

    /// Every number that `expr` gave in the last two minutes.
    pub fn values(&self, expr: &str) -> Vec<f64> {
        let now = jiff::Timestamp::now().as_second() + 1;
        let (start, end) = ((now - 120).to_string(), now.to_string());
        let query = [("query", expr), ("start", &start), ("end", &end), ("step", "0.5")];
        let answer = self.get("/api/v1/query_range", &query);
        let answer = answer.unwrap_or_else(|| panic!("Prometheus refuses {expr}"));
        let series = list(&answer["data"]["result"]).iter();
        let samples = series.flat_map(|series| list(&series["values"]));
        let values = samples.map(|sample| sample[1].as_str().unwrap().parse::<f64>().unwrap());
        values.filter(|value| !value.is_nan()).collect()
    }
}
