//! A plant is a simulated UM network. This turns a plant and its UM config into a scenario.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::um_config::{self as um, UmConfig};

pub type Millis = u64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;

/// The incident's messages and faults end within this time.
pub const MAX_INCIDENT: Millis = 30 * SECOND;
const TSNI_ACTIVE_THRESHOLD: Millis = MINUTE;

/// The TOML tables of a scenario. Settings that are UM options are in `config` instead.
#[derive(Clone)]
pub struct Plant {
    pub seed: u64,
    /// When the incident begins.
    pub start: Millis,
    pub mirror: Value,
    pub sources: Vec<Value>,
    pub receivers: Vec<Value>,
    /// How long the first source stays after its last send, if it exits.
    pub linger: Option<Millis>,
    pub config: UmConfig,
    pub sensor_has_config: bool,
}

pub fn time(millis: Millis) -> Value {
    json!(format!("{millis}ms"))
}

pub fn period(from: Millis, lasts: Millis) -> Value {
    json!({ "from": time(from), "lasts": time(lasts) })
}

/// Adds to a table's list, which need not exist yet.
pub fn push(table: &mut Value, key: &str, item: Value) {
    match table[key].as_array_mut() {
        Some(list) => list.push(item),
        None => table[key] = json!([item]),
    }
}

impl Plant {
    pub fn mirror_loses_frames(&self) -> bool {
        self.mirror.get("loss").is_some()
    }

    pub fn has_cut_off_source(&self) -> bool {
        self.sources.iter().any(|source| source.get("cut_off").is_some())
    }

    pub fn scenario(&self) -> Result<Value> {
        let (mut sources, mut receivers) = (self.sources.clone(), self.receivers.clone());
        sources.iter_mut().try_for_each(|source| self.configure_source(source))?;
        receivers.iter_mut().try_for_each(|group| self.configure_receivers(group))?;
        if let Some(linger) = self.linger {
            sources[0]["linger"] = time(linger);
        }
        // Leave time for the last TSNI to be lost, revealed by an SM, and NAKed until the receiver
        // gives up.
        let mut duration = self.start + MAX_INCIDENT + TSNI_ACTIVE_THRESHOLD;
        for timer in [um::SM_MAXIMUM, um::GENERATION, um::ACTIVITY_TIMEOUT] {
            duration += self.config.number(timer)?;
        }
        Ok(json!({
            "duration": time(duration + self.linger.unwrap_or(0)),
            "mirror": self.mirror,
            "sources": sources,
            "receivers": receivers,
        }))
    }

    fn configure_source(&self, source: &mut Value) -> Result<()> {
        let config = &self.config;
        for (key, option) in [
            ("ignore_interval", um::IGNORE),
            ("sm_minimum_interval", um::SM_MINIMUM),
            ("sm_maximum_interval", um::SM_MAXIMUM),
            ("rate_interval", um::RATE_INTERVAL),
        ] {
            source[key] = time(config.number(option)?);
        }
        for (key, option) in [
            ("window_bytes", um::WINDOW),
            ("retransmit_rate_limit", um::RETRANSMIT_LIMIT),
            ("datagram_max_size", um::DATAGRAM_SIZE),
        ] {
            source[key] = json!(config.number(option)?);
        }
        if let interval @ 1.. = config.number(um::TSNI_INTERVAL)? {
            source["tsni"] = json!({ "interval": time(interval), "active_threshold": time(TSNI_ACTIVE_THRESHOLD) });
        }
        let group = config.address(um::GROUP)?;
        if group.is_unspecified() {
            return self.spread_topics(source);
        }
        source["first_group"] = json!(group);
        Ok(())
    }

    /// With no fixed group, UM assigns topics to the context's groups in turn, one session a group.
    fn spread_topics(&self, source: &mut Value) -> Result<()> {
        let (low, high) =
            (self.config.address(um::GROUP_LOW)?, self.config.address(um::GROUP_HIGH)?);
        let topics = source["topics"].as_u64().context("a source has no topics")?;
        let sessions = topics.min(1 + u64::from(high.to_bits().saturating_sub(low.to_bits())));
        let rate = source["rate"].as_f64().context("a source has no rate")?;
        source["rate"] = json!(rate / sessions as f64);
        source["first_group"] = json!(low);
        source["topics"] = json!(topics.div_ceil(sessions));
        for key in ["count", "per_host", "groups"] {
            source[key] = json!(sessions);
        }
        Ok(())
    }

    fn configure_receivers(&self, group: &mut Value) -> Result<()> {
        /// What the kernel charges for a small datagram.
        const BYTES_PER_DATAGRAM: u64 = 2048;
        let config = &self.config;
        for (key, option) in [
            ("nak_initial_backoff_interval", um::INITIAL_BACKOFF),
            ("nak_backoff_interval", um::BACKOFF),
            ("nak_suppress_interval", um::SUPPRESS),
            ("nak_generation_interval", um::GENERATION),
            ("activity_timeout", um::ACTIVITY_TIMEOUT),
        ] {
            group[key] = time(config.number(option)?);
        }
        group["send_naks"] = json!(config.number(um::SEND_NAKS)? != 0);
        group["maximum_burst_loss"] = json!(config.number(um::BURST_LIMIT)?);
        group["capacity"]["buffer"] = json!(config.number(um::SOCKET_BUFFER)? / BYTES_PER_DATAGRAM);
        Ok(())
    }
}
