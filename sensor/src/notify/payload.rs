//! The bodies of Alertmanager's v2 API and of its version 4 webhook.

use std::collections::BTreeMap;

use sensor_core::time::{Time, WallTime};
use serde_json::{Value, json};

use super::outbox::Notification;
use super::settings::{RESENDS_TO_EXPIRY, TargetSettings};

/// Alertmanager compares an alert's times with its own clock, and a capture's times may be far from
/// `now`. So the times are adjusted: a resolved alert ends by `now`, and a firing alert ends after
/// both `now` and `remote_now`, which is the time on Alertmanager's clock.
pub fn for_alertmanager(
    notifications: &[Notification],
    settings: &TargetSettings,
    now: WallTime,
    remote_now: WallTime,
) -> Value {
    let latest = Time(now.max(remote_now).0);
    let expiry = WallTime((latest + settings.policy.repeat * RESENDS_TO_EXPIRY).0);
    let alerts = notifications.iter().map(|notification| {
        let starts_at = notification.alert.starts_at.min(now);
        let ends_at = match notification.alert.ends_at {
            Some(end) if !notification.firing => end.clamp(starts_at, now),
            _ => expiry,
        };
        alert_json(notification, settings, starts_at, &ends_at.to_string())
    });
    alerts.collect()
}

/// A message has one alert, so its status is the alert's. Its group is the alert or the incident.
pub fn for_webhook(notification: &Notification, settings: &TargetSettings) -> Value {
    let alert = &notification.alert;
    let (status, ends_at) = match alert.ends_at {
        Some(end) if !notification.firing => ("resolved", end.to_string()),
        _ => ("firing", "0001-01-01T00:00:00Z".to_owned()),
    };
    let mut body = alert_json(notification, settings, alert.starts_at, &ends_at);
    (body["status"], body["fingerprint"]) = (status.into(), alert.fingerprint().into());
    let labels = labels(notification, settings);
    let group = match alert.incident().filter(|_| notification.is_incident) {
        Some(key) => {
            let mut group = settings.labels.clone();
            group.insert("incident".to_owned(), key.to_owned());
            group
        }
        None => labels.clone(),
    };
    let pairs: Vec<_> = group.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
    json!({
        "version": "4",
        "groupKey": format!("{{}}:{{{}}}", pairs.join(", ")),
        "truncatedAlerts": 0,
        "status": status,
        "receiver": settings.name,
        "groupLabels": group,
        "commonLabels": labels,
        "commonAnnotations": body["annotations"],
        "externalURL": settings.external_url,
        "alerts": [body],
    })
}

fn labels(notification: &Notification, settings: &TargetSettings) -> BTreeMap<String, String> {
    let mut labels = settings.labels.clone();
    labels.extend(notification.alert.labels.to_map());
    if settings.policy.is_alertmanager {
        // Alertmanager groups and routes by labels only. An operator's label of that name stays.
        for name in ["incident", "incident_role"] {
            if let Some(value) = notification.alert.annotations.get(name) {
                labels.entry(name.to_owned()).or_insert_with(|| value.clone());
            }
        }
    }
    labels
}

/// The fields that an alert has in both formats.
fn alert_json(it: &Notification, settings: &TargetSettings, start: WallTime, end: &str) -> Value {
    // Links to the sensor's pages must be absolute, so that they work from a phone or a chat.
    let mut annotations = it.alert.annotations.clone();
    for name in ["runbook_url", "recording", "continued_url"] {
        if let Some(link) = annotations.get_mut(name).filter(|link| !link.contains("://")) {
            *link = format!("{}/{}", settings.external_url, link.trim_start_matches('/'));
        }
    }
    json!({
        "labels": labels(it, settings),
        "annotations": annotations,
        "startsAt": start,
        "endsAt": end,
        "generatorURL": format!("{}{}", settings.external_url, it.alert.page_path()),
    })
}
