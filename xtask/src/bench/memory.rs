//! Memory over a day in which sessions come and go.

use std::fs::File;
use std::io::{self, Read};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::Bench;
use super::daemon::Daemon;
use super::process::Process;
use super::table::{Row, Target};
use super::workload::{Counts, Workload, read_json};
use crate::tool;

/// For memory after twice the input.
pub const FLAT: Target = Target::AtMost(1.1);

const CAP: u64 = 1 << 30;

/// Every two minutes, each source sends for ten seconds on a new session and a new port.
const CHURN: &str = r#"
    [[sources]]
    count = 50
    rate = 15.0
    stagger = "2400ms"
    send_for = "10s"
    linger = "1s"
    restart = { after = "109s", new_port = true }
    [[receivers]]
    loss = [{ rate = 0.01 }]"#;

pub fn day(bench: &Bench) -> Result<Vec<Row>> {
    tool::require(&[("prlimit", "util-linux")])?;
    let hours = if bench.quick { 5 } else { 24 };
    let workload = Workload::new(bench, &format!("duration = \"{hours}h\"{CHURN}"))?;
    let capped = |arguments: &str| {
        let mut command = Command::new("prlimit");
        command.arg(format!("--as={CAP}")).arg(&bench.binary).args(arguments.split(' '));
        // glibc would reserve 64 MiB of addresses for each thread.
        command.env("MALLOC_ARENA_MAX", "2").stdin(Stdio::piped());
        command
    };
    let row = |name: &str, [half, whole]: [f64; 2]| {
        let what = format!("Memory of {name} after {hours} hours, against half way");
        Row::ratio(&what, " MiB", &[whole], &[half]).must(FLAT)
    };

    let mut daemon = Daemon::start(bench, &mut capped("run --read -"))?;
    let of_daemon = feed(&mut daemon.process, &workload)?;
    daemon.await_ready()?;
    daemon.metrics()?.counts()?.check(workload.truth)?;

    let printed = bench.scratch.path().join("day.json");
    let mut analyze = Process::start(capped("analyze --json -").stdout(File::create(&printed)?))?;
    let of_analyze = feed(&mut analyze, &workload)?;
    analyze.succeed()?;
    // Its list of sessions is bounded, so their sums are not the day's.
    let frames = Counts::of_report(&read_json(&printed)?)?.frames;
    Counts { frames, ..workload.truth }.check(workload.truth)?;
    Ok(vec![row("`run --read -`", of_daemon), row("`analyze -`", of_analyze)])
}

/// Pipes the capture in, and gives the peak memory after each half.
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
