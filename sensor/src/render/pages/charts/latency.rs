//! The distribution of recovery latency, with the losses that met an NCF set apart.

use maud::{Markup, html};
use sensor_core::report::{RECOVERY_BUCKETS, Session};
use sensor_core::words::counted;

use super::percent;
use crate::render::pages::widgets::{count_cell, duration, note, panel};

const TITLE: &str = "Recovery latency";

pub fn latency(session: &Session) -> Markup {
    let counts = &session.tally.recovery.counts;
    let after_ncf = &session.evidence.recovery_after_ncf.counts;
    let latency = &session.recovery_seconds;
    let filled = || counts.iter().enumerate().filter(|(_, count)| **count > 0).map(|(nth, _)| nth);
    let (Some(first), Some(last)) = (filled().next(), filled().next_back()) else {
        let [p50, p90, p99, max] =
            [latency.p50, latency.p90, latency.p99, latency.max].map(duration);
        let why = match latency.count {
            0 => "No loss has been recovered, so there is nothing to measure.".to_owned(),
            _ => format!(
                "Only the quantiles were stored: p50 {p50}, p90 {p90}, p99 {p99}, longest {max}."
            ),
        };
        return panel(TITLE, "", note(why));
    };
    let max = counts.iter().copied().max().unwrap_or(1) as f64;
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
                    @let refused = after_ncf[nth].min(*all);
                    @let plain = all - refused;
                    tr {
                        td.n { (RECOVERY_BUCKETS.get(nth).map_or("longer".to_owned(), |&it| bound(it))) }
                        td.bar {
                            svg width="100%" height="13" aria-hidden="true" {
                                rect.plain width=(percent(plain as f64 / max)) height="13" {}
                                @if refused > 0 {
                                    rect.hatched x=(percent(plain as f64 / max)) width=(percent(refused as f64 / max)) height="13" {}
                                }
                            }
                        }
                        (count_cell(plain)) (count_cell(refused))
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
