//! What the views read of a session, a finding or an alert: its JSON, whether fresh or stored by
//! another release. A field that is missing or of another type is left empty, and spoils no other.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sensor_core::report;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// Rows of receivers, and of topics, on a session's page.
const MAX_ROWS: usize = 100;

pub fn read<T: DeserializeOwned + Default>(document: impl Serialize) -> T {
    serde_json::to_value(document).and_then(serde_json::from_value).unwrap_or_default()
}

fn or_empty<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    field: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(field)?).unwrap_or_default())
}

macro_rules! documents {
    ($($name:ident { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Default, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$note])* #[serde(deserialize_with = "or_empty")] pub $field: $type),*
        }
    )*};
}

documents! {
    Session {
        source: String,
        state: String,
        exit: Option<Exit>,
        first_packet: Option<Timestamp>,
        last_packet: Option<Timestamp>,
        vlan: Option<u16>,
        data: Data,
        naks: Entries,
        ncfs: Entries,
        ncf_ratio: Option<f64>,
        topics: Vec<Topic>,
        topics_omitted: u64,
        lost: u64,
        unrecovered: u64,
        pending: u64,
        uncertain: u64,
        recovery_seconds: Latency,
        receivers: Vec<Receiver>,
        receivers_omitted: u64,
        worst_losses: Vec<Loss>,
        timers: BTreeMap<String, Option<Range>>,
        um: Um,
        timeline: Timeline,
        recovery_histogram: Histogram,
    }
    Exit { evidence: String, after: Option<Timestamp>, before: Option<Timestamp>, frame: Option<u64> }
    Data { originals: u64, retransmissions: u64, unseen: u64 }
    Entries { sequence_numbers: u64 }
    Topic { name: Option<String>, index: u32, messages: u64, bytes: u64, share: f64, lower_bound: bool }
    Latency { count: u64, p50: Option<f64>, p90: Option<f64>, p99: Option<f64>, max: Option<f64> }
    Receiver {
        address: String,
        lost: u64,
        unrecovered: u64,
        pending: u64,
        recovery_seconds: Latency,
        stranded: Vec<Stranded>,
        lag_packets: u64,
        max_lag_packets: u64,
        headroom_packets: Option<u64>,
        last_nak: Option<Timestamp>,
    }
    Stranded { topic: String, messages: u64, sqn: u32, lower_bound: bool }
    Loss {
        sqn: u32,
        receiver: String,
        topics: Vec<String>,
        reason: Option<String>,
        uncertain: bool,
        recovery_seconds: Option<f64>,
        round_trip_seconds: f64,
        nak_count: u64,
        steps: Vec<Step>,
    }
    Step {
        time: Timestamp,
        kind: String,
        reason: Option<String>,
        frame: Option<u64>,
        for_another_receiver: bool,
    }
    Range { min: f64, max: Option<f64>, evidence: String }
    Um { publisher: Option<Application>, subscribers: Vec<Application> }
    Application {
        application: String,
        monitoring_address: String,
        receiver: Option<String>,
        naks: Option<u64>,
        lost: Option<u64>,
        unrecovered: Option<u64>,
    }
    Timeline { start: Timestamp, step: f64, samples: Vec<Sample> }
    Sample { originals: u32, retransmissions: u32, naks: u32, ncfs: u32, peak_rate: u32 }
    Histogram {
        /// Upper bounds in seconds. The counts have one more, for what is above them all.
        bounds: Vec<f64>,
        counts: Vec<u64>,
        after_ncf: Vec<u64>,
    }
    Finding {
        code: String,
        severity: String,
        source: Option<String>,
        receiver: Option<String>,
        summary: String,
        evidence: String,
        remedy: String,
    }
    Capture {
        frames: u64,
        lbtrm_frames: u64,
        duplicates: u64,
        malformed: u64,
        mirror_lost: u64,
        first_frame: Option<Timestamp>,
        last_frame: Option<Timestamp>,
        dropped: BTreeMap<String, u64>,
        links: BTreeMap<String, bool>,
        warnings: Vec<Warning>,
    }
    Warning { message: String }
    Event {
        time: Option<Timestamp>,
        kind: String,
        source: Option<String>,
        message: String,
    }
    Alert {
        status: String,
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
        #[serde(rename = "startsAt")]
        starts_at: Option<Timestamp>,
        #[serde(rename = "endsAt")]
        ends_at: Option<Timestamp>,
        fingerprint: String,
    }
    Recordings { recordings: Vec<Recording>, unavailable: Option<String> }
    Recording {
        id: String,
        url: String,
        state: String,
        error: Option<String>,
        causes: Vec<String>,
        triggered_at: Option<Timestamp>,
        from: Option<Timestamp>,
        until: Option<Timestamp>,
        frames: u64,
        bytes: u64,
        headers_only: bool,
    }
    Evidence {
        time: Option<Timestamp>,
        capture: Capture,
        findings: Vec<Finding>,
        sessions: Vec<Session>,
        sessions_omitted: u64,
    }
}

impl Session {
    pub fn of(session: &report::Session) -> Session {
        let mut abridged = session.clone();
        abridged.receivers_omitted += cut(&mut abridged.receivers);
        abridged.topics_omitted += cut(&mut abridged.topics);
        Session {
            timeline: read(&session.timeline),
            recovery_histogram: Histogram {
                bounds: report::RECOVERY_BUCKETS.to_vec(),
                counts: session.tally.recovery.counts.to_vec(),
                after_ncf: session.evidence.recovery_after_ncf.counts.to_vec(),
            },
            ..read(abridged)
        }
    }
}

fn cut<T>(rows: &mut Vec<T>) -> u64 {
    rows.drain(MAX_ROWS.min(rows.len())..).count() as u64
}

impl Loss {
    pub fn first_nak(&self) -> Option<&Step> {
        self.steps.iter().find(|step| step.kind == "nak")
    }
}

impl Alert {
    pub fn is_firing(&self) -> bool {
        self.status == "firing"
    }

    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    pub fn annotation(&self, name: &str) -> &str {
        self.annotations.get(name).map_or("", String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strange_field_spoils_no_other() {
        let stored = serde_json::json!({
            "time": 7,
            "later": true,
            "sessions": [{ "state": "dormant", "lost": 3, "topics": "none", "data": { "unseen": 2 } }],
        });
        let evidence: Evidence = read(stored);
        let session = &evidence.sessions[0];
        assert_eq!((session.state.as_str(), session.lost, session.data.unseen), ("dormant", 3, 2));
        assert!(evidence.time.is_none() && session.topics.is_empty());
    }
}
