//! An alert, in the form of Alertmanager's webhook.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::report::Severity;
use crate::time::WallTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AlertName {
    MirrorQuiet,
    SensorDropping,
    SourceExited,
    SourceSilent,
    UnrecoveredLoss,
    HighNcfRatio,
    SlowRecovery,
}

impl AlertName {
    pub const ALL: [AlertName; 7] = [
        Self::MirrorQuiet,
        Self::SensorDropping,
        Self::SourceExited,
        Self::SourceSilent,
        Self::UnrecoveredLoss,
        Self::HighNcfRatio,
        Self::SlowRecovery,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::MirrorQuiet => "LbtMirrorQuiet",
            Self::SensorDropping => "LbtSensorDropping",
            Self::SourceExited => "LbtSourceExited",
            Self::SourceSilent => "LbtSourceSilent",
            Self::UnrecoveredLoss => "LbtUnrecoveredLoss",
            Self::HighNcfRatio => "LbtHighNcfRatio",
            Self::SlowRecovery => "LbtSlowRecovery",
        }
    }
}

/// An alert's identity. Nothing in it tells which sensor saw it, so Alertmanager merges the alerts
/// of two sensors on one tap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels {
    pub name: AlertName,
    pub severity: Severity,
    pub source: Option<SocketAddrV4>,
    pub group: Option<SocketAddrV4>,
    pub receiver: Option<Ipv4Addr>,
}

impl Labels {
    pub fn to_map(&self) -> BTreeMap<String, String> {
        [
            ("alertname", Some(self.name.name().to_owned())),
            ("severity", Some(self.severity.name().to_owned())),
            ("source", self.source.map(|source| source.to_string())),
            ("group", self.group.map(|group| group.to_string())),
            ("receiver", self.receiver.map(|receiver| receiver.to_string())),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
    }
}

#[derive(Clone, Debug)]
pub struct Alert {
    pub labels: Labels,
    /// `summary` and `description`, at least.
    pub annotations: BTreeMap<String, String>,
    pub starts_at: WallTime,
    /// None while it fires.
    pub ends_at: Option<WallTime>,
}

impl Alert {
    pub fn status(&self) -> &'static str {
        if self.ends_at.is_some() { "resolved" } else { "firing" }
    }
}

impl Serialize for Alert {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const NOT_ENDED: &str = "0001-01-01T00:00:00Z";
        let ends_at = self.ends_at.map_or_else(|| NOT_ENDED.to_owned(), |end| end.to_string());
        let mut alert = serializer.serialize_struct("Alert", 5)?;
        alert.serialize_field("status", self.status())?;
        alert.serialize_field("labels", &self.labels.to_map())?;
        alert.serialize_field("annotations", &self.annotations)?;
        alert.serialize_field("startsAt", &self.starts_at)?;
        alert.serialize_field("endsAt", &ends_at)?;
        alert.end()
    }
}
