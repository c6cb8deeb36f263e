//! The parts of the ground truth and of the sensor's outputs that the score reads.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Truth {
    pub start: String,
    pub sessions: Vec<Session>,
}

#[derive(Deserialize)]
pub struct Session {
    pub source: String,
    /// The source's name in the scenario. Unlike `source`, it stays the same over restarts and
    /// reruns.
    pub name: String,
    pub receivers: Vec<Receiver>,
}

#[derive(Deserialize)]
pub struct Receiver {
    pub address: SocketAddrV4,
    pub never_got: u64,
    pub discarded: u64,
    pub losses: Vec<TrueLoss>,
}

#[derive(Deserialize)]
pub struct TrueLoss {
    pub sqn: u32,
    pub outcome: String,
    pub reason: Option<String>,
    pub holds_message: bool,
    pub discarded: bool,
}

impl Truth {
    /// Each receiver on each session.
    pub fn receivers(&self) -> impl Iterator<Item = (&Session, &Receiver)> {
        self.sessions.iter().flat_map(|it| it.receivers.iter().map(move |receiver| (it, receiver)))
    }

    /// The name of the source that a finding is about, if it is about one.
    pub fn source_of(&self, finding: &Finding) -> Option<&str> {
        let session = self.sessions.iter().find(|it| Some(&it.source) == finding.source.as_ref());
        session.map(|session| session.name.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

pub struct Analysis {
    pub report: Report,
    pub losses: Vec<Loss>,
}

#[derive(Deserialize)]
pub struct Report {
    pub capture: Capture,
    pub findings: Vec<Finding>,
}

#[derive(Deserialize)]
pub struct Capture {
    pub warnings: Vec<Warning>,
}

#[derive(Deserialize)]
pub struct Warning {
    pub code: String,
}

#[derive(Deserialize)]
pub struct Finding {
    pub code: String,
    pub severity: Severity,
    pub source: Option<String>,
    /// A host, or an address with its port.
    pub receiver: Option<String>,
    pub remedy: String,
}

/// A row of the CSV.
#[derive(Deserialize)]
pub struct Loss {
    pub source: String,
    pub receiver: SocketAddrV4,
    pub sqn: u32,
    pub outcome: String,
    pub reason: String,
    pub uncertain: bool,
    pub first_nak: String,
}

/// A loss's source, receiver and sequence number.
pub type LossKey<'a> = (&'a str, SocketAddrV4, u32);

/// Maps each loss to `said` of its CSV row. If it has several rows, they are joined with "and".
pub fn by_loss<'a>(
    losses: impl IntoIterator<Item = &'a Loss>,
    said: impl Fn(&Loss) -> String,
) -> BTreeMap<LossKey<'a>, String> {
    let mut map = BTreeMap::new();
    for loss in losses {
        map.entry((loss.source.as_str(), loss.receiver, loss.sqn))
            .and_modify(|earlier| *earlier = format!("{earlier} and {}", said(loss)))
            .or_insert_with(|| said(loss));
    }
    map
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    pub labels: Labels,
    pub starts_at: String,
}

#[derive(Deserialize)]
pub struct Labels {
    pub alertname: String,
    pub severity: Severity,
    pub source: Option<SocketAddrV4>,
    pub receiver: Option<Ipv4Addr>,
}
