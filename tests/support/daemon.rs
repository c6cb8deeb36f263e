//! A running daemon, ended when it is dropped.

use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Process, reading, temp_file};

/// Polls until `probe` returns `Some`. The long timeout only ends a test that has failed.
pub fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let seconds = std::env::var("LBT_TEST_TIMEOUT").map_or(240, |it| it.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < deadline {
        if let found @ Some(_) = probe() {
            return found;
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    None
}

/// As [`poll`], and fails at the timeout.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(probe) else { panic!("gave up waiting for {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}

pub struct Daemon {
    child: Process,
    /// Scheme, address and port.
    pub url: String,
    log: NamedTempFile,
    stdout: NamedTempFile,
}

impl Daemon {
    /// Starts `command` on a free loopback port, and reads that port from the daemon's log.
    pub fn start(command: &mut Command) -> Daemon {
        let [log, stdout] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command
            .args(["--listen", "127.0.0.1:0"])
            .env_remove("RUST_LOG")
            .stdout(stdout.reopen().unwrap())
            .stderr(log.reopen().unwrap());
        let child = Process(command.spawn().unwrap());
        let mut daemon = Daemon { child, url: String::new(), log, stdout };
        daemon.url = eventually("the daemon's URL", || {
            let ended = daemon.child.0.try_wait().unwrap();
            let log = daemon.log();
            assert!(ended.is_none(), "the daemon ended: {log}");
            let (_, rest) = log.split_once("listening on ")?;
            Some(rest.split_once([' ', '\n', '"'])?.0.trim_end_matches('/').to_owned())
        });
        daemon
    }

    /// Wraps a daemon that the caller has started. `log` and `stdout` stay empty.
    pub fn adopt(child: Child, url: &str) -> Daemon {
        let [log, stdout] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        Daemon { child: Process(child), url: url.to_owned(), log, stdout }
    }

    /// A daemon that has read all of `capture`.
    pub fn reading(capture: impl AsRef<Path>) -> Daemon {
        Daemon::start(&mut reading(capture)).ready()
    }

    pub fn reading_with(capture: impl AsRef<Path>, config: &str) -> Daemon {
        Daemon::start(reading(capture).arg("--config").arg(temp_file(config).path())).ready()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    pub fn stdout(&self) -> String {
        std::fs::read_to_string(self.stdout.path()).unwrap()
    }

    /// Sends `signal`, and returns the exit status.
    pub fn end_with(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.exit_status()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.0.id().try_into().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Sends SIGHUP, and returns the log's line about it.
    pub fn reload(&self) -> String {
        let known = self.log().len();
        self.signal(Signal::SIGHUP);
        eventually("the reload", || {
            self.log()[known..].lines().find(|line| line.contains("reload")).map(str::to_owned)
        })
    }

    /// The list called `name` in a route's answer.
    #[track_caller]
    pub fn list(&self, path: &str, name: &str) -> Vec<Value> {
        self.json(path)[name].as_array().unwrap().clone()
    }

    pub fn exit_status(&mut self) -> Option<i32> {
        eventually("the daemon to end", || self.child.0.try_wait().unwrap()).code()
    }

    /// Sends a GET request, and returns the status and the body.
    pub fn request(&self, path: &str) -> (u16, String) {
        let request = ureq::get(format!("{}{path}", self.url));
        let mut response = request.config().http_status_as_error(false).build().call().unwrap();
        let body = response.body_mut().with_config().limit(u64::MAX).read_to_string().unwrap();
        (response.status().as_u16(), body)
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        let (status, body) = self.request(path);
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path)).unwrap()
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        self.json("/api/v1/report")
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        self.text("/metrics")
    }

    pub fn ready(self) -> Daemon {
        wait_until("/readyz", || self.request("/readyz").0 == 200);
        self
    }

    /// The firing alerts of that name.
    pub fn firing(&self, name: &str) -> Vec<Value> {
        let mut alerts = self.list("/api/v1/alerts", "alerts");
        alerts.retain(|it| it["labels"]["alertname"] == name && it["status"] == "firing");
        alerts
    }
}

/// The sum of the samples of `name` that have every one of `labels`, each written `name="value"`.
#[track_caller]
pub fn metric(exposition: &str, name: &str, labels: &[&str]) -> f64 {
    let samples: Vec<f64> = exposition
        .lines()
        .filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])))
        .filter(|line| labels.iter().all(|label| line.contains(label)))
        .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
        .collect();
    assert!(!samples.is_empty(), "no sample of {name} with {labels:?}");
    samples.iter().sum()
}

/// Fails on any error or lint that Prometheus's own checker finds.
#[track_caller]
pub fn assert_promtool_accepts(exposition: &str) {
    let file = temp_file(exposition);
    super::stdout(
        Command::new("promtool").args(["check", "metrics"]).stdin(file.reopen().unwrap()),
    );
}
