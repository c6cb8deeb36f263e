//! An alert, in the form of Alertmanager's webhook.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::report::schema::shown_as;
use crate::report::{Event, EventKind, Severity, SourceName};
use crate::time::WallTime;

/// What Alertmanager writes for the end of an alert that fires.
const NOT_ENDED: &str = "0001-01-01T00:00:00Z";

macro_rules! alert_names {
    ($($name:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum AlertName { $($name),* }

        impl AlertName {
            pub const ALL: [AlertName; [$(AlertName::$name),*].len()] = [$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => concat!("Lbt", stringify!($name))),* }
            }
        }
    };
}

// Alerts of one severity are listed in this order: causes before their effects.
alert_names!(
    MirrorQuiet,
    MirrorLoss,
    SensorDropping,
    HistoryFailing,
    SourcesUnreachable,
    SourceMissing,
    TopicUnresolved,
    MulticastMembership,
    SourceExited,
    SourceSilent,
    FeedStale,
    FeedNotRedundant,
    ReceiverHostLoss,
    NakStorm,
    UnrecoveredLoss,
    SlowReceiver,
    HighNcfRatio,
    SlowRecovery
);

/// An alert's identity. Nothing in it tells which sensor saw it, so Alertmanager merges the alerts
/// of two sensors on one tap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels {
    pub name: AlertName,
    pub severity: Severity,
    pub source: Option<SocketAddrV4>,
    pub group: Option<SocketAddrV4>,
    pub receiver: Option<Ipv4Addr>,
    /// The inventory's entry that has no source, or its pair that has one leg left.
    pub entry: Option<String>,
    /// From the inventory, as it stood when the alert fired. Also holds `occurrence`.
    pub inventory: BTreeMap<String, String>,
}

impl Labels {
    pub fn new(name: AlertName, severity: Severity) -> Self {
        let (source, group, receiver, entry, inventory) = Default::default();
        Self { name, severity, source, group, receiver, entry, inventory }
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        let own = [
            ("alertname", Some(self.name.name().to_owned())),
            ("severity", Some(self.severity.name().to_owned())),
            ("source", self.source.map(|source| source.to_string())),
            ("group", self.group.map(|group| group.to_string())),
            ("receiver", self.receiver.map(|receiver| receiver.to_string())),
            ("entry", self.entry.clone()),
        ];
        let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        self.inventory.clone().into_iter().chain(own).collect()
    }

    fn from_map(mut map: BTreeMap<String, String>) -> Result<Self> {
        let (name, severity) = (map.remove("alertname"), map.remove("severity"));
        let name = AlertName::ALL.into_iter().find(|it| name.as_deref() == Some(it.name()));
        let severity = Severity::ALL.into_iter().find(|it| severity.as_deref() == Some(it.name()));
        Ok(Self {
            name: name.context("unknown alert name")?,
            severity: severity.context("unknown severity")?,
            source: map.remove("source").map(|text| text.parse()).transpose()?,
            group: map.remove("group").map(|text| text.parse()).transpose()?,
            receiver: map.remove("receiver").map(|text| text.parse()).transpose()?,
            entry: map.remove("entry"),
            inventory: map,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "AlertJson", try_from = "AlertJson")]
pub struct Alert {
    pub labels: Labels,
    /// `summary`, `description` and `runbook_url`, at least.
    pub annotations: BTreeMap<String, String>,
    pub starts_at: WallTime,
    /// None while it fires.
    pub ends_at: Option<WallTime>,
    /// The sessions that it is about, sorted. They are not stored with it.
    pub sessions: Arc<[SourceName]>,
}

/// Why an alert's problem goes on under another alert. It is the annotation `continued`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuation {
    /// A more severe alert took its place.
    Worse,
    /// Another alert explains it.
    Covered,
}

impl Continuation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Worse => "worse",
            Self::Covered => "covered",
        }
    }
}

impl Alert {
    /// The key that the alerts of one incident share. None for an alert that an old release stored.
    pub fn incident(&self) -> Option<&str> {
        self.annotations.get("incident").map(String::as_str)
    }

    /// Whether this alert opened its incident or made it more severe. Only such an alert pages.
    pub fn is_lead(&self) -> bool {
        self.annotations.get("incident_role").is_none_or(|role| role == "lead")
    }

    /// How its problem goes on, and the path of the alert that it goes on under.
    pub fn continuation(&self) -> Option<(Continuation, &str)> {
        let name = self.annotations.get("continued")?;
        let all = [Continuation::Worse, Continuation::Covered];
        let how = all.into_iter().find(|it| it.name() == name)?;
        Some((how, self.annotations.get("continued_url")?))
    }

    /// The session in the annotation `session`.
    pub fn session(&self) -> Option<SourceName> {
        self.annotations.get("session")?.parse().ok()
    }

    /// The figure by which its text was chosen. A cause with a lower one does not replace the text.
    pub fn peak(&self) -> u64 {
        self.annotations.get("peak").and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    pub(super) fn annotate(&mut self, name: &str, text: impl Into<String>) {
        self.annotations.insert(name.to_owned(), text.into());
    }

    /// The lasting link to this firing. Later firings with the same labels have other links.
    pub fn page_path(&self) -> String {
        format!("/alerts/{}?start={}", self.fingerprint(), self.starts_at)
    }

    pub fn status(&self) -> &'static str {
        if self.ends_at.is_some() { "resolved" } else { "firing" }
    }

    pub fn summary(&self) -> &str {
        self.annotations.get("summary").map_or("", String::as_str)
    }

    /// A hash of the labels that is the same on every sensor and in every release.
    pub fn fingerprint(&self) -> String {
        let labels =
            self.labels.to_map().into_iter().map(|(name, value)| format!("{name}\0{value}\0"));
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(labels.collect::<String>().as_bytes()))
    }

    /// The event for its firing or, if it has ended, for its resolving.
    pub fn event(&self) -> Event {
        let Labels { name, severity, receiver, .. } = self.labels;
        let (time, kind) = match self.ends_at {
            Some(end) => (end, EventKind::AlertResolved),
            None => (self.starts_at, EventKind::AlertFiring),
        };
        let (name, status, severity) = (name.name(), self.status(), severity.name());
        Event {
            time,
            kind,
            source: self.session(),
            receiver: receiver.map(|host| host.to_string()),
            topic: None,
            message: format!("{name} {status} ({severity}): {}", self.summary()),
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AlertJson {
    /// `firing` or `resolved`.
    status: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    starts_at: String,
    /// The year 1 while it fires.
    ends_at: String,
    #[serde(default)]
    fingerprint: String,
}

impl From<Alert> for AlertJson {
    fn from(alert: Alert) -> Self {
        Self {
            status: alert.status().to_owned(),
            labels: alert.labels.to_map(),
            fingerprint: alert.fingerprint(),
            annotations: alert.annotations,
            starts_at: alert.starts_at.to_string(),
            ends_at: alert.ends_at.map_or_else(|| NOT_ENDED.to_owned(), |end| end.to_string()),
        }
    }
}

impl TryFrom<AlertJson> for Alert {
    type Error = Error;

    fn try_from(fields: AlertJson) -> Result<Self> {
        Ok(Self {
            labels: Labels::from_map(fields.labels)?,
            annotations: fields.annotations,
            starts_at: fields.starts_at.parse()?,
            ends_at: (fields.ends_at != NOT_ENDED).then(|| fields.ends_at.parse()).transpose()?,
            sessions: Arc::default(),
        })
    }
}

shown_as!(Alert => AlertJson);
