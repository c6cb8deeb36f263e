//! Commands that run the sensor's binary, and checks on how they end.

use std::path::Path;
use std::process::{Child, Command};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_lbt-sensor");

pub fn sensor() -> Command {
    Command::new(BINARY)
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}: {errors}{out}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn json(command: &mut Command) -> Value {
    serde_json::from_str(&stdout(command)).unwrap()
}

/// The report of `analyze --json`.
#[track_caller]
pub fn analyze(capture: impl AsRef<Path>) -> Value {
    json(sensor().args(["analyze", "--json"]).arg(capture.as_ref()))
}

/// The error message of a command that must fail with status 2 and print one line.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{command:?}: {message}");
    assert_eq!(message.lines().count(), 1, "{message}");
    message
}

/// A command for a daemon that reads `capture`.
pub fn reading(capture: impl AsRef<Path>) -> Command {
    let mut command = sensor();
    command.args(["run", "--read"]).arg(capture.as_ref());
    command
}

/// The report of `analyze` as text.
#[track_caller]
pub fn analyze_text(capture: impl AsRef<Path>) -> String {
    stdout(sensor().arg("analyze").arg(capture.as_ref()))
}

/// A child process that is killed when it is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
