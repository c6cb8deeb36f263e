//! The past, under `/api/v1`.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use sensor_core::diagnosis::alerts::{Alert, AlertName};
use sensor_core::report::{Event, EventKind, Session, SourceState};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::query::{Limit, NoParameters, Parameters, ReceiverAddress};
use super::{ApiError, App, JSON, Reply};
use crate::history::{self, Evidence, Filter, Order, Reader, Record, Table};

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistorySelection {
    /// What lasted to this time or later, in RFC 3339.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<jiff::Timestamp>,
    /// What began before this time, in RFC 3339.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<jiff::Timestamp>,
    /// An event's kind, an alert's name or a session's state. Commas part several.
    kind: Option<String>,
    /// Any part of the source string.
    source: Option<String>,
    /// A host's address, with or without a receiver's port.
    #[param(value_type = Option<String>)]
    receiver: Option<ReceiverAddress>,
    /// A topic's whole name, or its index.
    topic: Option<String>,
    /// `newest` or `oldest` first.
    #[param(value_type = Option<String>, default = "newest")]
    order: Order,
    /// The records that follow the one with this id, in that order.
    cursor: Option<i64>,
    /// At most this many records.
    #[param(value_type = Option<usize>, default = 1000, maximum = 10000)]
    limit: Limit,
}

impl HistorySelection {
    /// `check_kind` refuses a kind that does not exist, which would pass for a quiet month.
    fn filter(self, check_kind: fn(&str) -> Result<(), String>) -> Result<Filter, ApiError> {
        let kinds: Vec<_> = self.kind.iter().flat_map(|list| list.split(',')).collect();
        kinds.iter().copied().try_for_each(check_kind).map_err(|cause| {
            ApiError::new(StatusCode::BAD_REQUEST, format!("bad query: kind: {cause}"))
        })?;
        Ok(Filter {
            since: self.since,
            until: self.until,
            kinds: kinds.into_iter().map(str::to_owned).collect(),
            source: self.source,
            receiver: self.receiver.map(|receiver| receiver.to_string()),
            topic: self.topic,
            order: self.order,
            cursor: self.cursor,
            limit: self.limit.0,
        })
    }
}

fn one_of(kind: &str, known: &[&str]) -> Result<(), String> {
    known
        .contains(&kind)
        .then_some(())
        .ok_or_else(|| format!("expected one of {}", known.join(", ")))
}

/// A page of one table's records, each in the form of `$document` with an id.
macro_rules! page {
    ($page:ident { $list:ident: [$row:ident($document:ty)] }) => {
        #[derive(Serialize, ToSchema)]
        struct $row {
            /// Never changes, and is never used again.
            id: i64,
            #[serde(flatten)]
            #[schema(value_type = $document)]
            document: Value,
        }

        impl From<Record> for $row {
            fn from(Record { id, document }: Record) -> Self {
                Self { id, document }
            }
        }

        #[derive(Serialize, ToSchema)]
        struct $page {
            $list: Vec<$row>,
            /// The `cursor` of the next page; null on the last.
            next_cursor: Option<i64>,
            /// Whether this history outlives the process.
            durable: bool,
        }

        impl $page {
            fn new(history::Page { records, next_cursor }: history::Page, durable: bool) -> Self {
                Self { $list: records.into_iter().map($row::from).collect(), next_cursor, durable }
            }
        }
    };
}

page!(EventPage { events: [PastEvent(Event)] });
page!(PastAlertPage { alerts: [PastAlert(Alert)] });
page!(PastSessionPage { sessions: [PastSession(Session)] });

impl App {
    async fn recall<T: Serialize>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T, ApiError> + Send + 'static,
    ) -> Reply {
        self.render(&self.history_turn, JSON, |shared| {
            Ok(serde_json::to_vec(&read(&shared.archive.reader().map_err(unavailable)?)?)?)
        })
        .await
    }

    async fn recall_page<T: Serialize + 'static>(
        &self,
        table: Table,
        filter: Filter,
        page: fn(history::Page, bool) -> T,
    ) -> Reply {
        let durable = self.shared.archive.durable;
        self.recall(move |reader| {
            Ok(page(reader.page(table, &filter).map_err(unavailable)?, durable))
        })
        .await
    }
}

fn unavailable(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("cannot read the history: {cause:#}"))
}

/// What happened, each at its time on the wire.
#[utoipa::path(get, path = "/api/v1/events", params(HistorySelection), responses((status = OK, body = EventPage)))]
pub async fn events(
    State(app): State<App>,
    Parameters(selection): Parameters<HistorySelection>,
) -> Reply {
    let filter = selection.filter(|kind| {
        serde_json::from_value::<EventKind>(kind.into())
            .map(drop)
            .map_err(|error| error.to_string())
    })?;
    app.recall_page(Table::Events, filter, EventPage::new).await
}

/// Every alert that fired, without its evidence.
#[utoipa::path(get, path = "/api/v1/history/alerts", params(HistorySelection), responses((status = OK, body = PastAlertPage)))]
pub async fn past_alerts(
    State(app): State<App>,
    Parameters(selection): Parameters<HistorySelection>,
) -> Reply {
    let filter = selection.filter(|kind| one_of(kind, &AlertName::ALL.map(AlertName::name)))?;
    app.recall_page(Table::Alerts, filter, PastAlertPage::new).await
}

/// The summaries of sessions that have ended.
#[utoipa::path(get, path = "/api/v1/history/sessions", params(HistorySelection), responses((status = OK, body = PastSessionPage)))]
pub async fn past_sessions(
    State(app): State<App>,
    Parameters(selection): Parameters<HistorySelection>,
) -> Reply {
    let filter = selection.filter(|kind| one_of(kind, &SourceState::ALL.map(SourceState::name)))?;
    app.recall_page(Table::Sessions, filter, PastSessionPage::new).await
}

#[derive(Serialize, ToSchema)]
struct AlertWithEvidence {
    #[serde(flatten)]
    alert: PastAlert,
    /// Null if there was no room for it.
    #[schema(value_type = Option<Evidence>)]
    evidence: Option<Value>,
}

/// One alert, with the evidence that was stored for it.
#[utoipa::path(get, path = "/api/v1/history/alerts/{id}", params(("id" = i64, Path)), responses((status = OK, body = AlertWithEvidence)))]
pub async fn past_alert(
    State(app): State<App>,
    id: Result<Path<i64>, PathRejection>,
    _: Parameters<NoParameters>,
) -> Reply {
    let absent = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "no such alert; /api/v1/history/alerts lists those kept",
        )
    };
    let Path(id) = id.map_err(|_| absent())?;
    app.recall(move |reader| {
        let (alert, evidence) = reader.alert_json(id).map_err(unavailable)?.ok_or_else(absent)?;
        Ok(AlertWithEvidence { alert: alert.into(), evidence })
    })
    .await
}
