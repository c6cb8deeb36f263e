//! The overview page: what is wrong, which receivers are affected, what to do, and every session.

use maud::{Markup, html};
use sensor_core::diagnosis::alerts::{Alert, AlertName};
use sensor_core::diagnosis::headline;
use sensor_core::report::{Capture, LossCounts, Report, SourceState};
use sensor_core::words::{count, counted, percent};

use super::panels::{alerts, capture_health, findings};
use super::session_table::{self, SessionTable};
use super::widgets::{
    badge, date_time, duration, inventory_name, left_out, link, panel, rate, tile,
};
use super::{PageLinks, View, links, receiver};

pub struct Overview<'a> {
    pub report: &'a Report,
    /// The firing alerts, the most severe first. None for `analyze`, which raises no alerts.
    pub alerts: Option<&'a [&'a Alert]>,
    pub alerts_omitted: usize,
    pub listing: SessionTable<'a>,
}

impl Overview<'_> {
    pub fn view(&self, links: &PageLinks) -> View {
        let report = self.report;
        let Report { capture, findings, .. } = report;
        let doubts = capture_health::doubts(capture);
        let hosts = receiver::hosts(report);
        let losses = report.losses();
        let (level, headline) = self.verdict(&doubts);
        let body = html! {
            div.verdict data-is=(level) {
                (badge(level))
                h1 { (headline) }
                p { (time_covered(capture)) }
            }
            (self.tiles(links, &hosts, &losses, &doubts))
            @if let Some(alerts) = self.alerts.filter(|alerts| !alerts.is_empty()) {
                (self.firing(links, alerts))
            }
            (capture_health::warnings(&doubts))
            (findings::active_then_earlier(links, findings, report.findings_omitted, self.listing.has_ended))
            (self.listing.panel(links, report))
            (capture_health::figures(capture))
        };
        let firing = self.alerts.map_or(0, <[_]>::len);
        let title = if firing > 0 { format!("({firing}) Overview") } else { "Overview".to_owned() };
        View::new("", title, body)
    }

    fn verdict(&self, doubts: &[String]) -> (&str, String) {
        if let Some([gravest, ..]) = self.alerts {
            return (gravest.labels.severity.name(), gravest.summary().to_owned());
        }
        if self.alerts.is_some() && !self.listing.has_ended && !self.report.sessions.is_empty() {
            // Findings and losses may be days old, while alerts are about now.
            (if doubts.is_empty() { "ok" } else { "info" }, "No alert is firing".to_owned())
        } else {
            let headline = headline::of(self.report);
            (
                headline.level.map_or("ok", |level| level.name()),
                headline.sentence.trim_end_matches('.').to_owned(),
            )
        }
    }

    fn tiles(
        &self,
        links: &PageLinks,
        hosts: &[receiver::Host],
        losses: &LossCounts,
        doubts: &[String],
    ) -> Markup {
        let (sessions, has_ended) = (&self.report.sessions, self.listing.has_ended);
        let states = SourceState::ALL.into_iter().filter_map(|state| {
            let number = sessions.iter().filter(|session| session.state == state).count();
            (number > 0).then(|| format!("{} {}", count(number as u64), state.name()))
        });
        let packets = if has_ended {
            let originals = sessions.iter().map(|session| session.data.originals).sum();
            tile("Original packets", count(originals), "in the whole capture", false)
        } else {
            let now = sessions.iter().map(|session| session_table::packet_rate(session, false));
            tile("Packets/s", rate(now.sum()), "originals, now", false)
        };
        let hosts_with_loss =
            hosts.iter().filter(|host| host.losses.unrecovered() > 0).count() as u64;
        let worst = hosts.first().filter(|host| host.losses.lost > 0).map(|host| {
            let share = host.losses.lost as f64 / losses.lost as f64;
            let harm = match host.losses.unrecovered() {
                0 => format!("{} of all losses", percent(share)),
                some => format!("{} unrecovered", count(some)),
            };
            let address = link(links.to(&links::receiver(host.address)), host.address.to_string());
            (address, html! { (harm) (inventory_name(&host.inventory)) })
        });
        let (worst, harm) = worst.unwrap_or((html! { "none" }, html! { "no host has NAKed" }));
        let alerts = self.alerts.unwrap_or_default();
        let is_quiet = alerts.iter().any(|alert| alert.labels.name == AlertName::MirrorQuiet);
        let (health, why) = match doubts.len() as u64 {
            _ if is_quiet => ("Blind", "the mirror is quiet".to_owned()),
            0 => ("Clear", "no drops, no warnings".to_owned()),
            _ if self.report.capture.frames == 0 => ("Blind", "no frame has arrived".to_owned()),
            number => ("Limited", format!("{} below", counted(number, "warning"))),
        };
        html! {
            dl.tiles.panel {
                (tile("Sessions", count(sessions.len() as u64), states.collect::<Vec<_>>().join(" · "), false))
                (packets)
                (tile("Lost", count(losses.lost), format!("{} recovered · {} pending", count(losses.recovered), count(losses.pending())), false))
                (tile("Unrecovered", count(losses.unrecovered()), format!("at {}", counted(hosts_with_loss, "receiver host")), hosts_with_loss > 0))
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

fn time_covered(capture: &Capture) -> String {
    let (Some(first), Some(last)) = (capture.first_frame, capture.last_frame) else {
        return String::new();
    };
    format!("Figures cover {} from {}", duration(last.since(first)), date_time(first))
}
