//! The bodies of Alertmanager's v2 API and of its version 4 webhook.

use std::collections::BTreeMap;

use sensor_core::time::{Time, WallTime};
use serde_json::{Value, json};

use super::outbox::Letter;
use super::route::{RESENDS_TO_EXPIRY, Route};

/// Alertmanager judges an alert by its own clock, so a capture's times, which may be far from
/// `now`, must neither end a firing alert nor keep a resolved one alive.
pub fn for_alertmanager(letters: &[Letter], route: &Route, now: WallTime) -> Value {
    let expiry = WallTime((Time(now.0) + route.policy.repeat * RESENDS_TO_EXPIRY).0);
    let alerts = letters.iter().map(|letter| {
        let starts_at = letter.alert.starts_at.min(now);
        let ends_at = match letter.alert.ends_at {
            Some(end) if !letter.firing => end.clamp(starts_at, now),
            _ => expiry,
        };
        json!({
            "labels": labels(letter, route),
            "annotations": annotations(letter, route),
            "startsAt": starts_at,
            "endsAt": ends_at,
            "generatorURL": generator_url(letter, route),
        })
    });
    alerts.collect()
}

/// Each alert is a group of its own, so the message's status is the alert's.
pub fn for_webhook(letter: &Letter, route: &Route) -> Value {
    let alert = &letter.alert;
    let (status, ends_at) = match alert.ends_at {
        Some(end) if !letter.firing => ("resolved", end.to_string()),
        _ => ("firing", "0001-01-01T00:00:00Z".to_owned()),
    };
    let labels = labels(letter, route);
    let pairs: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
    json!({
        "version": "4",
        "groupKey": format!("{{}}:{{{}}}", pairs.join(", ")),
        "truncatedAlerts": 0,
        "status": status,
        "receiver": route.name,
        "groupLabels": labels,
        "commonLabels": labels,
        "commonAnnotations": annotations(letter, route),
        "externalURL": route.external_url,
        "alerts": [{
            "status": status,
            "labels": labels,
            "annotations": annotations(letter, route),
            "startsAt": alert.starts_at,
            "endsAt": ends_at,
            "generatorURL": generator_url(letter, route),
            "fingerprint": letter.alert.fingerprint(),
        }],
    })
}

fn labels(letter: &Letter, route: &Route) -> BTreeMap<String, String> {
    let mut labels = route.labels.clone();
    labels.extend(letter.alert.labels.to_map());
    labels
}

/// A link to the sensor's own pages must be whole to work on someone's phone.
fn annotations(letter: &Letter, route: &Route) -> BTreeMap<String, String> {
    let mut annotations = letter.alert.annotations.clone();
    for name in ["runbook_url", "recording"] {
        if let Some(link) = annotations.get_mut(name).filter(|link| !link.contains("://")) {
            *link = format!("{}/{}", route.external_url, link.trim_start_matches('/'));
        }
    }
    annotations
}

fn generator_url(letter: &Letter, route: &Route) -> String {
    format!("{}/alerts/{}", route.external_url, letter.alert.fingerprint())
}
