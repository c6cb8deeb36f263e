//! Memory over a day in which sessions come and go.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::Bench;
use super::daemon::Daemon;
use super::process::Process;
use super::table::{Row, Target};
use super::workload::{Counts, Workload, read_json};
use crate::tool;

/// Twice the input may take at most 10% more memory.
pub const FLAT: Target = Target::AtMost(1.1);

const CAP: u64 = 1 << 30;

/// 100 sources restart on new ports every hour. They send for only 5 s, so the day replays quickly.
const DAY: &str = r#"duration = "24h"
    mirror = { stp_interval = "0s" }
    [[sources]]
    count = 100
    rate = 50.0
    stagger = "1ms"
    send_for = "5s"
    linger = "100ms"
    restart = { after = "3595s", new_port = true }
    [[receivers]]
    loss = [{ rate = 0.01 }]"#;

pub fn day(bench: &Bench) -> Result<Vec<Row>> {
    tool::require(&[("prlimit", "util-linux")])?;
    let workload = Workload::new(bench, DAY)?;
    let config = bench.scratch.path().join("day.toml");
    let capped = |arguments: &str, limits: &str| {
        // These limits are reached in the first half of the day, so memory must then stay flat.
        let bounds = "[history]\nmax_memory_bytes = 1048576\n[limits]\nhistory_datagrams = 131072";
        fs::write(&config, format!("{bounds}\n{limits}"))?;
        let mut command = Command::new("prlimit");
        command.arg(format!("--as={CAP}")).arg(&bench.binary).args(arguments.split(' '));
        command.arg("--config").arg(&config);
        // glibc would reserve 64 MiB of addresses for each thread.
        command.env("MALLOC_ARENA_MAX", "2").stdin(Stdio::piped());
        anyhow::Ok(command)
    };
    let row = |name: &str, [half, whole]: [f64; 2]| {
        let what = format!("Memory of {name} after a day, against at noon");
        Row::ratio(&what, " MiB", &[whole], &[half]).must(FLAT)
    };

    let mut daemon = Daemon::start(bench, &mut capped("run --read -", "")?)?;
    let of_daemon = feed(&mut daemon.process, &workload)?;
    daemon.await_ready()?;
    daemon.metrics()?.counts()?.check(workload.truth)?;

    let printed = bench.scratch.path().join("day.json");
    // Unlike the daemon, `analyze` keeps ended sessions until the session limit is reached.
    let mut command = capped("analyze --json -", "sessions = 1024")?;
    let mut analyze = Process::start(command.stdout(File::create(&printed)?))?;
    let of_analyze = feed(&mut analyze, &workload)?;
    analyze.succeed()?;
    // The report lists only some of the day's sessions, so only its frame count can be checked.
    let frames = Counts::of_report(&read_json(&printed)?)?.frames;
    Counts { frames, ..workload.truth }.check(workload.truth)?;
    Ok(vec![row("`run --read -`", of_daemon), row("`analyze -`", of_analyze)])
}

/// Pipes the capture in, and returns the peak memory after each half.
fn feed(process: &mut Process, workload: &Workload) -> Result<[f64; 2]> {
    let mut pipe = process.0.stdin.take().context("no pipe")?;
    let capture = File::open(&workload.path)?;
    let half = capture.metadata()?.len().div_ceil(2);
    let mut feed_half = || {
        io::copy(&mut (&capture).take(half), &mut pipe).context("the sensor stopped reading")?;
        process.peak_memory()
    };
    Ok([feed_half()?, feed_half()?])
}
