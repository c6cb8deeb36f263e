//! The longest pause of a packet thread, while the daemon has many sessions, alerts and scrapes.

use anyhow::{Result, ensure};

use super::daemon::Daemon;
use super::pcap::Pcap;
use super::table::Row;
use super::table::Target::AtMost;
use super::workload::Workload;
use super::{Bench, ONE_THREAD, kernel, live};

const SESSIONS: u64 = 10_000;
const MIN_ALERTS: u64 = 4000;
/// How many scrapes must show that many sessions and alerts.
const MIN_SCRAPES: usize = 10;
const SECONDS: f64 = 30.0;

/// The sessions that have loss. Each raises one alert, and all of them fit in `limits.alerts`.
const LOSSY: u64 = 4080;

/// Every repair counts as slow, so one loss makes a session raise `LbtSlowRecovery`. The alert
/// about the receiver's host would cover all those alerts, so its threshold is out of reach.
const ALERTS: &str = r#"[alerts]
    slow_recovery = "1us"
    slow_recovery_min_count = 1
    host_loss_sessions = 100000"#;

/// 200,000 originals a second. 4,000 alerts are firing after about twelve seconds.
fn scenario() -> String {
    let clean = SESSIONS - LOSSY;
    let common = "per_host = 10\ngroups = 100\nrate = 20.0\nadvertise = false";
    format!(
        r#"duration = "{SECONDS}s"
        mirror = {{ stp_interval = "0s" }}
        [[sources]]
        name = "lossy"
        count = {LOSSY}
        stagger = "12us"
        {common}
        [[sources]]
        name = "clean"
        count = {clean}
        first_host = "10.3.1.10"
        first_group = "224.10.11.10"
        stagger = "8us"
        {common}
        [[receivers]]
        sources = ["lossy"]
        loss = [{{ rate = 0.03 }}]"#
    )
}

/// Runs only one round, and always at full length, because the alerts take time to fire.
pub fn longest(bench: &Bench) -> Result<Vec<Row>> {
    let workload = Workload::new(bench, &scenario())?;
    let capture = Pcap::read(&workload.path)?;
    let frames = capture.frames(bench.max_frames);
    let daemon = Daemon::watch(bench, ALERTS, &ONE_THREAD)?;
    let rate = workload.truth.frames as f64 / SECONDS;
    // These figures are read during the run, because more alerts fire when the traffic ends.
    let scrapes = live::send_and_scrape(&daemon, &frames, rate, |metrics| {
        let sessions = metrics.sum(r#"lbt_sensor_sessions{state="active"}"#)?;
        let alerts = metrics.sum("lbt_alerts_firing")?;
        eprintln!("  {sessions} active sessions, {alerts} firing alerts");
        Ok((sessions, alerts))
    })?;
    let metrics = daemon.metrics_after(frames.len())?;
    kernel::check(&metrics, frames.len(), &workload)?;
    let is_loaded = |&&(sessions, alerts): &&_| sessions == SESSIONS && alerts >= MIN_ALERTS;
    let (loaded, all) = (scrapes.iter().filter(is_loaded).count(), scrapes.len());
    ensure!(
        loaded >= MIN_SCRAPES,
        "only {loaded} of {all} scrapes showed {SESSIONS} sessions and {MIN_ALERTS} alerts"
    );
    let pause = 1e3 * metrics.gauge("lbt_sensor_longest_pause_seconds")?;
    ensure!(pause > 0.0, "the daemon has not measured its pauses");
    let what = "Longest pause of a packet thread, with 10,000 sessions and 4,000 alerts";
    Ok(vec![Row::alone(what, " ms", &[pause]).must(AtMost(2.0)).aim(AtMost(0.5))])
}
