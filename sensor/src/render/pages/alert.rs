//! One alert, with the evidence that was stored for it.

use maud::{Markup, html};
use sensor_core::words::{count, counted};

use super::model::{Alert, Evidence};
use super::parts::{
    badge, between, date_time, left_out, link, note, paged, pager, panel, receiver_link, seconds,
    session_link,
};
use super::session::{self, Context};
use super::{Links, View, charts, findings, links, loss, manual, sight};

const CHAPTER: &str = "alerts.md";
const PAGE_ROWS: usize = 100;
const MAX_SUFFERERS: usize = 3;
/// Those that the page shows in other ways.
const OWN_LABELS: [&str; 5] = ["alertname", "severity", "source", "group", "receiver"];

fn inventory(alert: &Alert) -> impl Iterator<Item = (&String, &String)> {
    alert.labels.iter().filter(|(name, _)| !OWN_LABELS.contains(&name.as_str()))
}

fn lasted(alert: &Alert) -> String {
    seconds(alert.starts_at.zip(alert.ends_at).map(|(start, end)| between(start, end)))
}

/// With an `id` it leads to that record of the history, and without to the latest of its labels.
pub(super) fn row(links: &Links, alert: &Alert, id: Option<i64>) -> Markup {
    row_with(links, alert, id, 0)
}

/// A row that also stands for `others`.
pub(super) fn row_with(links: &Links, alert: &Alert, id: Option<i64>, others: usize) -> Markup {
    let path = match id {
        Some(id) => format!("history/alerts/{id}"),
        None => format!("alerts/{}", links::encode(&alert.fingerprint)),
    };
    html! {
        div.row.alert data-key=(path) {
            (badge(alert.label("severity")))
            b { (link(links.live(&path), alert.label("alertname"))) }
            span {
                (alert.annotation("summary"))
                @for (name, value) in inventory(alert) { " " span.label { (name) "=" (value) } }
                @if others > 0 { " " small { (link(links.live("alerts"), format!("+{} like it", count(others as u64)))) } }
            }
            small {
                @if alert.is_firing() { @if id.is_some() { b.bad { "firing" } " " } "since " }
                @else { "for " (lasted(alert)) " from " }
                (date_time(alert.starts_at))
            }
        }
    }
}

pub fn list(links: &Links, firing: &[Alert], page: usize) -> View {
    let (page, shown) = paged(firing, page, PAGE_ROWS);
    let rows = html! {
        @for alert in shown { (row(links, alert, None)) }
        @if shown.is_empty() { (note("No alert is firing.")) }
        (pager(page, PAGE_ROWS, firing.len(), |page| links::query(&[("page", page)])))
    };
    let body =
        html! { div.title { h1 { "Alerts" } } (panel("Firing", "The gravest first.", rows)) };
    View { path: "alerts".to_owned(), title: "Alerts".to_owned(), body }
}

pub struct Incident {
    pub alert: Alert,
    /// Its record in the history.
    pub id: Option<i64>,
    /// Or why there is none.
    pub evidence: Result<Evidence, String>,
}

impl Incident {
    /// The alert, then the sessions and losses of its evidence, which `links` is told of.
    pub fn views(&self, links: &mut Links) -> Vec<View> {
        let none = Evidence::default();
        let evidence = self.evidence.as_ref().unwrap_or(&none);
        links.include("alert".to_owned());
        for session in &evidence.sessions {
            links.include(links::session(&session.source));
            for loss in &session.worst_losses {
                links.include(links::loss(&session.source, loss.sqn, &loss.receiver));
            }
        }
        let sections = manual::finding_sections(links, &evidence.findings);
        let mut views = vec![self.view(links)];
        for session in &evidence.sessions {
            let caveat = html! {
                "As it stood at " (date_time(evidence.time)) ", stored with "
                (link(links.to("alert"), self.alert.label("alertname"))) ". "
                @if let Some(href) = links.live(&links::session(&session.source)) { a href=(href) { "See it now" } }
            };
            let context = Context {
                findings: &evidence.findings,
                now: evidence.time,
                caveat: Some(caveat),
                ..Context::default()
            };
            views.push(session::view(links, session, &context));
            views.extend(session.worst_losses.iter().map(|it| loss::view(links, session, it)));
        }
        views.extend(sections);
        views
    }

    fn view(&self, links: &Links) -> View {
        let (alert, name) = (&self.alert, self.alert.label("alertname"));
        let level = if alert.is_firing() { alert.label("severity") } else { "resolved" };
        let runbook = manual::section(links, CHAPTER, name);
        let own_runbook = Some(alert.annotation("runbook_url"))
            .filter(|url| url.starts_with("https://") || url.starts_with("http://"));
        let runbook_link =
            own_runbook.map(str::to_owned).or(links.live(&links::manual(CHAPTER, name)));
        let body = html! {
            div.verdict data-is=(level) {
                (badge(level))
                h1 { (alert.annotation("summary")) }
                @if let Some(href) = self.id.and_then(|id| links.live(&format!("history/alerts/{id}/download"))) {
                    a.button href=(href) { "Save as one file" }
                }
                @if let Some(href) = alert.annotation("recording").strip_prefix("/api/").and_then(|it| links.live(&format!("api/{it}"))) {
                    a.button href=(href) { "Packet recording" }
                }
            }
            (self.facts(links))
            div.halves {
                (panel("What happened", "Times are UTC.", html! { div.text {
                    p { (alert.annotation("description")) }
                    @if let Some(topics) = alert.annotations.get("topics") { p { "Topics: " b { (topics) } } }
                    @if let Ok(evidence) = &self.evidence { (sufferers(links, evidence, alert.label("receiver"))) }
                } }))
                (panel("What to do", html! { @if let Some(href) = runbook_link { a href=(href) { "Runbook" } } },
                    runbook.map_or_else(|| note("This release's manual does not know this alert."), |it| html! { div.text { (it) } })))
            }
            @match &self.evidence {
                Ok(evidence) => (show_evidence(links, evidence)),
                Err(why) => (panel("Evidence", "", note(why))),
            }
        };
        View { path: "alert".to_owned(), title: name.to_owned(), body }
    }

    fn facts(&self, links: &Links) -> Markup {
        let alert = &self.alert;
        html! {
            p.facts {
                span { b { (alert.label("alertname")) } ", " (alert.label("severity")) }
                span { (if alert.is_firing() { "Firing since " } else { "Fired " }) b { (date_time(alert.starts_at)) } }
                @if !alert.is_firing() { span { "Resolved " b { (date_time(alert.ends_at)) } ", after " (lasted(alert)) } }
                @if let Some(source) = alert.annotations.get("session") { span { "Session " (session_link(links, source)) } }
                @else if let Some(source) = alert.labels.get("source") { span { "Source " b { (source) } } }
                @if let Some(group) = alert.labels.get("group") { span { "Group " b { (group) } } }
                @if let Some(host) = alert.labels.get("receiver") { span { "Receiver " (receiver_link(links, host)) } }
                @for (name, value) in inventory(alert) { span.label { (name) "=" (value) } }
            }
        }
    }
}

/// The receivers with the worst losses in the evidence: those on `host`, if the alert names one.
fn sufferers(links: &Links, evidence: &Evidence, host: &str) -> Markup {
    let all = evidence
        .sessions
        .iter()
        .flat_map(|it| it.receivers.iter().map(move |receiver| (it, receiver)));
    let mut hurt: Vec<_> = all
        .filter(|(_, it)| host.is_empty() || it.address.split(':').next() == Some(host))
        .collect();
    hurt.sort_by_key(|(_, it)| std::cmp::Reverse((it.unrecovered, it.lost)));
    html! {
        @for (session, receiver) in hurt.into_iter().take(MAX_SUFFERERS) {
            p {
                (receiver_link(links, &receiver.address)) " lost " (counted(receiver.lost, "packet"))
                @if evidence.sessions.len() > 1 { " of " (session_link(links, &session.source)) }
                @if receiver.unrecovered > 0 { ", " span.bad { (count(receiver.unrecovered)) " unrecovered" } } "."
            }
        }
    }
}

fn show_evidence(links: &Links, evidence: &Evidence) -> Markup {
    html! {
        (sight::warnings(&sight::doubts(&evidence.capture)))
        (findings::list(links, &evidence.findings, 0))
        div.title { h2 { "Evidence" } p { "As it stood at " (date_time(evidence.time)) } }
        @if let Some((worst, others)) = evidence.sessions.split_first() {
            p.facts {
                span { "Session " (session_link(links, &worst.source)) " " (badge(&worst.state)) }
                @if !others.is_empty() { span { "Also stored:" } }
                @for other in others { (session_link(links, &other.source)) }
            }
            (session::tiles(worst))
            (session::receivers(links, worst))
            (charts::rates(worst, evidence.time))
            (loss::list(links, worst.worst_losses.iter().map(|it| (worst.source.as_str(), it)), false))
            (left_out(evidence.sessions_omitted, "further sessions that the alert is about"))
        } @else {
            p.callout { "No session matched this alert's labels." }
        }
        (sight::figures(&evidence.capture))
    }
}
