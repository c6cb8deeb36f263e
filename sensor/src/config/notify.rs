//! `[notify]`: where alerts are sent.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sensor_core::report::Severity;
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};

use crate::inventory::check_label;
use crate::secret_url::Url;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NotifyConfig {
    #[serde(deserialize_with = "targets")]
    pub alertmanagers: Vec<TargetConfig>,
    #[serde(deserialize_with = "targets")]
    pub webhooks: Vec<TargetConfig>,
    /// The sensor's address as people reach it, for links.
    pub external_url: Option<Url>,
    /// Added to every alert that is sent.
    pub labels: BTreeMap<String, String>,
    /// How often a firing alert is sent to Alertmanager again.
    #[serde(with = "humantime_serde")]
    pub resend: Duration,
    /// How often a firing alert is sent to a webhook again.
    #[serde(with = "humantime_serde")]
    pub webhook_repeat: Duration,
    /// The time limit of one request.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// How many resolved alerts are kept for a target that is slow or down.
    pub backlog: usize,
}

impl Default for NotifyConfig {
    fn default() -> Self {
        Self {
            alertmanagers: Vec::new(),
            webhooks: Vec::new(),
            external_url: None,
            labels: BTreeMap::new(),
            resend: Duration::from_secs(60),
            webhook_repeat: Duration::from_secs(4 * 3600),
            timeout: Duration::from_secs(10),
            backlog: 10_000,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TargetConfig {
    pub url: Option<Url>,
    /// A file with the URL, for a URL that holds a secret.
    pub url_file: Option<PathBuf>,
    /// The target's name in logs and metrics.
    pub name: Option<String>,
    pub min_severity: Option<Severity>,
    /// For a webhook: one message for each incident, instead of one for each alert.
    pub per_incident: bool,
    pub ca_file: Option<PathBuf>,
    pub bearer_token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
}

impl NotifyConfig {
    pub fn add_alertmanager(&mut self, url: &str) -> Result<()> {
        self.alertmanagers.push(TargetConfig::at(url).context("--alertmanager")?);
        Ok(())
    }

    pub fn add_webhook(&mut self, url: &str) -> Result<()> {
        self.webhooks.push(TargetConfig::at(url).context("--webhook")?);
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        const ALLOWED: std::ops::RangeInclusive<Duration> =
            Duration::from_millis(100)..=Duration::from_secs(30 * 86_400);
        for (key, duration) in [
            ("resend", self.resend),
            ("webhook_repeat", self.webhook_repeat),
            ("timeout", self.timeout),
        ] {
            ensure!(ALLOWED.contains(&duration), "notify.{key} must be from 100ms to 30d");
        }
        ensure!(self.backlog > 0, "notify.backlog must be above zero");
        ensure!(
            self.external_url.as_ref().is_none_or(|url| url.credentials().is_none()),
            "notify.external_url goes out with every alert: take the password out of it"
        );
        ensure!(
            self.alertmanagers.iter().all(|target| !target.per_incident),
            "notify.alertmanagers: per_incident is for webhooks; Alertmanager groups alerts itself, \
             by the label `incident`"
        );
        for (name, value) in &self.labels {
            check_label(name, value).context("notify.labels")?;
        }
        for (key, targets) in [("alertmanagers", &self.alertmanagers), ("webhooks", &self.webhooks)]
        {
            for (number, target) in (1..).zip(targets) {
                target.check().with_context(|| format!("notify.{key}, number {number}"))?;
            }
        }
        Ok(())
    }
}

impl TargetConfig {
    fn at(url: &str) -> Result<TargetConfig> {
        Ok(TargetConfig { url: Some(url.parse()?), ..TargetConfig::default() })
    }

    fn check(&self) -> Result<()> {
        ensure!(self.url.is_some() != self.url_file.is_some(), "give either url or url_file");
        ensure!(
            self.username.is_some() == self.password_file.is_some(),
            "basic auth takes both username and password_file"
        );
        ensure!(
            self.username.is_none() || self.bearer_token_file.is_none(),
            "give either bearer_token_file or username, not both"
        );
        ensure!(self.name.as_ref().is_none_or(|name| !name.is_empty()), "the name is empty");
        Ok(())
    }
}

/// Accepts a URL, a table, or a list of those. If a form were rejected, serde's error would quote
/// the URL, which may hold a secret.
fn targets<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<TargetConfig>, D::Error> {
    struct Targets;

    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Item(#[serde(deserialize_with = "targets")] Vec<TargetConfig>);

    impl<'de> de::Visitor<'de> for Targets {
        type Value = Vec<TargetConfig>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of URLs or tables")
        }

        fn visit_str<E: de::Error>(self, url: &str) -> Result<Self::Value, E> {
            Ok(vec![TargetConfig::at(url).map_err(E::custom)?])
        }

        fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
            Ok(vec![TargetConfig::deserialize(MapAccessDeserializer::new(table))?])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut targets = Vec::new();
            while let Some(Item(more)) = list.next_element()? {
                targets.extend(more);
            }
            Ok(targets)
        }
    }

    deserializer.deserialize_any(Targets)
}
