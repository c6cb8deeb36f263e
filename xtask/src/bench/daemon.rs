//! A running daemon, and its metrics.

use std::fs::{self, File};
use std::io::Read;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::Bench;
use super::mirror::MIRROR;
use super::process::Process;
use super::workload::Counts;

pub struct Daemon {
    pub process: Process,
    pub address: SocketAddr,
    agent: ureq::Agent,
    log: PathBuf,
}

impl Daemon {
    pub fn start(bench: &Bench, run: &mut Command) -> Result<Daemon> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let log = bench.scratch.path().join("daemon.log");
        run.args(["--listen", &address.to_string()]).stderr(File::create(&log)?);
        let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(TIMEOUT));
        Ok(Daemon { process: Process::start(run)?, address, agent: agent.build().into(), log })
    }

    /// A daemon on the mirror with its history on disk, as the systemd unit runs it.
    pub fn serve(bench: &Bench) -> Result<Daemon> {
        let state = bench.scratch.path().join("state");
        Daemon::watch(bench, "", &["--state-dir", state.to_str().context("a path is not UTF-8")?])
    }

    /// A daemon that is ready on the mirror. Its config ends with `keys`, after `[capture]`.
    pub fn watch(bench: &Bench, keys: &str, arguments: &[&str]) -> Result<Daemon> {
        let config = bench.scratch.path().join("daemon.toml");
        fs::write(&config, format!("[capture]\nxdp_mode = \"driver\"\n{keys}"))?;
        let mut run = bench.sensor();
        run.args(["run", "-i", MIRROR, "--config"]).arg(config).args(arguments);
        let mut daemon = Daemon::start(bench, &mut run)?;
        daemon.await_ready()?;
        Ok(daemon)
    }

    pub fn await_ready(&mut self) -> Result<()> {
        let start = Instant::now();
        while self.get("readyz").is_err() {
            if self.process.0.try_wait()?.is_some() || start.elapsed() > TIMEOUT {
                let log = fs::read_to_string(&self.log)?;
                bail!("the daemon is not ready: {}", log.lines().last().unwrap_or_default());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Leaves no idle connection behind, which a daemon at its limit would close.
    pub fn get_anew(&self, route: &str) -> Result<String> {
        self.request(route, "close")
    }

    fn get(&self, route: &str) -> Result<String> {
        self.request(route, "keep-alive")
    }

    fn request(&self, route: &str, connection: &str) -> Result<String> {
        let request = self.agent.get(format!("http://{}/{route}", self.address));
        let mut response = request.header("Connection", connection).call()?;
        let mut body = String::new();
        response.body_mut().as_reader().read_to_string(&mut body)?;
        Ok(body)
    }

    pub fn metrics(&self) -> Result<Metrics> {
        self.get("metrics").map(Metrics)
    }

    /// The metrics as soon as they count `frames` frames, or after 5 s if they never do.
    pub fn metrics_after(&self, frames: usize) -> Result<Metrics> {
        let start = Instant::now();
        loop {
            let metrics = self.metrics()?;
            if metrics.frames()? >= frames as u64 || start.elapsed() > Duration::from_secs(5) {
                return Ok(metrics);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Metrics(String);

impl Metrics {
    /// The sum of all series whose line starts with `series`.
    pub fn sum(&self, series: &str) -> Result<u64> {
        let lines = self.0.lines().filter(|line| line.starts_with(series));
        let values = lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
        values.reduce(|sum, value| sum + value).with_context(|| format!("no metric {series}"))
    }

    /// The value of a series that has no labels.
    pub fn gauge(&self, name: &str) -> Result<f64> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("no metric {name}"))?.parse()?)
    }

    /// All frames, duplicates included: the benchmarks send some frames many times.
    pub fn frames(&self) -> Result<u64> {
        Ok(self.sum("lbt_sensor_frames_total")? + self.sum("lbt_sensor_duplicates_total")?)
    }

    pub fn dropped(&self) -> Result<u64> {
        self.sum("lbt_sensor_dropped_total")
    }

    pub fn counts(&self) -> Result<Counts> {
        Ok(Counts {
            frames: self.frames()?,
            originals: self.sum(r#"lbt_all_packets_total{type="data"}"#)?,
            retransmissions: self.sum(r#"lbt_all_packets_total{type="retransmission"}"#)?,
            naks: self.sum("lbt_all_naks_total")?,
            lost: self.sum("lbt_all_lost_total")?,
        })
    }
}
