//! Simulated captures, and the counts that the sensor must find in them.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Bench;
use crate::tool;

/// Sources that send 99-byte frames evenly, and receivers that each take all of them.
#[derive(Clone, Copy)]
pub struct Plant {
    pub sessions: u32,
    /// Originals a second, on all sessions together.
    pub rate: u32,
    pub seconds: f64,
    pub receivers: u32,
    pub loss: f64,
    /// Topics in each session.
    pub topics: u16,
}

impl Plant {
    /// Five million frames: 500,000 a second for ten seconds.
    pub const DEFAULT: Plant =
        Plant { sessions: 1000, rate: 500_000, seconds: 10.0, receivers: 1, loss: 0.01, topics: 1 };

    pub fn workload(self, bench: &Bench) -> Result<Workload> {
        let Plant { sessions, rate, seconds, receivers, loss, topics } = self;
        let milliseconds = (seconds * if bench.quick { 200.0 } else { 1000.0 }).round();
        let (each, stagger) = (f64::from(rate) / f64::from(sessions), 1_000_000 / rate);
        let scenario = format!(
            r#"duration = "{milliseconds}ms"
            mirror = {{ stp_interval = "0s" }}
            [[sources]]
            count = {sessions}
            per_host = 10
            groups = 200
            rate = {each:?}
            stagger = "{stagger}us"
            topics = {topics}
            advertise = false
            [[receivers]]
            count = {receivers}
            loss = [{{ rate = {loss:?} }}]"#
        );
        Workload::new(bench, &scenario)
    }
}

pub struct Workload {
    pub path: PathBuf,
    pub truth: Counts,
}

impl Workload {
    /// Simulates the scenario, unless an earlier run has.
    pub fn new(bench: &Bench, scenario: &str) -> Result<Workload> {
        let mut hasher = DefaultHasher::new();
        scenario.hash(&mut hasher);
        let path = bench.cache.join(format!("{:016x}.pcap", hasher.finish()));
        let [scenario_file, truth, partial] =
            ["toml", "json", "partial"].map(|extension| path.with_extension(extension));
        if !path.exists() {
            eprintln!("  simulating {}", scenario_file.display());
            fs::write(&scenario_file, scenario)?;
            let mut simulate = bench.sensor();
            simulate.args(["simulate", "--no-loss-list", "--scenario-file"]).arg(&scenario_file);
            tool::output(simulate.arg("--truth").arg(&truth).arg("--out").arg(&partial))?;
            // Flush now, so that writeback does not disturb the measurements.
            fs::File::open(&partial)?.sync_all()?;
            fs::rename(partial, &path)?;
        }
        let truth = read_json(&truth)?;
        Ok(Workload { path, truth: Counts::of(&truth, &truth["frames"])? })
    }

    /// Brings the capture into the page cache.
    pub fn warm(self) -> Result<Workload> {
        std::io::copy(&mut fs::File::open(&self.path)?, &mut fs::File::create("/dev/null")?)?;
        Ok(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counts {
    pub frames: u64,
    pub originals: u64,
    pub retransmissions: u64,
    pub naks: u64,
    pub lost: u64,
}

impl Counts {
    pub fn of_report(report: &Value) -> Result<Counts> {
        Counts::of(report, &report["capture"]["frames"])
    }

    /// `document` is a report or a ground truth: both list their sessions in the same form.
    fn of(document: &Value, frames: &Value) -> Result<Counts> {
        let sessions = document["sessions"].as_array().context("no list of sessions")?;
        let sum = |of: &str, count: &str| sessions.iter().flat_map(|s| s[of][count].as_u64()).sum();
        let receivers = sessions.iter().flat_map(|s| s["receivers"].as_array()).flatten();
        Ok(Counts {
            frames: frames.as_u64().context("no count of frames")?,
            originals: sum("data", "originals"),
            retransmissions: sum("data", "retransmissions"),
            naks: sum("naks", "sequence_numbers"),
            lost: receivers.flat_map(|receiver| receiver["lost"].as_u64()).sum(),
        })
    }

    pub fn check(self, truth: Counts) -> Result<()> {
        ensure!(self == truth, "the sensor found {self:?}, but the truth is {truth:?}");
        Ok(())
    }
}

pub fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_slice(&fs::read(path)?).with_context(|| format!("bad {}", path.display()))
}
