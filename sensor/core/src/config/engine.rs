//! `[engine]`: time margins for judging packets, and how long the daemon keeps what has ended.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::observation::MAX_SHARDS;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EngineConfig {
    /// How many shards there are, each with a thread. With 0, that follows the machine.
    pub threads: usize,
    /// A retransmission up to this long before a NAK counts as its answer: the two crossed.
    #[serde(with = "humantime_serde")]
    pub crossing_window: Duration,
    /// A repair is final after the suppress interval plus this margin with no further NAK.
    #[serde(with = "humantime_serde")]
    pub settle_margin: Duration,
    /// A source is silent after this many expected SM intervals, plus `silence_margin`.
    pub silence_factor: f64,
    #[serde(with = "humantime_serde")]
    pub silence_margin: Duration,
    /// How long to wait for the source after a NAK or an ICMP error. A packet in this time shows
    /// that the source is alive.
    #[serde(with = "humantime_serde")]
    pub answer_grace: Duration,
    /// The same packet again within this time is the mirror's copy.
    #[serde(with = "humantime_serde")]
    pub duplicate_window: Duration,
    /// The sliding window of ratios and alerts.
    #[serde(with = "humantime_serde")]
    pub window: Duration,
    /// Subscribers that wait for longer than this have a stall.
    #[serde(with = "humantime_serde")]
    pub stall_threshold: Duration,
    /// How long the daemon keeps an ended session.
    #[serde(with = "humantime_serde")]
    pub session_retention: Duration,
    /// How long the daemon keeps a receiver that has stopped NAKing.
    #[serde(with = "humantime_serde")]
    pub receiver_retention: Duration,
    /// How long the daemon keeps a topic that has no message and no advertisement.
    #[serde(with = "humantime_serde")]
    pub topic_retention: Duration,
}

impl Default for EngineConfig {
    fn default() -> Self {
        Self {
            threads: 0,
            crossing_window: Duration::from_millis(1),
            settle_margin: Duration::from_secs(2),
            silence_factor: 1.5,
            silence_margin: Duration::from_secs(1),
            answer_grace: Duration::from_millis(50),
            duplicate_window: Duration::from_millis(5),
            window: Duration::from_secs(60),
            stall_threshold: Duration::from_millis(500),
            session_retention: Duration::from_secs(3600),
            receiver_retention: Duration::from_secs(24 * 3600),
            topic_retention: Duration::from_secs(7 * 24 * 3600),
        }
    }
}

impl EngineConfig {
    /// None if the machine decides.
    pub fn threads(&self) -> Option<usize> {
        Some(self.threads).filter(|&threads| threads > 0)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.threads <= MAX_SHARDS, "engine.threads must be from 0 to {MAX_SHARDS}");
        ensure!(
            (1.0..=100.0).contains(&self.silence_factor),
            "engine.silence_factor must be from 1 to 100"
        );
        ensure!((1..=3600).contains(&self.window.as_secs()), "engine.window must be from 1s to 1h");
        ensure!(
            self.stall_threshold.as_millis() >= 10,
            "engine.stall_threshold must be at least 10ms"
        );
        Ok(())
    }
}
