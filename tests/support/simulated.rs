//! Captures made by the sensor's `simulate` command.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::*;

/// A source that exits after two seconds, before its receiver has recovered all its losses.
pub const EARLY_EXIT: &str = r#"
    duration = "3s"
    sources = [{ rate = 200, send_for = "2s", linger = "0s" }]
    receivers = [{ loss = [{ rate = 0.3 }] }]
"#;

/// A simulated capture in a temporary folder. It has the methods of [`Folder`] too.
pub struct Simulated {
    folder: Folder,
    pub capture: PathBuf,
}

impl Simulated {
    /// Simulates a scenario that is written in TOML.
    pub fn new(scenario: &str) -> Simulated {
        Simulated::with_flags(scenario, "")
    }

    pub fn with_flags(scenario: &str, flags: &str) -> Simulated {
        let folder = Folder::new();
        folder.file("scenario.toml", scenario);
        Simulated::in_folder(folder, &format!("--scenario-file scenario.toml {flags}"))
    }

    /// Simulates with flags alone, such as `--scenario lossy --rate 200`.
    pub fn from_flags(flags: &str) -> Simulated {
        Simulated::in_folder(Folder::new(), flags)
    }

    fn in_folder(folder: Folder, flags: &str) -> Simulated {
        stdout(&mut folder.sensor(&format!("simulate {flags} --out capture.pcap")));
        Simulated { capture: folder.path("capture.pcap"), folder }
    }

    pub fn frames(&self) -> Vec<Frame> {
        pcap::read(&self.capture)
    }

    /// The frames with their times cut to whole microseconds, which every file format can hold.
    pub fn frames_in_micros(&self) -> Vec<Frame> {
        let cut = |time: Duration| Duration::from_micros(time.as_micros() as u64);
        self.frames().into_iter().map(|frame| Frame { time: cut(frame.time), ..frame }).collect()
    }

    /// The ground truth: the simulator's own record of what happened.
    pub fn truth(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.path("capture.pcap.truth.json")).unwrap())
            .unwrap()
    }

    pub fn analyze(&self) -> Command {
        self.sensor("analyze capture.pcap")
    }

    pub fn report(&self) -> Value {
        analyze(&self.capture)
    }

    /// The report, with this text as the UM config file.
    pub fn report_with_um(&self, config: &str) -> Value {
        json(self.analyze().args(["--json", "--um-config"]).arg(self.file("um.cfg", config)))
    }

    pub fn daemon(&self) -> Daemon {
        Daemon::reading(&self.capture)
    }

    /// The alerts that fire at the end of the capture, and those that have resolved.
    pub fn alerts(&self) -> Vec<Value> {
        self.daemon().list("/api/v1/alerts", "alerts")
    }
}

impl std::ops::Deref for Simulated {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}
