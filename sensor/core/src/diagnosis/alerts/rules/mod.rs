//! Finds the causes for alerts in one snapshot. A cause that explains others suppresses them.

mod losses;
mod sensor;
mod sources;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::{Alert, AlertName, Labels};
use crate::config::CoreConfig;
use crate::inventory::{Inventory, Subject};
use crate::report::{Report, Session, Severity};
use crate::time::{Time, WallTime};

const TOPICS_NAMED: usize = 5;

#[derive(Clone)]
pub struct Cause<'a> {
    pub labels: Labels,
    /// When it happened; the snapshot's time if it still holds.
    pub at: Time,
    /// When the problem began on the wire, if that is known.
    pub began: Option<WallTime>,
    /// Another alert explains it, so it must not fire, or fire any longer.
    pub covered: bool,
    session: Option<&'a Session>,
    summary: String,
    description: String,
}

impl<'a> Cause<'a> {
    fn new(name: AlertName, severity: Severity, at: Time) -> Self {
        let (labels, (summary, description)) = (Labels::new(name, severity), Default::default());
        Self { labels, at, began: None, covered: false, session: None, summary, description }
    }

    fn saying(self, summary: impl Into<String>, description: impl Into<String>) -> Self {
        Self { summary: summary.into(), description: description.into(), ..self }
    }

    /// Ends the alert at once, if nothing else is a cause for it.
    fn withdrawal(name: AlertName, at: Time) -> Self {
        Self { covered: true, ..Self::new(name, Severity::Info, at) }
    }

    fn of(mut self, session: &'a Session) -> Self {
        (self.labels.source, self.labels.group) =
            (Some(session.source.endpoint), Some(session.source.group));
        Self { session: Some(session), ..self }
    }

    fn at_host(mut self, host: Ipv4Addr) -> Self {
        self.labels.receiver = Some(host);
        self
    }

    fn since(self, began: WallTime) -> Self {
        Self { began: Some(began), ..self }
    }

    /// The receiver's labels override the source's, so that the receiver's team gets the alert.
    pub fn inventory_labels(&self, inventory: &Inventory) -> BTreeMap<String, String> {
        let source = self.session.map(Subject::source);
        let subjects = source.into_iter().chain(self.labels.receiver.map(Subject::host));
        let labels = subjects.flat_map(|subject| inventory.labels_for(&subject));
        labels.chain(self.labels.inventory.clone()).collect()
    }

    pub fn has_same_text(&self, alert: &Alert) -> bool {
        alert.summary() == self.summary
            && alert.annotations.get("description") == Some(&self.description)
    }

    pub fn annotations(&self, runbook: &str) -> BTreeMap<String, String> {
        let with_topics = self.session.filter(|session| !session.topics.is_empty());
        let annotations = [
            ("summary", Some(self.summary.clone())),
            ("description", Some(self.description.clone())),
            ("runbook_url", Some(format!("{runbook}#{}", self.labels.name.name().to_lowercase()))),
            ("session", self.session.map(|session| session.source.to_string())),
            ("topics", with_topics.map(|session| session.topic_list(TOPICS_NAMED))),
        ];
        annotations.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text?))).collect()
    }
}

/// What every rule may look at.
#[derive(Clone, Copy)]
struct RuleContext<'a> {
    report: &'a Report,
    config: &'a CoreConfig,
    inventory: &'a Inventory,
    now: Time,
    /// Anything that happened before this time no longer raises an alert.
    since: Time,
}

impl RuleContext<'_> {
    fn wall(&self, time: Time) -> WallTime {
        self.report.clock.wall(time)
    }
}

#[derive(Default)]
pub struct AlertRules {
    evaluated: Time,
    pub sensor: sensor::SensorRules,
    sources: sources::SourceRules,
    losses: losses::LossRules,
}

impl AlertRules {
    pub fn causes<'a>(
        &mut self,
        report: &'a Report,
        config: &'a CoreConfig,
        inventory: &'a Inventory,
    ) -> Vec<Cause<'a>> {
        let now = report.now;
        // What has happened since the last snapshot counts even if the hold time is shorter.
        let since = (now - config.alerts.hold).min(std::mem::replace(&mut self.evaluated, now));
        let ctx = RuleContext { report, config, inventory, now, since };
        let mut causes = self.sensor.causes(ctx);
        let is_mirror_quiet =
            causes.iter().any(|cause| cause.labels.name == AlertName::MirrorQuiet);
        causes.extend(self.sources.causes(ctx, is_mirror_quiet));
        causes.extend(self.losses.causes(ctx));
        causes
    }
}
