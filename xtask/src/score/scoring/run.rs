//! Runs the simulator and the sensor in one folder, and reads what they give.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::outputs::{Alert, Analysis, Truth};
use super::plant::Plant;

/// Keeps a resolved alert in the list for longer than any capture lasts.
const SENSOR_CONFIG: &str = "[alerts]\nkeep_resolved = \"48h\"\n";
const DAEMON_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Programs {
    pub simulator: PathBuf,
    pub sensor: PathBuf,
}

/// A folder with a capture and the files that go with it.
pub struct Run<'a> {
    programs: &'a Programs,
    plant: &'a Plant,
    folder: PathBuf,
}

impl<'a> Run<'a> {
    /// Writes the config files only. The caller writes the capture.
    pub fn prepare(programs: &'a Programs, plant: &'a Plant, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        fs::write(folder.join("sensor.toml"), SENSOR_CONFIG)?;
        let config = if plant.sensor_has_config { "um.cfg" } else { "um-not-given.cfg" };
        fs::write(folder.join(config), plant.config.to_string())?;
        Ok(Self { programs, plant, folder: folder.into() })
    }

    pub fn simulate(programs: &'a Programs, plant: &'a Plant, folder: &Path) -> Result<Self> {
        let run = Self::prepare(programs, plant, folder)?;
        fs::write(folder.join("scenario.toml"), toml::to_string(&plant.scenario()?)?)?;
        let args = "simulate --scenario-file scenario.toml --out capture.pcap --truth truth.json";
        let mut command = run.command(&programs.simulator, args);
        succeed(command.args(["--seed", &plant.seed.to_string()]))?;
        Ok(run)
    }

    pub fn capture(&self) -> PathBuf {
        self.folder.join("capture.pcap")
    }

    pub fn truth(&self) -> Result<Truth> {
        serde_json::from_slice(&fs::read(self.folder.join("truth.json"))?).context("truth.json")
    }

    fn command(&self, program: &Path, args: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).args(args.split(' ')).env_remove("RUST_LOG");
        command
    }

    fn sensor(&self, args: &str) -> Command {
        let um_config = if self.plant.sensor_has_config { " --um-config um.cfg" } else { "" };
        self.command(&self.programs.sensor, &format!("{args} --config sensor.toml{um_config}"))
    }

    pub fn analyze(&self) -> Result<Analysis> {
        let report = succeed(&mut self.sensor("analyze capture.pcap --json --csv losses.csv"))?;
        fs::write(self.folder.join("report.json"), &report)?;
        let losses = csv::Reader::from_path(self.folder.join("losses.csv"))?.into_deserialize();
        Ok(Analysis {
            report: serde_json::from_slice(&report).context("report.json")?,
            losses: losses.collect::<Result<_, _>>().context("losses.csv")?,
        })
    }

    /// The alerts that fire at the end of the capture, and those that have resolved.
    pub fn alerts(&self) -> Result<Vec<Alert>> {
        #[derive(Deserialize)]
        struct Page {
            alerts: Vec<Alert>,
        }
        let log = self.folder.join("daemon.log");
        let mut command = self.sensor("run --read capture.pcap --listen 127.0.0.1:0");
        let mut daemon = Daemon(command.stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?);
        let url = daemon.wait_for(&log, |log| {
            let (_, rest) = log.split_once("listening on ")?;
            Some(rest.split_once([' ', '\n'])?.0.trim_end_matches('/').to_owned())
        })?;
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let get = |path| agent.get(format!("{url}{path}")).call();
        daemon.wait_for(&log, |_| get("/readyz").ok())?;
        let page = get("/api/v1/alerts")?.body_mut().read_to_vec()?;
        fs::write(self.folder.join("alerts.json"), &page)?;
        Ok(serde_json::from_slice::<Page>(&page).context("alerts.json")?.alerts)
    }
}

/// The standard output of a command that must succeed.
pub fn succeed(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
    Ok(output.stdout)
}

/// A daemon that is killed when it is dropped.
struct Daemon(Child);

impl Daemon {
    /// Polls until `probe`, which is given the log, finds something.
    fn wait_for<T>(&mut self, log: &Path, probe: impl Fn(&str) -> Option<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            let log = String::from_utf8_lossy(&fs::read(log)?).into_owned();
            if let Some(found) = probe(&log) {
                return Ok(found);
            }
            ensure!(self.0.try_wait()?.is_none(), "the daemon ended: {log}");
            ensure!(began.elapsed() < DAEMON_TIMEOUT, "the daemon is not ready: {log}");
            std::thread::sleep(Duration::from_millis(2) + began.elapsed() / 10);
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
