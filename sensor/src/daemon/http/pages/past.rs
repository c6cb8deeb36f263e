//! The pages that come from the history.

use axum::extract::Path;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use serde_json::Value;

use super::{Page, Reads, Refusal, Visit};
use crate::history::{self, Filter, Record, Table};
use crate::render::pages::alert::Incident;
use crate::render::pages::history::{Choice, History};
use crate::render::pages::{Frame, Tab, View, model};

const ALERT_ROWS: usize = 20;
const EVENT_ROWS: usize = 50;
const SEARCH_STEP: usize = 200;

const NO_EVIDENCE: &str = "None is stored: it is still being written, or the history had no room.";

fn unreadable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "The history cannot be read", cause)
}

fn no_such_alert(page: &Page) -> Refusal {
    let why = match page.shared.archive.durable {
        true => "It fired on another sensor, or longer ago than the history reaches.",
        false => {
            "It fired on another sensor, or before this one started: without --state-dir, the history ends with the process."
        }
    };
    Refusal::absent("No such alert", why)
}

pub fn records(page: &Page, table: Table, filter: &Filter) -> Result<history::Page, Refusal> {
    page.shared.archive.reader().map_err(unreadable)?.page(table, filter).map_err(unreadable)
}

pub fn events(found: history::Page) -> Vec<model::Event> {
    found.records.into_iter().map(|record| model::read(record.document)).collect()
}

/// The newest record that passes both.
pub fn find(
    page: &Page,
    table: Table,
    filter: Filter,
    is_wanted: impl Fn(&Value) -> bool,
) -> Result<Option<Record>, Refusal> {
    let mut filter = Filter { limit: SEARCH_STEP, ..filter };
    loop {
        let history::Page { records, next_cursor } = records(page, table, &filter)?;
        let found = records.into_iter().find(|record| is_wanted(&record.document));
        if found.is_some() || next_cursor.is_none() {
            return Ok(found);
        }
        filter.cursor = next_cursor;
    }
}

pub async fn history(visit: Visit) -> Response {
    visit
        .show(Tab::History, Reads::History, |page| {
            let choice: Choice = page.query()?;
            let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
            let filter = |cursor, limit| Filter {
                source: given(&choice.source),
                receiver: given(&choice.receiver),
                topic: given(&choice.topic),
                cursor,
                limit,
                ..Filter::default()
            };
            let alerts = records(page, Table::Alerts, &filter(choice.alerts_before, ALERT_ROWS))?;
            let past = records(page, Table::Events, &filter(choice.events_before, EVENT_ROWS))?;
            let archive = &page.shared.archive;
            let in_memory =
                "This history is in memory, and ends with the process. --state-dir keeps it.";
            let history = History {
                choice,
                older_alerts: alerts.next_cursor,
                alerts: alerts
                    .records
                    .into_iter()
                    .map(|it| (it.id, model::read(it.document)))
                    .collect(),
                older_events: past.next_cursor,
                events: events(past),
                recordings: model::read(page.shared.recorder.list()),
                caveat: (archive
                    .failure()
                    .map(|why| format!("Nothing new is being stored: {why}")))
                .or_else(|| (!archive.durable).then(|| in_memory.to_owned())),
            };
            Ok(vec![history.view(&page.frame.links)])
        })
        .await
}

fn stored(page: &Page, id: Option<i64>) -> Result<Incident, Refusal> {
    let id = id.ok_or_else(|| no_such_alert(page))?;
    let found = page.shared.archive.reader().map_err(unreadable)?.alert(id).map_err(unreadable)?;
    let (record, evidence) = found.ok_or_else(|| no_such_alert(page))?;
    let evidence = evidence.map(model::read).ok_or_else(|| NO_EVIDENCE.to_owned());
    Ok(Incident { alert: model::read(record.document), id: Some(id), evidence })
}

fn views(page: &mut Page, incident: &Incident) -> Vec<View> {
    page.frame.refreshes &= incident.alert.is_firing();
    incident.views(&mut page.frame.links)
}

/// Where notifications lead. It must answer for a firing alert even if the history cannot.
pub async fn latest_alert(visit: Visit, Path(fingerprint): Path<String>) -> Response {
    visit
        .show(Tab::History, Reads::History, move |page| {
            let alike = page.snapshot.alerts.iter().filter(|it| it.fingerprint() == fingerprint);
            let current = alike.max_by_key(|alert| (alert.ends_at.is_none(), alert.starts_at));
            let kinds = current.iter().map(|it| it.labels.name.name().to_owned()).collect();
            let began = current.map(|alert| alert.starts_at.to_string());
            let is_it = |it: &Value| {
                it["fingerprint"] == fingerprint
                    && began.as_ref().is_none_or(|at| it["startsAt"] == *at)
            };
            let recorded = find(page, Table::Alerts, Filter { kinds, ..Filter::default() }, is_it)
                .and_then(|record| stored(page, record.map(|it| it.id)));
            let incident = match (current.map(model::read), recorded) {
                (None, recorded) => recorded?,
                (Some(alert), Ok(recorded)) => Incident { alert, ..recorded },
                (Some(alert), Err(_)) => {
                    let why = page
                        .shared
                        .archive
                        .failure()
                        .map(|why| format!("None could be stored: {why}"));
                    Incident {
                        alert,
                        id: None,
                        evidence: Err(why.unwrap_or(NO_EVIDENCE.to_owned())),
                    }
                }
            };
            Ok(views(page, &incident))
        })
        .await
}

pub async fn alert(visit: Visit, Path(id): Path<String>) -> Response {
    visit
        .show(Tab::History, Reads::History, move |page| {
            let incident = stored(page, id.parse().ok())?;
            Ok(views(page, &incident))
        })
        .await
}

pub async fn saved_alert(visit: Visit, Path(id): Path<String>) -> Response {
    let id = id.parse().ok();
    let saving = visit.show(Tab::History, Reads::History, move |page| {
        let incident = stored(page, id)?;
        let subject = std::mem::take(&mut page.frame.subject);
        page.frame = Frame { subject, stamp: "A saved alert".to_owned(), ..Frame::default() };
        Ok(views(page, &incident))
    });
    let mut response = saving.await;
    let name = format!("attachment; filename=\"lbt-alert-{}.html\"", id.unwrap_or_default());
    if let (StatusCode::OK, Ok(name)) = (response.status(), HeaderValue::try_from(name)) {
        response.headers_mut().insert(header::CONTENT_DISPOSITION, name);
    }
    response
}
