//! The distribution of recovery latency, with the losses that met an NCF set apart.

use maud::{Markup, html};
use sensor_core::words::counted;

use super::super::model::{Histogram, Session};
use super::super::parts::{figure, note, panel, seconds};
use super::percent;

const TITLE: &str = "Recovery latency";

pub fn latency(session: &Session) -> Markup {
    let Histogram { bounds, counts, after_ncf } = &session.recovery_histogram;
    let latency = &session.recovery_seconds;
    let filled = || counts.iter().enumerate().filter(|(_, count)| **count > 0).map(|(nth, _)| nth);
    let (Some(first), Some(last)) = (filled().next(), filled().next_back()) else {
        let [p50, p90, p99, max] =
            [latency.p50, latency.p90, latency.p99, latency.max].map(seconds);
        let why = match latency.count {
            0 => "No loss has been recovered, so there is nothing to measure.".to_owned(),
            _ => format!(
                "Only the quantiles were stored: p50 {p50}, p90 {p90}, p99 {p99}, longest {max}."
            ),
        };
        return panel(TITLE, "", note(why));
    };
    let most = counts.iter().copied().max().unwrap_or(1) as f64;
    let body = html! {
        table.bars {
            thead { tr {
                th.n scope="col" { "Up to" }
                th scope="col" { "Losses" }
                th.n scope="col" { (swatch("plain")) "No NCF" }
                th.n scope="col" { (swatch("hatched")) "Met an NCF" }
            } }
            tbody {
                @for (nth, all) in counts.iter().enumerate().take(last + 1).skip(first) {
                    @let refused = after_ncf.get(nth).map_or(0, |it| *it.min(all));
                    @let plain = all - refused;
                    tr {
                        td.n { (bounds.get(nth).map_or("longer".to_owned(), |&it| bound(it))) }
                        td.bar {
                            svg width="100%" height="13" aria-hidden="true" {
                                rect.plain width=(percent(plain as f64 / most)) height="13" {}
                                @if refused > 0 {
                                    rect.hatched x=(percent(plain as f64 / most)) width=(percent(refused as f64 / most)) height="13" {}
                                }
                            }
                        }
                        (figure(plain)) (figure(refused))
                    }
                }
            }
        }
    };
    panel(TITLE, format!("From gap to repair, {}.", counted(latency.count, "sample")), body)
}

fn bound(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{} ms", (seconds * 1e4).round() / 10.0)
    } else {
        format!("{seconds} s")
    }
}

fn swatch(class: &str) -> Markup {
    html! { svg.swatch width="10" height="10" aria-hidden="true" { rect class=(class) width="10" height="10" {} } }
}
