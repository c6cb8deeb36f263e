//! What an operator installs: the packages, the unit, the manual, and the doctor.

mod doctor;
mod generate;
mod install;

use std::path::PathBuf;
use std::time::Instant;

use serde_json::Value;

use crate::support::command::{sensor, stdout};
use crate::support::network::Port;
use crate::support::pcap::{self, Frame};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    [doctor::trials(), generate::trials(), install::trials()].into_iter().flatten().collect()
}

/// A second of one source and its lossy receivers, and the ground truth.
fn simulated() -> (Vec<Frame>, Value) {
    let folder = tempfile::tempdir().unwrap();
    let [capture, truth]: [PathBuf; 2] = ["pcap", "truth"].map(|name| folder.path().join(name));
    let scenario = ["--sources=1", "--duration=1s", "--send-for=1s", "--rate=200", "--loss=0.1"];
    stdout(
        sensor().arg("simulate").args(scenario).arg("-o").arg(&capture).arg("--truth").arg(&truth),
    );
    (pcap::read(capture), serde_json::from_slice(&std::fs::read(truth).unwrap()).unwrap())
}

/// At the capture's own pace.
fn replay(switch: &Port, frames: &[Frame]) {
    let start = Instant::now();
    for frame in frames {
        std::thread::sleep((frame.time - frames[0].time).saturating_sub(start.elapsed()));
        switch.send(&frame.bytes);
    }
}
