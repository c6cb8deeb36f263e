//! The daemon, on captures and on the demo's traffic.

mod access;
mod api;
mod demo;
mod events;
mod lifecycle;
mod metrics;
mod service;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::command::{sensor, stdout};
use crate::support::daemon::{Daemon, eventually};
use crate::support::needs::reference_file;
use crate::support::pcap::{self, Frame};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    [
        access::trials(),
        api::trials(),
        demo::trials(),
        events::trials(),
        lifecycle::trials(),
        metrics::trials(),
        service::trials(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A source that exits after two seconds, and leaves losses behind.
pub const EARLY_EXIT: &str = r#"
    duration = "3s"
    sources = [{ rate = 200, send_for = "2s", linger = "0s" }]
    receivers = [{ loss = [{ rate = 0.3 }] }]
"#;

pub fn reading(capture: impl AsRef<Path>) -> Command {
    let mut command = sensor();
    command.args(["run", "--read"]).arg(capture.as_ref());
    command
}

fn on_reference() -> Daemon {
    Daemon::start(&mut reading(reference_file("test.pcap"))).ready()
}

/// A simulated capture, in a folder of its own.
pub struct Simulated {
    folder: TempDir,
    pub capture: PathBuf,
}

impl Simulated {
    pub fn new(scenario: &str) -> Simulated {
        let folder = TempDir::new().unwrap();
        let simulated = Simulated { capture: folder.path().join("capture.pcap"), folder };
        let scenario = simulated.file("scenario.toml", scenario);
        let mut simulate = sensor();
        simulate.args(["simulate", "--scenario-file"]).arg(scenario);
        stdout(simulate.arg("--out").arg(&simulated.capture));
        simulated
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn truth(&self) -> Value {
        let path = self.capture.with_added_extension("truth.json");
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    }
}

/// A daemon that reads standard input, and gets its frames when the test says so.
pub struct Piped {
    pub daemon: Daemon,
    input: std::io::PipeWriter,
    frames: Vec<Frame>,
    sent: usize,
}

impl Piped {
    pub fn start(simulated: &Simulated, config: &str) -> Piped {
        Piped::start_with(reading("-"), simulated, config)
    }

    /// The config is `config.toml` in the capture's folder.
    pub fn start_with(mut command: Command, simulated: &Simulated, config: &str) -> Piped {
        let (output, mut input) = std::io::pipe().unwrap();
        input.write_all(&pcap::encode([])).unwrap();
        command.arg("--config").arg(simulated.file("config.toml", config));
        let daemon = Daemon::start(command.stdin(Stdio::from(output)));
        Piped { daemon, input, frames: pcap::read(&simulated.capture), sent: 0 }
    }

    /// Sends the frames of the first `seconds`, and waits until all but the last second shows.
    pub fn send_until(&mut self, seconds: u64) {
        let start = self.frames[0].time;
        let count = |seconds| {
            self.frames.partition_point(|f| f.time < start + Duration::from_secs(seconds))
        };
        let (shown, end) = (count(seconds - 1), count(seconds));
        let bytes = pcap::encode(&self.frames[self.sent..end]);
        self.input.write_all(&bytes[pcap::FILE_HEADER_BYTES..]).unwrap();
        self.sent = end;
        eventually("the frames to show", || {
            let frames = self.daemon.json("/api/v1/report")["capture"]["frames"].as_u64()?;
            (frames >= shown as u64).then_some(())
        });
    }

    pub fn finish(mut self) -> Daemon {
        let bytes = pcap::encode(&self.frames[self.sent..]);
        self.input.write_all(&bytes[pcap::FILE_HEADER_BYTES..]).unwrap();
        drop(self.input);
        self.daemon.ready()
    }
}
