//! One alert, with the evidence that was stored for it.

use std::iter::repeat;
use std::net::Ipv4Addr;

use maud::{Markup, html};
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::diagnosis::lead_finding;
use sensor_core::report::Session;
use sensor_core::words::{count, counted};

use super::panels::{alerts, capture_health, findings};
use super::session::{self, SessionDetails};
use super::widgets::{
    badge, date_time, duration, inventory_name, left_out, link, note, paged, pager, panel,
    receiver_link, session_link,
};
use super::{PageLinks, View, charts, links, loss, manual};
use crate::history::StoredEvidence;

const CHAPTER: &str = "alerts.md";
const PAGE_ROWS: usize = 100;
const MAX_RECEIVERS: usize = 3;
const MAX_OTHERS: usize = 20;

pub fn list(links: &PageLinks, firing: &[&Alert], page: usize) -> View {
    let (page, shown) = paged(firing, page, PAGE_ROWS);
    let rows = html! {
        @for alert in shown { (alerts::row(links, alert, 0)) }
        @if shown.is_empty() { (note("No alert is firing.")) }
        (pager(page, PAGE_ROWS, firing.len(), |page| links.query(&[("page", page)])))
    };
    let body =
        html! { div.title { h1 { "Alerts" } } (panel("Firing", "The gravest first.", rows)) };
    View::new("alerts", "Alerts", body)
}

pub struct AlertPage {
    pub alert: Alert,
    /// The id of the alert's record in the history.
    pub id: Option<i64>,
    /// The error says why there is no evidence.
    pub evidence: Result<StoredEvidence, String>,
    /// The other alerts of its incident, the earliest first.
    pub others: Vec<Alert>,
}

impl AlertPage {
    /// The alert's view, then a view for each session and loss in its evidence. Adds them all to
    /// `links`, so that they link to each other within the document.
    pub fn views(&self, links: &mut PageLinks) -> Vec<View> {
        let none = StoredEvidence::default();
        let evidence = self.evidence.as_ref().unwrap_or(&none);
        let losses_of = |session: &Session| loss::linked(session, &evidence.findings);
        links.include("alert".to_owned());
        for session in &evidence.sessions {
            links.include(links::session(session.source));
            losses_of(session)
                .into_iter()
                .for_each(|it| links.include(links::loss(session.source, it)));
        }
        let sections = manual::finding_sections(links, &evidence.findings);
        let mut views = vec![self.view(links)];
        for session in &evidence.sessions {
            let caveat = html! {
                "As it stood at " (date_time(evidence.time)) ", stored with "
                (link(links.to("alert"), self.alert.labels.name.name())) ". "
                @if let Some(href) = links.live(&links::session(session.source)) { a href=(href) { "See it now" } }
            };
            let details = SessionDetails {
                findings: &evidence.findings,
                now: evidence.time,
                caveat: Some(caveat),
                ..SessionDetails::default()
            };
            views.push(session::view(links, session, &details));
            views.extend(
                losses_of(session).into_iter().map(|it| loss::named_view(links, session, it)),
            );
        }
        views.extend(sections);
        views
    }

    fn view(&self, links: &PageLinks) -> View {
        let (alert, name) = (&self.alert, self.alert.labels.name.name());
        let annotation = |name| alert.annotations.get(name).map_or("", String::as_str);
        let level = alerts::state(alert);
        let runbook = manual::section(links, CHAPTER, name);
        let own_runbook = Some(annotation("runbook_url"))
            .filter(|url| url.starts_with("https://") || url.starts_with("http://"));
        let runbook_link =
            own_runbook.map(str::to_owned).or(links.live(&links::manual(CHAPTER, name)));
        let body = html! {
            div.verdict data-is=(level) {
                (badge(level))
                h1 { (alert.summary()) }
                @if let Some(href) = self.id.and_then(|id| links.live(&format!("history/alerts/{id}/download"))) {
                    a.button href=(href) { "Save as one file" }
                }
                @if let Some(href) = links.own(annotation("recording"), "api/v1/recordings") {
                    a.button href=(href) { "Packet recording" }
                }
            }
            @if let Some(sentence) = alerts::continuation(links, alert) { p.callout { (sentence) } }
            @if let Some(why) = alert.annotations.get("withdrawn") { p.callout { b { "Withdrawn. " } (why) } }
            (self.facts(links))
            div.halves {
                (panel("What happened", "Times are UTC.", html! { div.text {
                    p { (annotation("description")) }
                    p { small { (self.time_of_text()) } }
                    @if let Some(topics) = alert.annotations.get("topics") { p { "Topics: " b { (topics) } } }
                    @if let Some(hosts) = alert.annotations.get("subscribers") { p { "Subscribers, at least: " b { (hosts) } } }
                    @if let Ok(evidence) = &self.evidence { (worst_receivers(links, evidence, alert.labels.receiver)) }
                } }))
                (panel("What to do", html! { @if let Some(href) = runbook_link { a href=(href) { "Runbook" } } },
                    runbook.map_or_else(|| note("This release's manual does not know this alert."), |it| html! { div.text { (it) } })))
            }
            (self.incident(links))
            @match &self.evidence {
                Ok(evidence) => (evidence_panels(links, alert, evidence)),
                Err(why) => (panel("Evidence", "", note(why))),
            }
        };
        View::new("alert", name, body)
    }

    /// The figures in the summary and the description stop changing when the cause is gone.
    fn time_of_text(&self) -> String {
        let start = date_time(self.alert.starts_at);
        match self.alert.ends_at {
            Some(end) => format!(
                "These figures were taken while the alert fired, from {start} to {}.",
                date_time(end)
            ),
            None => format!("These figures were taken while the alert fired, since {start}."),
        }
    }

    fn incident(&self, links: &PageLinks) -> Markup {
        let rows = html! {
            @for alert in self.others.iter().take(MAX_OTHERS) { (alerts::past_row(links, alert)) }
            @if self.others.len() > MAX_OTHERS && let Some(key) = self.alert.incident() {
                (note(html! { "The history has the rest of incident " (alerts::incident_link(links, key)) "." }))
            }
        };
        html! { @if !self.others.is_empty() { (panel("Other alerts of this incident", "The earliest first.", rows)) } }
    }

    fn facts(&self, links: &PageLinks) -> Markup {
        let alert = &self.alert;
        let ended = if alerts::state(alert) == "resolved" { "Resolved " } else { "Ended " };
        html! {
            p.facts {
                span { b { (alert.labels.name.name()) } ", " (alert.labels.severity.name()) }
                span { (if alert.ends_at.is_none() { "Firing since " } else { "Fired " }) b { (date_time(alert.starts_at)) } }
                @if let Some(end) = alert.ends_at { span { (ended) b { (date_time(end)) } ", after " (duration(end.since(alert.starts_at))) } }
                @if let Some(source) = alert.annotations.get("session").and_then(|it| it.parse().ok()) { span { "Session " (session_link(links, source)) } }
                @else if let Some(source) = alert.labels.source { span { "Source " b { (source) } } }
                @if let Some(group) = alert.labels.group { span { "Group " b { (group) } } }
                @if let Some(host) = alert.labels.receiver { span { "Receiver " (receiver_link(links, host)) } }
                @if let Some(names) = alert.annotations.get("names") { span { "Inventory " b { (names) } } }
                @if let Some(key) = alert.incident() {
                    span { "Incident " (alerts::incident_link(links, key)) @if alert.is_lead() { ", led by this alert" } }
                }
                @for label in alerts::inventory_labels(alert) { span.label { (label) } }
            }
        }
    }
}

/// The receivers with the worst losses in the evidence. If the alert names a `host`, only those on
/// it.
fn worst_receivers(links: &PageLinks, evidence: &StoredEvidence, host: Option<Ipv4Addr>) -> Markup {
    let all = evidence.sessions.iter().flat_map(|it| repeat(it).zip(&it.receivers));
    let mut receivers: Vec<_> =
        all.filter(|(_, it)| host.is_none_or(|host| *it.address.ip() == host)).collect();
    receivers.sort_by_key(|(_, it)| std::cmp::Reverse((it.losses.unrecovered(), it.losses.lost)));
    html! {
        @if !receivers.is_empty() { p { b { "Up to " (date_time(evidence.time)) ", when the evidence was stored:" } } }
        @for (session, receiver) in receivers.into_iter().take(MAX_RECEIVERS) {
            p {
                (receiver_link(links, receiver.address)) (inventory_name(&receiver.inventory)) " lost " (counted(receiver.losses.lost, "packet"))
                @if evidence.sessions.len() > 1 { " of " (session_link(links, session.source)) }
                @if receiver.losses.unrecovered() > 0 { ", " span.bad { (count(receiver.losses.unrecovered())) " unrecovered" } } "."
            }
        }
    }
}

fn evidence_panels(links: &PageLinks, alert: &Alert, evidence: &StoredEvidence) -> Markup {
    html! {
        div.title { h2 { "Evidence" } p { "As it stood at " (date_time(evidence.time)) } }
        (capture_health::warnings(&capture_health::doubts(&evidence.capture)))
        (findings::list(links, &evidence.findings, lead_finding::of_alert(&evidence.findings, alert)))
        @if let Some((worst, others)) = evidence.sessions.split_first() {
            p.facts {
                span { "Session " (session_link(links, worst.source)) (inventory_name(&worst.inventory)) " " (badge(worst.state.name())) }
                @if !others.is_empty() { span { "Also stored:" } }
                @for other in others { (session_link(links, other.source)) }
            }
            (session::tiles(worst))
            (session::receivers(links, worst))
            (charts::rates(worst, evidence.time, None))
            (loss::list(links, worst.worst_losses.iter().map(|it| (worst.source, &**it)), false))
            (left_out(evidence.sessions_omitted, "further sessions that the alert is about"))
        } @else {
            p.callout { "No session matched this alert's labels." }
        }
        (capture_health::figures(&evidence.capture))
    }
}
