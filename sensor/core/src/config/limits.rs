//! `[limits]`: the bound of every table.

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub sessions: usize,
    /// Possible sessions that await confirmation.
    pub candidates: usize,
    pub receivers_per_session: usize,
    /// Receivers on all sessions together.
    pub receivers: usize,
    /// Topics on all sessions together. The same limit applies to topics of unseen sessions.
    pub topics: usize,
    pub pending_losses: usize,
    /// In the map of the plant, as are the next two. Also the limit for its hosts and its groups.
    pub contexts: usize,
    pub patterns: usize,
    /// Pairs of a host and a topic or a pattern. The same limit applies to members of groups.
    pub subscriptions: usize,
    /// How many recent originals are remembered, on all sessions together.
    pub history_datagrams: usize,
    /// Unrecovered losses listed for one receiver.
    pub listed_losses: usize,
    /// Topics listed for one session.
    pub listed_topics: usize,
    pub findings: usize,
    pub alerts: usize,
    /// Series with a `source` label.
    pub metric_series: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            sessions: 16_384,
            candidates: 32_768,
            receivers_per_session: 2_048,
            receivers: 131_072,
            topics: 262_144,
            contexts: 32_768,
            patterns: 16_384,
            subscriptions: 1_048_576,
            listed_topics: 1_000,
            findings: 1_000,
            pending_losses: 1_048_576,
            history_datagrams: 3_145_728,
            listed_losses: 100,
            alerts: 4_096,
            metric_series: 100_000,
        }
    }
}

impl Limits {
    pub fn check(&self) -> Result<()> {
        for (key, limit) in [
            ("sessions", self.sessions),
            ("candidates", self.candidates),
            ("receivers_per_session", self.receivers_per_session),
            ("receivers", self.receivers),
            ("topics", self.topics),
            ("contexts", self.contexts),
            ("patterns", self.patterns),
            ("subscriptions", self.subscriptions),
            ("pending_losses", self.pending_losses),
            ("history_datagrams", self.history_datagrams),
            ("alerts", self.alerts),
        ] {
            ensure!((1..=1 << 30).contains(&limit), "limits.{key} must be from 1 to {}", 1 << 30);
        }
        Ok(())
    }
}
