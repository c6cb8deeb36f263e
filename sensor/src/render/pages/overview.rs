//! The first page: what broke, who suffers and what to do; then every session.

use maud::{Markup, html};
use sensor_core::diagnosis::headline;
use sensor_core::report::{LossCounts, Report, SourceState};
use sensor_core::words::{count, counted, percent};

use super::model::{self, Alert, Capture, Finding};
use super::parts::{badge, between, date_time, left_out, link, panel, rate, seconds, tile};
use super::session_list::{self, Listing};
use super::{Links, View, alert, findings, links, receiver, sight};

pub struct Overview<'a> {
    pub report: &'a Report,
    /// Those that fire, the gravest first. None for `analyze`, which raises none.
    pub alerts: Option<&'a [Alert]>,
    pub alerts_omitted: usize,
    pub listing: Listing<'a>,
}

impl Overview<'_> {
    pub fn view(&self, links: &Links) -> View {
        let report = self.report;
        let capture: Capture = model::read(&report.capture);
        let findings: Vec<Finding> = model::read(&report.findings);
        let doubts = sight::doubts(&capture);
        let hosts = receiver::hosts(report);
        let losses = report.losses();
        let (level, headline) = self.verdict(&doubts);
        let body = html! {
            div.verdict data-is=(level) {
                (badge(level))
                h1 { (headline) }
                p { (extent(&capture)) }
            }
            (self.tiles(links, &hosts, &losses, &doubts))
            @if let Some(alerts) = self.alerts.filter(|alerts| !alerts.is_empty()) {
                (self.firing(links, alerts))
            }
            (sight::warnings(&doubts))
            (findings::list(links, &findings, report.findings_omitted))
            (self.listing.panel(links, report))
            (sight::figures(&capture))
        };
        let firing = self.alerts.map_or(0, <[_]>::len);
        let title = if firing > 0 { format!("({firing}) Overview") } else { "Overview".to_owned() };
        View { path: String::new(), title, body }
    }

    fn verdict(&self, doubts: &[String]) -> (&str, String) {
        if let Some([gravest, ..]) = self.alerts {
            return (gravest.label("severity"), gravest.annotation("summary").to_owned());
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
        links: &Links,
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
            let now = sessions.iter().map(|session| session_list::packet_rate(session, false));
            tile("Packets/s", rate(now.sum()), "originals, now", false)
        };
        let suffering = hosts.iter().filter(|host| host.losses.unrecovered() > 0).count() as u64;
        let worst = hosts.first().filter(|host| host.losses.lost > 0).map(|host| {
            let address = host.address.to_string();
            let harm = match host.losses.unrecovered() {
                0 => format!(
                    "{} of all losses",
                    percent(host.losses.lost as f64 / losses.lost as f64)
                ),
                some => format!("{} unrecovered", count(some)),
            };
            (link(links.to(&links::receiver(&address)), &address), harm)
        });
        let (worst, harm) = worst.unwrap_or((html! { "none" }, "no host has NAKed".to_owned()));
        let (sight, why) = match doubts.len() as u64 {
            0 => ("Clear", "no drops, no warnings".to_owned()),
            _ if self.report.capture.frames == 0 => ("Blind", "no frame has arrived".to_owned()),
            number => ("Limited", format!("{} below", counted(number, "warning"))),
        };
        let alerts = self.alerts.unwrap_or_default();
        let is_quiet = alerts.iter().any(|alert| alert.label("alertname") == "LbtMirrorQuiet");
        let (sight, why) =
            if is_quiet { ("Blind", "the mirror is quiet".to_owned()) } else { (sight, why) };
        html! {
            dl.tiles.panel {
                (tile("Sessions", count(sessions.len() as u64), states.collect::<Vec<_>>().join(" · "), false))
                (packets)
                (tile("Lost", count(losses.lost), format!("{} recovered · {} pending", count(losses.recovered), count(losses.pending())), false))
                (tile("Unrecovered", count(losses.unrecovered()), format!("at {}", counted(suffering, "receiver host")), suffering > 0))
                (tile("Worst receiver", worst, harm, false))
                (tile("Sensor's view", sight, why, sight != "Clear"))
            }
        }
    }

    /// One row for each kind, so that a flood of alerts does not bury the remedies.
    fn firing(&self, links: &Links, alerts: &[Alert]) -> Markup {
        let is_alike = |a: &Alert, b: &Alert| {
            ["alertname", "severity"].iter().all(|it| a.label(it) == b.label(it))
        };
        let rows = html! {
            @for alike in alerts.chunk_by(is_alike) { (alert::row_with(links, &alike[0], None, alike.len() - 1)) }
            (left_out(self.alerts_omitted as u64, "milder alerts, beyond limits.alerts"))
        };
        let all = link(links.live("alerts"), format!("List all {}", count(alerts.len() as u64)));
        panel("Firing alerts", html! { @if alerts.len() > 1 { (all) } }, rows)
    }
}

fn extent(capture: &Capture) -> String {
    let (Some(first), Some(last)) = (capture.first_frame, capture.last_frame) else {
        return String::new();
    };
    format!("Figures cover {} from {}", seconds(Some(between(first, last))), date_time(Some(first)))
}
