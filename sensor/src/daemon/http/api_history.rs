//! The JSON routes that read the history. They return each record as it was stored, and add the
//! link to an alert. The names `Past…` and `past_…` stay, because the OpenAPI description has them.

use std::fmt::Display;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use sensor_core::diagnosis::alerts::{Alert, AlertName};
use sensor_core::report::{Event, EventKind, Session, SourceState};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::answer::AnswerWriter;
use super::api_snapshot::LinkedAlert;
use super::parameters::{Limit, NoParameters, Parameters, ReceiverAddress, one_of};
use super::{ApiError, App, Reply};
use crate::daemon::DaemonState;
use crate::history::{
    AlertEvidence, HistoryReader, Order, RecordFilter, RecordPage, StoredRecord, Table,
};

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistorySelection {
    /// Only records that ended at this time or later, in RFC 3339.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<jiff::Timestamp>,
    /// Only records that began before this time, in RFC 3339.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<jiff::Timestamp>,
    /// An event's kind, an alert's name or a session's state. Separate several with commas.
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
    /// Refuses an unknown kind. Otherwise a typing error would look like a time with no records.
    fn filter<T, E: Display>(
        self,
        parse_kind: fn(&str) -> Result<T, E>,
    ) -> Result<RecordFilter, ApiError> {
        let kinds: Vec<_> = self.kind.iter().flat_map(|list| list.split(',')).collect();
        kinds.iter().try_for_each(|kind| parse_kind(kind).map(drop)).map_err(|cause| {
            ApiError::new(StatusCode::BAD_REQUEST, format!("bad query: kind: {cause}"))
        })?;
        Ok(RecordFilter {
            since: self.since,
            until: self.until,
            kinds: kinds.into_iter().map(str::to_owned).collect(),
            source: self.source,
            receiver: self.receiver.map(|receiver| receiver.0),
            topic: self.topic,
            order: self.order,
            cursor: self.cursor,
            limit: self.limit.0,
        })
    }
}

/// Defines the JSON for one page of a table. Each row is a stored `$document` and its id.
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

        impl From<StoredRecord> for $row {
            fn from(StoredRecord { id, document }: StoredRecord) -> Self {
                Self { id, document }
            }
        }

        #[derive(Serialize, ToSchema)]
        struct $page {
            $list: Vec<$row>,
            /// The `cursor` of the next page; null on the last.
            next_cursor: Option<i64>,
            /// Whether the history is on disk, and so survives a restart.
            durable: bool,
            /// How many damaged records this page leaves out.
            unreadable: u64,
        }

        impl $page {
            fn new(page: RecordPage, durable: bool) -> Self {
                let RecordPage { records, next_cursor, unreadable } = page;
                let $list = records.into_iter().map($row::from).collect();
                Self { $list, next_cursor, durable, unreadable }
            }
        }
    };
}

page!(EventPage { events: [PastEvent(Event)] });
page!(PastAlertPage { alerts: [PastAlert(LinkedAlert)] });
page!(PastSessionPage { sessions: [PastSession(Session)] });

async fn read_history<T: Serialize>(
    app: App,
    read: impl FnOnce(&HistoryReader) -> Result<T, ApiError> + Send + 'static,
) -> Reply {
    let body = |shared: &DaemonState, out: &mut AnswerWriter| {
        Ok(serde_json::to_writer(out, &read(&shared.history.reader().map_err(unavailable)?)?)?)
    };
    app.json(&app.history_queue, body).await
}

async fn read_page<T: Serialize + 'static>(
    app: App,
    table: Table,
    filter: RecordFilter,
    page: fn(RecordPage, bool) -> T,
) -> Reply {
    let durable = app.shared.history.durable;
    read_history(app, move |it| Ok(page(it.page(table, &filter).map_err(unavailable)?, durable)))
        .await
}

pub fn unavailable(cause: impl Display) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("cannot read the history: {cause:#}"))
}

/// Events, each with its time on the wire.
#[utoipa::path(get, path = "/api/v1/events", params(HistorySelection), responses((status = OK, body = EventPage)))]
pub async fn events(
    State(app): State<App>,
    Parameters(selection): Parameters<HistorySelection>,
) -> Reply {
    let filter = selection.filter(|kind| serde_json::from_value::<EventKind>(kind.into()))?;
    read_page(app, Table::Events, filter, EventPage::new).await
}

/// An alert that this release does not know has no page, and so gets no link.
fn add_link(record: &mut StoredRecord) {
    if let Ok(alert) = Alert::deserialize(&record.document)
        && let Some(fields) = record.document.as_object_mut()
    {
        fields.insert("url".to_owned(), alert.page_path().into());
    }
}

/// Every alert that fired, without its evidence.
#[utoipa::path(get, path = "/api/v1/history/alerts", params(HistorySelection), responses((status = OK, body = PastAlertPage)))]
pub async fn past_alerts(
    State(app): State<App>,
    Parameters(selection): Parameters<HistorySelection>,
) -> Reply {
    let filter = selection.filter(|kind| one_of(kind, AlertName::ALL, AlertName::name))?;
    read_page(app, Table::Alerts, filter, |mut page, durable| {
        page.records.iter_mut().for_each(add_link);
        PastAlertPage::new(page, durable)
    })
    .await
}

/// The summaries of sessions that have ended.
#[utoipa::path(get, path = "/api/v1/history/sessions", params(HistorySelection), responses((status = OK, body = PastSessionPage)))]
pub async fn past_sessions(
    State(app): State<App>,
    Parameters(selection): Parameters<HistorySelection>,
) -> Reply {
    let filter = selection.filter(|kind| one_of(kind, SourceState::ALL, SourceState::name))?;
    read_page(app, Table::Sessions, filter, PastSessionPage::new).await
}

#[derive(Serialize, ToSchema)]
struct AlertWithEvidence {
    #[serde(flatten)]
    alert: PastAlert,
    /// Null if the history had no room for the evidence.
    #[schema(value_type = Option<AlertEvidence>)]
    evidence: Option<Value>,
}

/// One alert, with the evidence that was stored for it.
#[utoipa::path(get, path = "/api/v1/history/alerts/{id}", params(("id" = i64, Path)), responses((status = OK, body = AlertWithEvidence)))]
pub async fn past_alert(
    State(app): State<App>,
    id: Result<Path<i64>, PathRejection>,
    _: Parameters<NoParameters>,
) -> Reply {
    let advice = "no such alert; /api/v1/history/alerts lists those kept";
    let absent = move || ApiError::new(StatusCode::NOT_FOUND, advice);
    let Path(id) = id.map_err(|_| absent())?;
    read_history(app, move |reader| {
        let (mut alert, evidence) =
            reader.alert_json(id).map_err(unavailable)?.ok_or_else(absent)?;
        add_link(&mut alert);
        Ok(AlertWithEvidence { alert: alert.into(), evidence })
    })
    .await
}
