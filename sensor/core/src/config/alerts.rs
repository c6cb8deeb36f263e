//! `[alerts]`: when alerts fire, and for how long.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertConfig {
    /// An alert goes on firing this long after its cause.
    #[serde(with = "humantime_serde")]
    pub hold: Duration,
    /// A resolved alert stays listed this long.
    #[serde(with = "humantime_serde")]
    pub keep_resolved: Duration,
    pub ncf_ratio: f64,
    /// The NCF alert needs this many NAKed sequence numbers in the window.
    pub ncf_min_naks: u64,
    /// A recovery that takes longer is slow.
    #[serde(with = "humantime_serde")]
    pub slow_recovery: Duration,
    /// The share of slow recoveries in the window that raises the alert.
    pub slow_recovery_ratio: f64,
    pub slow_recovery_min_count: u64,
    /// The mirror is quiet after this long without a frame of any kind.
    #[serde(with = "humantime_serde")]
    pub mirror_quiet: Duration,
    /// The mirror-loss alert needs this many lost packets in the window.
    pub mirror_loss_min: u64,
    /// A receiver is slow when its lag stays this far above the others' for `slow_receiver_for`.
    pub slow_receiver_packets: u64,
    #[serde(with = "humantime_serde")]
    pub slow_receiver_for: Duration,
    /// In a storm, retransmissions stay above this share of originals, and NAKed sequence
    /// numbers above `storm_min_naks` a second, for `storm_for`.
    pub storm_ratio: f64,
    pub storm_min_naks: u64,
    #[serde(with = "humantime_serde")]
    pub storm_for: Duration,
    /// A host gets its own alert when it sends most of the NAKs on this many sessions, and at least
    /// `host_loss_min_naks` in total.
    pub host_loss_sessions: usize,
    pub host_loss_min_naks: u64,
    /// When sources on this many hosts go silent together, they get one alert between them.
    pub unreachable_hosts: usize,
    /// New losses of one session in a second that make a `loss_burst` event.
    pub loss_burst: u64,
    /// A finding about loss is a warning from this share of the originals on.
    pub notable_loss_ratio: f64,
    /// In a resolution storm, one resolver address has more packets than this in each second.
    pub resolution_storm_packets: u64,
    /// The page with a section for each alert.
    pub runbook_url: String,
}

impl Default for AlertConfig {
    fn default() -> Self {
        Self {
            hold: Duration::from_secs(300),
            keep_resolved: Duration::from_secs(900),
            ncf_ratio: 0.05,
            ncf_min_naks: 100,
            slow_recovery: Duration::from_secs(1),
            slow_recovery_ratio: 0.05,
            slow_recovery_min_count: 5,
            mirror_quiet: Duration::from_secs(30),
            mirror_loss_min: 10,
            slow_receiver_packets: 2_000,
            slow_receiver_for: Duration::from_secs(3),
            storm_ratio: 0.2,
            storm_min_naks: 100,
            storm_for: Duration::from_secs(5),
            host_loss_sessions: 5,
            host_loss_min_naks: 100,
            unreachable_hosts: 3,
            loss_burst: 50,
            notable_loss_ratio: 0.005,
            resolution_storm_packets: 1_000,
            runbook_url: "docs/alerts.md".to_owned(),
        }
    }
}

impl AlertConfig {
    pub fn check(&self) -> Result<()> {
        for (key, ratio) in [
            ("ncf_ratio", self.ncf_ratio),
            ("slow_recovery_ratio", self.slow_recovery_ratio),
            ("notable_loss_ratio", self.notable_loss_ratio),
        ] {
            ensure!(
                (0.0..=1.0).contains(&ratio),
                "alerts.{key} must be from 0 to 1: write 5% as 0.05"
            );
        }
        ensure!(!self.mirror_quiet.is_zero(), "alerts.mirror_quiet must be above zero");
        ensure!(self.storm_ratio > 0.0, "alerts.storm_ratio must be above zero");
        ensure!(self.host_loss_sessions >= 2, "alerts.host_loss_sessions must be at least 2");
        ensure!(self.unreachable_hosts >= 2, "alerts.unreachable_hosts must be at least 2");
        Ok(())
    }
}
