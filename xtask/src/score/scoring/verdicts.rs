//! The first three rows: the sensor's verdicts against the ground truth.

use super::outputs::{Alert, Analysis, Finding, Receiver, Session, Severity, Truth, by_loss};
use super::plant::Plant;
use super::table::Count;

pub fn hidden_losses(plant: &Plant, truth: &Truth, analysis: &Analysis, alerts: &[Alert]) -> Count {
    let report = &analysis.report;
    let mirror_is_named =
        |name: &str| plant.mirror_loses_frames() && matches!(name, "mirror_loss" | "LbtMirrorLoss");
    Count::of(truth.receivers().filter_map(|(session, receiver)| {
        let mut losses = receiver.losses.iter().filter(|loss| loss.holds_message);
        let loss = losses.find(|loss| loss.outcome == "unrecovered" || loss.discarded)?;
        let mut findings = report.findings.iter().filter(|it| it.severity >= Severity::Warning);
        let has_finding = findings.any(|it| finding_is_about(it, session, receiver))
            || report.capture.warnings.iter().any(|it| mirror_is_named(&it.code));
        let has_alert = alerts.iter().any(|it| {
            it.labels.severity >= Severity::Warning
                && (alert_is_about(it, session, receiver) || mirror_is_named(&it.labels.alertname))
        });
        let lacks = match (has_finding, has_alert) {
            (true, true) => return Some(None),
            (true, false) => "no alert",
            (false, true) => "no finding",
            (false, false) => "no finding and no alert",
        };
        let reason = loss.reason.as_deref().unwrap_or("burst loss");
        let (address, sqn, source) = (receiver.address, loss.sqn, &session.source);
        Some(Some(format!("{lacks}, but {address} never got {sqn} ({reason}) of {source}")))
    }))
}

fn finding_is_about(finding: &Finding, session: &Session, receiver: &Receiver) -> bool {
    let host = finding.receiver.as_ref().and_then(|it| it.split(':').next()?.parse().ok());
    finding.source.as_ref() == Some(&session.source) || host == Some(*receiver.address.ip())
}

fn alert_is_about(alert: &Alert, session: &Session, receiver: &Receiver) -> bool {
    alert.labels.source.is_some_and(|source| session.source.contains(&format!(":{source}:")))
        || alert.labels.receiver == Some(*receiver.address.ip())
}

pub fn false_pages(plant: &Plant, truth: &Truth, analysis: &Analysis, alerts: &[Alert]) -> Count {
    let has_loss = truth.receivers().any(|(_, it)| it.never_got + it.discarded > 0);
    if has_loss || plant.has_cut_off_source() {
        return Count::default();
    }
    let findings = analysis.report.findings.iter().map(|it| (it.severity, it.code.as_str()));
    let alerts = alerts.iter().map(|it| (it.labels.severity, it.labels.alertname.as_str()));
    let critical = findings.chain(alerts).filter(|(severity, _)| *severity == Severity::Critical);
    let mut names: Vec<_> = critical.map(|(_, name)| name).collect();
    names.dedup();
    Count::of([(!names.is_empty()).then(|| format!("nothing lost, but {}", names.join(", ")))])
}

pub fn wrong_outcomes(plant: &Plant, truth: &Truth, analysis: &Analysis) -> Count {
    if plant.mirror_loses_frames() {
        return Count::default();
    }
    let mut said = by_loss(&analysis.losses, |loss| loss.outcome.clone());
    let mut cases = Vec::new();
    for (Session { source, .. }, Receiver { address, losses, .. }) in truth.receivers() {
        cases.extend(losses.iter().map(|loss| {
            let said = said.remove(&(source, *address, loss.sqn)).unwrap_or("nothing".into());
            let (sqn, outcome) = (loss.sqn, &loss.outcome);
            let reason = loss.reason.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
            (said != *outcome).then(|| {
                format!(
                    "{outcome}{reason}, but the CSV says {said}: {sqn} at {address} of {source}"
                )
            })
        }));
    }
    let invented = said.into_keys().map(|(source, address, sqn)| {
        Some(format!("never NAKed, but in the CSV: {sqn} at {address} of {source}"))
    });
    Count::of(cases.into_iter().chain(invented))
}
