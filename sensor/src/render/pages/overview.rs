//! The overview page: what is wrong, which receivers are affected, what to do, and every session.

use maud::{Markup, html};
use sensor_core::diagnosis::alerts::{Alert, AlertName};
use sensor_core::diagnosis::{headline, lead_finding};
use sensor_core::report::{Finding, Report, SourceState};
use sensor_core::words::{count, counted, percent};

use super::panels::{alerts, capture_health, findings};
use super::session_table::{self, SessionTable};
use super::widgets::{
    all_time_link, badge, count_cell, covered, inventory_name, left_out, link, loss_cell, note,
    panel, rate, session_link, table, tile,
};
use super::{PageLinks, View, charts, links, receiver};
use crate::past::Only;

const MAX_AGED_OUT: usize = 10;

pub struct Overview<'a> {
    pub report: &'a Report,
    /// The firing alerts, the most severe first. None for `analyze`, which raises no alerts.
    pub alerts: Option<&'a [&'a Alert]>,
    pub alerts_omitted: usize,
    pub listing: SessionTable<'a>,
}

impl Overview<'_> {
    pub fn view(&self, links: &PageLinks) -> View {
        let (report, figures) = (self.report, self.listing.figures);
        let doubts = capture_health::doubts(&report.capture);
        let (level, headline, lead) = self.verdict(&doubts);
        let is_shown = |it: &&Finding| {
            it.active && figures.is_up_to_now
                || it.seen().is_none_or(|seen| figures.overlap(seen))
                || lead.is_some_and(|lead| std::ptr::eq(lead, *it))
        };
        let shown = Vec::from_iter(report.findings.iter().filter(is_shown));
        let outside = (report.findings.len() - shown.len()) as u64;
        let [first_findings, other_findings] = findings::active_and_earlier(links, shown, lead);
        let body = html! {
            div.verdict data-is=(level) {
                (badge(level))
                h1 { (headline) }
                p { (covered(figures.covered)) }
            }
            @if let Some(caveat) = &figures.caveat { p.callout { (caveat) } }
            (self.tiles(links, &doubts))
            @if let Some(alerts) = self.alerts.filter(|alerts| !alerts.is_empty()) {
                (self.firing(links, alerts))
            }
            (capture_health::warnings(&doubts))
            (first_findings)
            (charts::span_chart(links, figures, Only::Plant))
            (other_findings)
            @if outside > 0 { (note(html! { "Outside this span: " (counted(outside, "finding")) "." (all_time_link(links, &[])) })) }
            (left_out(report.findings_omitted, "further findings, beyond limits.findings"))
            (self.listing.panel(links, report))
            (self.aged_out(links))
            (capture_health::figures(&report.capture))
        };
        let firing = self.alerts.map_or(0, <[_]>::len);
        let title = if firing > 0 { format!("({firing}) Overview") } else { "Overview".to_owned() };
        View::new("", title, body)
    }

    /// The level, the headline, and the finding that explains it.
    fn verdict(&self, doubts: &[String]) -> (&str, String, Option<&Finding>) {
        let findings = &self.report.findings;
        if let Some([gravest, ..]) = self.alerts {
            let lead = lead_finding::of_alert(findings, gravest);
            return (gravest.labels.severity.name(), gravest.summary().to_owned(), lead);
        }
        if self.alerts.is_some() && !self.listing.has_ended && !self.report.sessions.is_empty() {
            // Findings and losses may be days old, while alerts are about now.
            let lead = findings.iter().find(|it| it.needs_a_look_now());
            (if doubts.is_empty() { "ok" } else { "info" }, "No alert is firing".to_owned(), lead)
        } else {
            let headline = headline::of(self.report);
            let sentence = headline.sentence.trim_end_matches('.').to_owned();
            (
                headline.level.map_or("ok", |level| level.name()),
                sentence,
                lead_finding::of_report(self.report),
            )
        }
    }

    /// The sessions with loss in the span that the table no longer has.
    fn aged_out(&self, links: &PageLinks) -> Markup {
        let all = self.listing.figures.sessions.iter();
        let mut gone = Vec::from_iter(
            all.filter(|(id, it)| it.2.lost > 0 && self.report.session(**id).is_none())
                .map(|it| it.1),
        );
        gone.sort_by_key(|it| std::cmp::Reverse((it.2.unrecovered, it.2.lost)));
        let rows = html! {
            @for (source, names, totals) in gone.iter().take(MAX_AGED_OUT) {
                tr {
                    td { (session_link(links, *source)) (inventory_name(names)) }
                    (count_cell(totals.originals)) (count_cell(totals.lost)) (loss_cell(totals.unrecovered))
                }
            }
        };
        let body = html! {
            (table(&["Session", ">Packets", ">Lost", ">Unrecovered"], rows))
            (left_out(gone.len().saturating_sub(MAX_AGED_OUT) as u64, "with less harm"))
        };
        html! { @if !gone.is_empty() { (panel("Earlier sessions with loss", "They sent in this span, and the table no longer has them.", body)) } }
    }

    fn tiles(&self, links: &PageLinks, doubts: &[String]) -> Markup {
        let figures = self.listing.figures;
        let (hosts, totals) = (receiver::hosts(self.report, figures, false), &figures.totals);
        let (sessions, has_ended) = (&self.report.sessions, self.listing.has_ended);
        let states = SourceState::ALL.into_iter().filter_map(|state| {
            let number = sessions.iter().filter(|session| session.state == state).count();
            (number > 0).then(|| format!("{} {}", count(number as u64), state.name()))
        });
        let aged_out = self.report.sessions_omitted;
        let states = states.chain((aged_out > 0).then(|| format!("{} aged out", count(aged_out))));
        let now = sessions.iter().map(|session| session_table::packet_rate(session, false));
        let now = if has_ended {
            "in this span".to_owned()
        } else {
            format!("{} a second now", rate(now.sum()))
        };
        let hosts_with_loss =
            hosts.iter().filter(|host| host.totals.unrecovered > 0).count() as u64;
        let worst = hosts.first().filter(|host| host.totals.lost > 0).map(|host| {
            let harm = match host.totals.unrecovered {
                0 => format!(
                    "{} of all losses",
                    percent(host.totals.lost as f64 / totals.lost.max(1) as f64)
                ),
                some => format!("{} unrecovered", count(some)),
            };
            let address = link(links.to(&links::receiver(host.address)), host.address.to_string());
            (address, html! { (harm) (inventory_name(&host.inventory)) })
        });
        let (worst, harm) = worst.unwrap_or((html! { "none" }, html! { "no host has NAKed" }));
        let alerts = self.alerts.unwrap_or_default();
        let is_quiet = alerts.iter().any(|alert| alert.labels.name == AlertName::MirrorQuiet);
        let blind = &self.listing.figures.blind;
        let (health, why) = match doubts.len() as u64 {
            _ if is_quiet => ("Blind", "the mirror is quiet".to_owned()),
            0 if !blind.is_empty() => {
                ("Limited", format!("{} for part of this span", blind[0].view.describe()))
            }
            0 => ("Clear", "no drops, no warnings".to_owned()),
            _ if self.report.capture.frames == 0 => ("Blind", "no frame has arrived".to_owned()),
            number => ("Limited", format!("{} below", counted(number, "warning"))),
        };
        html! {
            dl.tiles.panel {
                (tile("Sessions", count(sessions.len() as u64 + aged_out), states.collect::<Vec<_>>().join(" · "), false))
                (tile("Original packets", count(totals.originals), now, false))
                (tile("Lost", count(totals.lost), format!("{} recovered · {} pending", count(totals.recovered), count(totals.pending)), false))
                (tile("Unrecovered", count(totals.unrecovered), format!("at {}", counted(hosts_with_loss, "receiver host")), totals.unrecovered > 0))
                (tile("Worst receiver", worst, harm, false))
                (tile("Sensor's view", health, why, health != "Clear"))
            }
        }
    }

    /// One row for each alert name and severity, so that many alerts do not push the findings out
    /// of view.
    fn firing(&self, links: &PageLinks, alerts: &[&Alert]) -> Markup {
        let kind = |alert: &Alert| (alert.labels.name, alert.labels.severity);
        let rows = html! {
            @for alike in alerts.chunk_by(|a, b| kind(a) == kind(b)) { (alerts::row(links, alike[0], alike.len() - 1)) }
            (left_out(self.alerts_omitted as u64, "milder alerts, beyond limits.alerts"))
        };
        let all = link(links.live("alerts"), format!("List all {}", count(alerts.len() as u64)));
        panel("Firing alerts", html! { @if alerts.len() > 1 { (all) } }, rows)
    }
}
