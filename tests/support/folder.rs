//! Temporary files and folders, which are removed when they are dropped.

use std::path::PathBuf;
use std::process::Command;

use tempfile::{NamedTempFile, TempDir};

use super::{Frame, pcap, sensor};

pub fn temp_file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// A sensor command that runs in this folder. `arguments` is split at spaces.
    pub fn sensor(&self, arguments: &str) -> Command {
        let mut command = sensor();
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    /// A `run` command with this config, whose paths may be relative to this folder.
    pub fn run(&self, config: &str) -> Command {
        self.file("config.toml", config);
        self.sensor("run --config config.toml")
    }

    /// As [`Folder::run`], and the daemon reads `frames` from a file.
    pub fn reading(&self, frames: &[Frame], config: &str) -> Command {
        let mut command = self.run(config);
        command.arg("--read").arg(self.file("frames.pcap", pcap::encode(frames)));
        command
    }
}
