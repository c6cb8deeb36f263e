//! What a rule found in one snapshot: a reason for an alert to fire, or to end.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Alert, AlertName, Labels};
use crate::config::CoreConfig;
use crate::diagnosis::pairs::OtherLegs;
use crate::inventory::{Inventory, Subject};
use crate::report::{Session, Severity};
use crate::time::{Span, Time, WallTime};

const TOPICS_NAMED: usize = 5;
const MAX_NAMES: usize = 10;
/// Sources count as stopping together if their times differ by up to this, beyond SM timing.
const SAME_TIME_MARGIN: Duration = Duration::from_millis(300);

/// What an alert is about: its labels, less those that may change while it fires.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AlertKey {
    labels: Labels,
    /// Tells apart two sessions, or two outages, whose alerts have the same labels.
    pub occurrence: u64,
}

impl AlertKey {
    pub fn new(labels: &Labels, occurrence: u64) -> Self {
        let (severity, inventory) = (Severity::Info, BTreeMap::new());
        Self {
            labels: Labels { severity, inventory, entry: labels.entry.clone(), ..*labels },
            occurrence,
        }
    }

    /// The keys of all occurrences with these labels.
    pub fn occurrences(&self) -> RangeInclusive<Self> {
        Self { occurrence: 0, ..self.clone() }..=Self { occurrence: u64::MAX, ..self.clone() }
    }

    /// For an alert from before a restart.
    pub fn of_stored(alert: &Alert) -> Self {
        let occurrence = match alert.labels.name {
            AlertName::SourcesUnreachable => alert.starts_at.0,
            _ => alert.session().map_or(0, |session| session.id.into()),
        };
        Self::new(&alert.labels, occurrence)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Open,
    /// The other alert explains it, so it must not fire, or fire any longer.
    CoveredBy(Box<AlertKey>),
    /// It has proved false, for this reason.
    Withdrawn(&'static str),
}

#[derive(Clone)]
pub struct Cause<'a> {
    pub labels: Labels,
    pub occurrence: u64,
    /// When it happened; the snapshot's time if it still holds.
    pub at: Time,
    /// When the problem began on the wire, if that is known.
    pub began: Option<WallTime>,
    pub standing: Standing,
    /// How bad it is. An alert keeps the text of its worst cause.
    pub weight: u64,
    pub sessions: Vec<&'a Session>,
    /// The receiver host that the trouble is at, whether or not the labels name it.
    pub host: Option<Ipv4Addr>,
    /// When a source that is restarting must be back.
    pub back_by: Option<WallTime>,
    summary: String,
    description: String,
}

impl<'a> Cause<'a> {
    pub fn new(name: AlertName, severity: Severity, at: Time) -> Self {
        let (labels, standing) = (Labels::new(name, severity), Standing::Open);
        let (occurrence, began, weight, sessions, host, back_by, summary, description) =
            Default::default();
        Self {
            labels,
            occurrence,
            at,
            began,
            standing,
            weight,
            sessions,
            host,
            back_by,
            summary,
            description,
        }
    }

    /// Ends the alert of an exit that proved false, if nothing else is a cause for it.
    pub fn taken_back(name: AlertName, at: Time) -> Self {
        let standing = Standing::Withdrawn("The source has sent again, so it had not exited.");
        Self { standing, ..Self::new(name, Severity::Info, at) }
    }

    pub fn key(&self) -> AlertKey {
        AlertKey::new(&self.labels, self.occurrence)
    }

    pub fn saying(self, summary: impl Into<String>, description: impl Into<String>) -> Self {
        Self { summary: summary.into(), description: description.into(), ..self }
    }

    pub fn of(mut self, session: &'a Session) -> Self {
        (self.labels.source, self.labels.group) =
            (Some(session.source.endpoint), Some(session.source.group));
        Self { sessions: vec![session], occurrence: session.source.id.into(), ..self }
    }

    pub fn at_host(mut self, host: Ipv4Addr) -> Self {
        (self.labels.receiver, self.host) = (Some(host), Some(host));
        self
    }

    pub fn since(self, began: WallTime) -> Self {
        Self { began: Some(began), ..self }
    }

    pub fn weighing(self, weight: u64) -> Self {
        Self { weight, ..self }
    }

    /// A milder alert covers nothing.
    pub fn under(mut self, (cover, severity): &(AlertKey, Severity)) -> Self {
        if self.standing == Standing::Open && *severity >= self.labels.severity {
            self.standing = Standing::CoveredBy(Box::new(cover.clone()));
        }
        self
    }

    /// Says how the other legs did, and lowers a page where the inventory asks for that.
    pub fn on_pairs(mut self, other_legs: Option<OtherLegs>) -> Self {
        let Some(OtherLegs { sentence, are_in_trouble, lowers_page }) = other_legs else {
            return self;
        };
        self.description += &format!(" {sentence}");
        if are_in_trouble {
            self.summary += ", and no other leg was well";
        }
        if lowers_page {
            self.labels.severity = self.labels.severity.min(Severity::Warning);
        }
        self
    }

    /// The session that the labels name.
    fn session(&self) -> Option<&'a Session> {
        self.labels.source.and(self.sessions.first().copied())
    }

    /// The receiver's labels override the source's, so that the receiver's team gets the alert.
    pub fn inventory_labels(&self, inventory: &Inventory) -> BTreeMap<String, String> {
        let source = self.session().map(Session::subject);
        let subjects = source.into_iter().chain(self.labels.receiver.map(Subject::host));
        let labels = subjects.flat_map(|subject| inventory.labels_for(&subject));
        labels.chain(self.labels.inventory.clone()).collect()
    }

    pub fn has_same_text(&self, alert: &Alert) -> bool {
        alert.summary() == self.summary
            && alert.annotations.get("description") == Some(&self.description)
    }

    pub fn annotations(&self, config: &CoreConfig) -> impl Iterator<Item = (String, String)> {
        let (runbook, section) =
            (&config.alerts.runbook_url, self.labels.name.name().to_lowercase());
        let with_topics = self.session().filter(|session| !session.topics.is_empty());
        let annotations = [
            ("summary", Some(self.summary.clone())),
            ("description", Some(self.description.clone())),
            ("runbook_url", Some(format!("{runbook}#{section}"))),
            ("session", self.session().map(|session| session.source.to_string())),
            ("topics", with_topics.map(|session| session.topic_list(TOPICS_NAMED))),
            ("names", self.names(&config.inventory)),
            ("back_by", self.back_by.map(|at| at.to_string())),
            ("peak", (self.weight > 0).then(|| self.weight.to_string())),
        ];
        annotations.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text?)))
    }

    fn names(&self, inventory: &Inventory) -> Option<String> {
        let host = self.labels.receiver.map(Subject::host).unwrap_or_default();
        let of_sources = self.sessions.iter().flat_map(|it| &it.inventory.names);
        let names = inventory.names_for(&host).chain(of_sources.map(String::as_str));
        let mut known = BTreeSet::new();
        let names = Vec::from_iter(names.filter(|&name| known.insert(name)).take(MAX_NAMES));
        (!names.is_empty()).then(|| names.join(", "))
    }
}

/// The source stopped between its last packet and the time when its next was due.
pub fn stop_span(session: &Session) -> Span {
    let (heard, due) = session.heard.unwrap_or((Time::NEVER, Time::NEVER));
    Span::between(heard, due + SAME_TIME_MARGIN)
}
