//! Traffic, loss and incidents over the span of a page.

use std::time::Duration;

use maud::{Markup, html};
use sensor_core::past::{Counts, Coverage};
use sensor_core::time::{Span, WallTime};

use super::time_chart::{Mark, Strip, TimeChart};
use crate::past::figures::Figures;
use crate::past::{Incident, Only};
use crate::render::pages::PageLinks;
use crate::render::pages::widgets::{duration, panel};

/// Draws nothing without a series. `only` says whose it is.
pub fn span_chart(links: &PageLinks, figures: &Figures, only: Only) -> Markup {
    let Some(series) = figures.series.as_ref().filter(|_| figures.span.last > figures.span.first)
    else {
        return html! {};
    };
    let step = Duration::from_secs(series.step);
    let shown = if only == Only::Plant { figures.span } else { figures.covered };
    let start = WallTime(series.first * 1_000_000_000);
    // The sensor may have watched only a part of the first and of the last step.
    let watched = |nth: usize| {
        let [from, to] = [nth, nth + 1]
            .map(|it| WallTime(start.0.saturating_add(it as u64 * step.as_nanos() as u64)));
        to.min(figures.covered.last).since(from.max(figures.covered.first)).as_secs_f64().max(1.0)
    };
    let rates =
        series.counts.iter().enumerate().map(|(nth, it)| it.originals as f64 / watched(nth));
    let traffic = Strip {
        class: "originals",
        name: "Originals",
        unit: "packets/s".to_owned(),
        values: rates.collect(),
        peaks: None,
    };
    let losses = |class, name, count: fn(&Counts) -> i64| {
        let values = series.counts.iter().map(|it| count(it).max(0) as f64).collect();
        Strip { class, name, unit: format!("in each {}", duration(step)), values, peaks: None }
    };
    let strips = (!matches!(only, Only::Host(_))).then_some(traffic).into_iter().chain([
        losses("naks", "Lost", |it| it.lost),
        losses("permanent", "Unrecovered", |it| it.unrecovered),
    ]);
    let mark = |it: &Incident| Mark {
        span: Span::between(it.start, it.end.unwrap_or(shown.last)),
        level: it.severity.name(),
        text: it.summary.clone(),
        href: it.page.as_ref().and_then(|path| links.own(path, "alerts")),
    };
    let incidents = figures.incidents.iter().filter(|_| only == Only::Plant).map(mark).collect();
    let lanes = vec![("Incidents", incidents), blind_lane(&figures.blind)];
    let chart = TimeChart { shown, start, step, strips: strips.collect(), lanes, exit: None };
    let title = if only == Only::Plant { "The whole plant" } else { "By the minute" };
    let hint = if links.is_live() {
        "Point at it for values, and drag to zoom."
    } else {
        "Point at it for values."
    };
    panel(title, hint, chart.draw())
}

pub fn blind_lane(blind: &[Coverage]) -> (&'static str, Vec<Mark>) {
    let mark = |it: &Coverage| Mark {
        span: Span::between(it.start, it.end),
        level: "info",
        text: format!("For {}, {}.", duration(it.end.since(it.start)), it.view.describe()),
        href: None,
    };
    ("The sensor could not see", blind.iter().map(mark).collect())
}
