//! The JSON routes that show the latest snapshot: the report, sessions, receivers, findings,
//! alerts.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::State;
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Finding, FindingCode, Names, Receiver, Report, Session, SourceName};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::name_filter::{self, Label};
use super::parameters::{Limit, NoParameters, Parameters, ReceiverAddress, SessionSelection};
use super::{App, Reply};

/// The whole report, as `analyze --json` gives it.
#[utoipa::path(get, path = "/api/v1/report", responses((status = OK, body = Report)))]
pub async fn report(State(app): State<App>, _: Parameters<NoParameters>) -> Reply {
    app.snapshot_json(&app.list_queue, |snapshot, out| {
        serde_json::to_writer(out, snapshot.diagnosed())
    })
    .await
}

#[derive(Serialize, ToSchema)]
struct SessionPage<'a> {
    #[schema(value_type = Vec<Session>)]
    sessions: &'a [&'a Arc<Session>],
    total: usize,
}

/// Transport sessions.
#[utoipa::path(get, path = "/api/v1/sessions", params(SessionSelection), responses((status = OK, body = SessionPage)))]
pub async fn sessions(
    State(app): State<App>,
    Parameters(selection): Parameters<SessionSelection>,
) -> Reply {
    app.snapshot_json(&app.list_queue, move |snapshot, out| {
        let all: Vec<_> =
            snapshot.report.sessions.iter().filter(|s| selection.has_session(s)).collect();
        serde_json::to_writer(
            out,
            &SessionPage { sessions: selection.page(&all), total: all.len() },
        )
    })
    .await
}

#[derive(Serialize, ToSchema)]
struct ReceiverPage<'a> {
    receivers: &'a [ReceiverRow<'a>],
    total: usize,
}

/// One receiver on one session.
#[derive(Serialize, ToSchema)]
struct ReceiverRow<'a> {
    #[schema(value_type = String)]
    source: SourceName,
    source_inventory: &'a Names,
    #[serde(flatten)]
    receiver: &'a Receiver,
}

/// Each receiver on each session, the worst first.
#[utoipa::path(get, path = "/api/v1/receivers", params(SessionSelection), responses((status = OK, body = ReceiverPage)))]
pub async fn receivers(
    State(app): State<App>,
    Parameters(selection): Parameters<SessionSelection>,
) -> Reply {
    app.snapshot_json(&app.list_queue, move |snapshot, out| {
        let sessions = snapshot.report.sessions.iter().filter(|s| selection.has_source(s));
        let mut all: Vec<_> = sessions
            .flat_map(|it| {
                let (source, source_inventory) = (it.source, &*it.inventory);
                let named = it
                    .receivers
                    .iter()
                    .filter(|r| selection.has_names(it, [r.as_ref()].into_iter()));
                named.map(move |receiver| ReceiverRow { source, source_inventory, receiver })
            })
            .filter(|row| selection.has_receiver(row.receiver))
            .collect();
        all.sort_by_key(|row| {
            Reverse((row.receiver.losses.unrecovered(), row.receiver.losses.lost))
        });
        serde_json::to_writer(
            out,
            &ReceiverPage { receivers: selection.page(&all), total: all.len() },
        )
    })
    .await
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FindingSelection {
    /// Any part of the source string.
    source: Option<String>,
    /// A host's address, with or without a receiver's port.
    #[param(value_type = Option<String>)]
    receiver: Option<ReceiverAddress>,
    /// The name of an inventory entry that matches the source or a receiver's host.
    name: Option<String>,
    /// An inventory label of the source or of a receiver's host, as in `team=trading`.
    #[param(value_type = Option<String>)]
    label: Option<Label>,
    /// Only the active findings, or only the others.
    active: Option<bool>,
    /// A finding's code.
    code: Option<FindingCode>,
    /// At most this many rows.
    #[param(value_type = Option<usize>, default = 1000, maximum = 10000)]
    limit: Limit,
    /// The rows after this many.
    offset: usize,
}

impl FindingSelection {
    fn has(&self, finding: &Finding) -> bool {
        let has_source = |part| finding.source.is_some_and(|it| it.to_string().contains(part));
        let parties = [&*finding.source_inventory, &*finding.receiver_inventory];
        self.code.is_none_or(|code| finding.code == code)
            && self.active.is_none_or(|active| finding.active == active)
            && name_filter::selects(&self.name, &self.label, parties.into_iter())
            && self.source.as_deref().is_none_or(has_source)
            && self.receiver.as_ref().is_none_or(|wanted| {
                finding.receiver.as_ref().is_some_and(|named| wanted.matches(named))
            })
    }
}

#[derive(Serialize, ToSchema)]
struct FindingPage<'a> {
    #[schema(value_type = Vec<Finding>)]
    findings: &'a [&'a Finding],
    total: usize,
    /// Milder findings that `limits.findings` leaves out.
    findings_omitted: u64,
}

/// What is wrong, and what to change.
#[utoipa::path(get, path = "/api/v1/findings", params(FindingSelection), responses((status = OK, body = FindingPage)))]
pub async fn findings(
    State(app): State<App>,
    Parameters(selection): Parameters<FindingSelection>,
) -> Reply {
    app.snapshot_json(&app.snapshot_queue, move |snapshot, out| {
        let report = snapshot.diagnosed();
        let all: Vec<_> = report.findings.iter().filter(|f| selection.has(f)).collect();
        let findings = selection.limit.page(&all, selection.offset);
        serde_json::to_writer(
            out,
            &FindingPage { findings, total: all.len(), findings_omitted: report.findings_omitted },
        )
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AlertSelection {
    /// `firing` or `resolved`.
    #[param(value_type = Option<String>)]
    status: Option<AlertStatus>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AlertStatus {
    Firing,
    Resolved,
}

#[derive(Serialize, ToSchema)]
pub struct LinkedAlert {
    #[serde(flatten)]
    alert: Alert,
    /// The path of this firing's page.
    url: String,
}

#[derive(Serialize, ToSchema)]
struct AlertList {
    alerts: Vec<LinkedAlert>,
    alerts_omitted: usize,
}

/// Alerts that fire, the most severe first, then the recently resolved.
#[utoipa::path(get, path = "/api/v1/alerts", params(AlertSelection), responses((status = OK, body = AlertList)))]
pub async fn alerts(
    State(app): State<App>,
    Parameters(selection): Parameters<AlertSelection>,
) -> Reply {
    let has_ended = selection.status.map(|status| status == AlertStatus::Resolved);
    let selected = move |alert: &&Alert| has_ended.is_none_or(|it| it == alert.ends_at.is_some());
    app.snapshot_json(&app.snapshot_queue, move |snapshot, out| {
        let linked = |alert: &Alert| LinkedAlert { url: alert.page_path(), alert: alert.clone() };
        let alerts = snapshot.alerts.iter().filter(selected).map(linked).collect();
        serde_json::to_writer(out, &AlertList { alerts, alerts_omitted: snapshot.alerts_omitted })
    })
    .await
}
