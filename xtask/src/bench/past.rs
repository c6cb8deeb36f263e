//! Questions about a day of 1,000 sessions, and the size of that day's history.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::daemon::Daemon;
use super::table::{Row, Target};
use super::workload::Workload;
use super::{Bench, process};

/// Every session sends in every minute, and a receiver loses packets in one minute of twenty.
const DAY: &str = r#"duration = "24h"
    mirror = { stp_interval = "0s" }
    [[sources]]
    count = 1000
    rate = 0.11
    sm_minimum_interval = "10s"
    [[receivers]]
    loss = [{ rate = 0.1, during = { from = "5m", lasts = "1m", every = "20m" } }]"#;
/// Otherwise each source would seem silent between its packets.
const CONFIG: &str = "timers.sm_minimum_interval = '10s'";
const DEFAULT_MAX_MIB: f64 = 512.0;

pub fn day(bench: &Bench) -> Result<Vec<Row>> {
    let (workload, state) = (Workload::new(bench, DAY)?, bench.scratch.path().join("day"));
    let (config, mut run) = (bench.scratch.path().join("day.toml"), bench.sensor());
    fs::write(&config, CONFIG)?;
    run.args(["run", "--read", "-", "--state-dir"])
        .arg(&state)
        .arg("--config")
        .arg(&config)
        .stdin(Stdio::piped());
    let mut daemon = Daemon::start(bench, &mut run)?;
    // The pipe makes this wait until the daemon has read nearly all.
    std::io::copy(
        &mut fs::File::open(&workload.path)?,
        &mut daemon.process.0.stdin.take().context("no pipe")?,
    )?;
    daemon.await_ready()?;
    let summary: Value = serde_json::from_str(&daemon.get_anew("api/v1/summary")?)?;
    let (found, truth) = (
        [&summary["originals"], &summary["lost"]],
        [workload.truth.originals, workload.truth.lost],
    );
    ensure!(found == truth, "the summary has {found:?}, but the truth is {truth:?}");

    let url = format!("http://{}", daemon.address);
    let ask = |arguments: &str| {
        let times = process::time(bench.sensor().args(arguments.split(' ')).arg(&url))?;
        Ok(Duration::from_nanos(times.wall as u64).as_secs_f64() * 1e3)
    };
    let [summary, why] = bench.interleave([&|| ask("summary --by source"), &|| {
        ask("why --topic prices.500.0 --at 02:35:30")
    }])?;
    let month = 30.0 * daemon.metrics()?.gauge("lbt_sensor_history_bytes")? / f64::from(1 << 20);
    Ok(vec![
        Row::alone("`summary` of a day of 1,000 sessions", " ms", &summary)
            .must(Target::AtMost(1e3)),
        Row::alone("`why` on that day", " ms", &why).must(Target::AtMost(1e3)),
        Row::alone("The history of thirty such days", " MiB", &[month])
            .must(Target::AtMost(DEFAULT_MAX_MIB)),
    ])
}
