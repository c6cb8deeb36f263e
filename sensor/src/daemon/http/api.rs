//! `/api/v1`.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use serde::{Deserialize, Serialize};

use super::query::{NoParameters, Parameters, Selection};
use super::{ApiError, App};
use crate::diagnosis::alerts::Alert;
use crate::report::{Receiver, Session, SourceName};

type Reply = Result<Response, ApiError>;

pub fn router() -> Router<App> {
    Router::new()
        .route("/report", get(report))
        .route("/sessions", get(sessions))
        .route("/receivers", get(receivers))
        .route("/alerts", get(alerts))
}

async fn report(State(app): State<App>, _: Parameters<NoParameters>) -> Reply {
    app.json(|snapshot| serde_json::to_vec(&snapshot.report)).await
}

#[derive(Serialize)]
struct SessionPage<'a> {
    sessions: &'a [&'a Arc<Session>],
    total: usize,
}

async fn sessions(State(app): State<App>, Parameters(selection): Parameters<Selection>) -> Reply {
    app.json(move |snapshot| {
        let all: Vec<_> =
            snapshot.report.sessions.iter().filter(|s| selection.has_session(s)).collect();
        serde_json::to_vec(&SessionPage { sessions: selection.page(&all), total: all.len() })
    })
    .await
}

#[derive(Serialize)]
struct ReceiverPage<'a> {
    receivers: &'a [ReceiverRow<'a>],
    total: usize,
}

/// One receiver on one session.
#[derive(Serialize)]
struct ReceiverRow<'a> {
    source: SourceName,
    #[serde(flatten)]
    receiver: &'a Receiver,
}

async fn receivers(State(app): State<App>, Parameters(selection): Parameters<Selection>) -> Reply {
    app.json(move |snapshot| {
        let sessions = snapshot.report.sessions.iter().filter(|s| selection.has_source(s));
        let mut all: Vec<_> = sessions
            .flat_map(|session| {
                session
                    .receivers
                    .iter()
                    .map(|receiver| ReceiverRow { source: session.source, receiver })
            })
            .filter(|row| selection.has_receiver(row.receiver))
            .collect();
        all.sort_by_key(|row| {
            Reverse((row.receiver.losses.unrecovered(), row.receiver.losses.lost))
        });
        serde_json::to_vec(&ReceiverPage { receivers: selection.page(&all), total: all.len() })
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AlertSelection {
    status: Option<AlertStatus>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AlertStatus {
    Firing,
    Resolved,
}

#[derive(Serialize)]
struct AlertList<'a> {
    alerts: Vec<&'a Alert>,
    alerts_omitted: usize,
}

async fn alerts(
    State(app): State<App>,
    Parameters(selection): Parameters<AlertSelection>,
) -> Reply {
    let selected = move |alert: &&Alert| {
        selection
            .status
            .is_none_or(|status| (status == AlertStatus::Resolved) == alert.ends_at.is_some())
    };
    app.json(move |snapshot| {
        let alerts = snapshot.alerts.iter().filter(selected).collect();
        serde_json::to_vec(&AlertList { alerts, alerts_omitted: snapshot.alerts_omitted })
    })
    .await
}
