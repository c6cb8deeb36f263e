//! `[capture]`: the live capture.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CaptureConfig {
    pub xdp_mode: XdpMode,
    pub verdict: Verdict,
    /// Without it a network card filters mirrored frames out.
    pub promiscuous: bool,
    /// Memory for the rings of all CPUs together.
    pub ring_bytes: usize,
    /// How long a record waits for older ones from other CPUs.
    #[serde(with = "humantime_serde")]
    pub merge_delay: Duration,
}

/// Where the XDP program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum XdpMode {
    /// In the driver if it can, else generic.
    Auto,
    Driver,
    Generic,
}

/// What becomes of every frame once it is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    /// Much cheaper, but it cuts the host off from the interface.
    Drop,
}

impl Default for CaptureConfig {
    fn default() -> Self {
        Self {
            xdp_mode: XdpMode::Auto,
            verdict: Verdict::Pass,
            promiscuous: true,
            ring_bytes: 8 << 20,
            merge_delay: Duration::from_micros(500),
        }
    }
}

impl CaptureConfig {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            (64 << 10..=1 << 30).contains(&self.ring_bytes),
            "capture.ring_bytes must be from 65536 (64 KiB) to 1073741824 (1 GiB)"
        );
        ensure!(
            self.merge_delay <= Duration::from_millis(100),
            "capture.merge_delay must be at most 100ms"
        );
        Ok(())
    }
}
