//! One target's settings, with its files read.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sensor_core::report::Severity;

use super::outbox::Policy;
use crate::config::{Config, TargetConfig};
use crate::http_url::Url;
use crate::outbound::client::{Access, Client, read_secret};

/// Alertmanager resolves an alert that it has not heard of for this many resends.
pub const RESENDS_TO_EXPIRY: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Alertmanager,
    Webhook,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alertmanager => "alertmanager",
            Self::Webhook => "webhook",
        }
    }
}

pub struct Route {
    pub kind: Kind,
    pub name: String,
    is_named_by_operator: bool,
    pub url: Url,
    pub client: Client,
    pub policy: Policy,
    pub labels: BTreeMap<String, String>,
    /// The sensor's own address, without a final slash.
    pub external_url: String,
}

impl Route {
    pub fn all(config: &Config) -> Result<Vec<Route>> {
        let mut routes: Vec<Route> = Vec::new();
        for (kind, targets) in [
            (Kind::Alertmanager, &config.notify.alertmanagers),
            (Kind::Webhook, &config.notify.webhooks),
        ] {
            let first_of_kind = routes.len();
            for (number, target) in (1..).zip(targets) {
                let place = || format!("notify.{}s, number {number}", kind.name());
                let mut route = Route::new(kind, target, config).with_context(place)?;
                let peers = &routes[first_of_kind..];
                // As when a flag repeats the config file.
                if peers.iter().any(|peer| peer.url == route.url) {
                    continue;
                }
                if peers.iter().any(|peer| peer.name == route.name) {
                    ensure!(target.name.is_none(), "{}: its name is taken: rename it", place());
                    route.name = format!("{}#{number}", route.name);
                }
                routes.push(route);
            }
        }
        Ok(routes)
    }

    fn new(kind: Kind, target: &TargetConfig, config: &Config) -> Result<Route> {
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
        let for_webhook = Policy {
            min_severity: target.min_severity.unwrap_or(Severity::Info),
            repeat: notify.webhook_repeat,
            end_repeats: 0,
            hold: Duration::ZERO,
            backlog: notify.backlog,
        };
        let (url, policy) = match kind {
            Kind::Webhook => (url, for_webhook),
            Kind::Alertmanager => {
                // It tells nobody of an alert that is over within its group wait.
                let (repeat, hold) = (notify.resend, config.alerts.hold);
                let policy = Policy { repeat, hold, end_repeats: RESENDS_TO_EXPIRY, ..for_webhook };
                (url.ending_in("/api/v2/alerts"), policy)
            }
        };
        Ok(Route {
            kind,
            name: target.name.clone().unwrap_or_else(|| url.to_string()),
            is_named_by_operator: target.name.is_some(),
            client: Client::new(&url, access, notify.timeout)?,
            url,
            policy,
            labels: notify.labels.clone(),
            external_url: external_url(config),
        })
    }

    pub fn is_same_target(&self, other: &Route) -> bool {
        let is_namesake = self.is_named_by_operator && self.name == other.name;
        self.kind == other.kind && (is_namesake || self.url.reveal() == other.url.reveal())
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
