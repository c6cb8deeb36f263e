//! The settings of one target, with the secrets from its files.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};
use sensor_core::report::Severity;
use serde::{Deserialize, Serialize};

use super::outbox::SendPolicy;
use crate::config::{Config, TargetConfig};
use crate::http_client::{Access, Client, read_secret};
use crate::secret_url::Url;

/// A firing alert expires at Alertmanager if this many resends in a row do not arrive.
pub const RESENDS_TO_EXPIRY: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TargetKind {
    Alertmanager,
    Webhook,
}

impl TargetKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alertmanager => "alertmanager",
            Self::Webhook => "webhook",
        }
    }
}

/// Identifies a target over a reload or a restart.
#[derive(Serialize, Deserialize)]
pub struct TargetId {
    kind: TargetKind,
    /// Only a name that the operator gave.
    name: Option<String>,
    /// The URL itself may hold a secret, so it is not stored.
    url_sha256: String,
}

impl TargetId {
    pub fn is(&self, other: &TargetId) -> bool {
        let has_same_name = self.name.is_some() && self.name == other.name;
        self.kind == other.kind && (has_same_name || self.url_sha256 == other.url_sha256)
    }
}

pub struct TargetSettings {
    pub kind: TargetKind,
    pub name: String,
    pub id: TargetId,
    pub url: Url,
    pub client: Client,
    pub policy: SendPolicy,
    pub labels: BTreeMap<String, String>,
    /// The sensor's own address, without a final slash.
    pub external_url: String,
}

impl TargetSettings {
    pub fn all(config: &Config) -> Result<Vec<TargetSettings>> {
        let mut all_settings: Vec<TargetSettings> = Vec::new();
        for (kind, targets) in [
            (TargetKind::Alertmanager, &config.notify.alertmanagers),
            (TargetKind::Webhook, &config.notify.webhooks),
        ] {
            let first_of_kind = all_settings.len();
            for (number, target) in (1..).zip(targets) {
                let place = || format!("notify.{}s, number {number}", kind.name());
                let mut settings = TargetSettings::new(kind, target, config).with_context(place)?;
                let peers = &all_settings[first_of_kind..];
                // Skip a repeated URL. A flag may name a target that the config file has too.
                if peers.iter().any(|peer| peer.url == settings.url) {
                    continue;
                }
                if peers.iter().any(|peer| peer.name == settings.name) {
                    ensure!(target.name.is_none(), "{}: its name is taken: rename it", place());
                    settings.name = format!("{}#{number}", settings.name);
                }
                all_settings.push(settings);
            }
        }
        Ok(all_settings)
    }

    fn new(kind: TargetKind, target: &TargetConfig, config: &Config) -> Result<TargetSettings> {
        let url: Url = match &target.url_file {
            Some(file) => read_secret(file)?.parse().with_context(|| file.display().to_string())?,
            None => target.url.clone().context("give either url or url_file")?,
        };
        let access = Access {
            ca_file: target.ca_file.as_deref(),
            bearer_token_file: target.bearer_token_file.as_deref(),
            basic: target.username.as_deref().zip(target.password_file.as_deref()),
        };
        let notify = &config.notify;
        let for_webhook = SendPolicy {
            min_severity: target.min_severity.unwrap_or(Severity::Info),
            repeat: notify.webhook_repeat,
            end_repeats: 0,
            hold: Duration::ZERO,
            backlog: notify.backlog,
            per_incident: target.per_incident,
            is_alertmanager: kind == TargetKind::Alertmanager,
        };
        let (url, policy) = match kind {
            TargetKind::Webhook => (url, for_webhook),
            TargetKind::Alertmanager => {
                // Alertmanager notifies nobody of an alert that ends within its `group_wait`. So a
                // late alert is held as firing for a while.
                let (repeat, hold) = (notify.resend, config.alerts.hold);
                let policy =
                    SendPolicy { repeat, hold, end_repeats: RESENDS_TO_EXPIRY, ..for_webhook };
                (url.ending_in("/api/v2/alerts"), policy)
            }
        };
        let url_sha256 = BASE64_STANDARD.encode(digest(&SHA256, url.reveal().as_bytes()));
        Ok(TargetSettings {
            kind,
            name: target.name.clone().unwrap_or_else(|| url.to_string()),
            id: TargetId { kind, name: target.name.clone(), url_sha256 },
            client: Client::new(&url, access, notify.timeout)?,
            url,
            policy,
            labels: notify.labels.clone(),
            external_url: external_url(config),
        })
    }
}

fn external_url(config: &Config) -> String {
    let listen = config.server.listen;
    let scheme = if config.server.tls_certificate_file.is_some() { "https" } else { "http" };
    match &config.notify.external_url {
        Some(url) => url.reveal().trim_end_matches('/').to_owned(),
        None if listen.ip().is_unspecified() => {
            let host = nix::unistd::gethostname().unwrap_or_else(|_| "localhost".into());
            format!("{scheme}://{}:{}", host.display(), listen.port())
        }
        None => format!("{scheme}://{listen}"),
    }
}
