//! Alerts on their way to people: the targets, and the inventory's labels and hours.

mod delivery;
pub mod hook;
mod hours;

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::command::{sensor, stdout};
use crate::support::pcap::{self, Frame};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    [delivery::trials(), hours::trials()].into_iter().flatten().collect()
}

/// A test's files.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn simulate(&self, scenario: &str) -> Vec<Frame> {
        let (scenario, capture) = (self.file("scenario.toml", scenario), self.path("plain.pcap"));
        stdout(
            sensor().args(["simulate", "--scenario-file"]).arg(scenario).arg("--out").arg(&capture),
        );
        pcap::read(capture)
    }

    /// `run`, with paths in `config` relative to this folder.
    pub fn run(&self, config: &str) -> Command {
        let mut command = sensor();
        command
            .current_dir(&self.0)
            .args(["run", "--config"])
            .arg(self.file("config.toml", config));
        command
    }

    pub fn reading(&self, frames: &[Frame], config: &str) -> Command {
        let mut command = self.run(config);
        command.arg("--read").arg(self.file("capture.pcap", pcap::encode(frames)));
        command
    }
}
