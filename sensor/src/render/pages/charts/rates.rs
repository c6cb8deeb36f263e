//! A session's rates over time: one strip for each kind of packet.

use std::time::Duration;

use maud::{Markup, html};
use sensor_core::report::{Sample, Session, SourceState, Timeline};
use sensor_core::time::{Span, WallTime};

use super::time_chart::{Strip, TimeChart};
use crate::render::pages::widgets::{duration, note, panel};

/// A sample's `peak_rate` is measured from one sweep to the next. So it is drawn only for steps that
/// are longer than the shortest such time.
const PEAK_SECONDS: f64 = 0.1;
const PEAK_SPAN: &str = "0.1 to 0.4 s";

const SPARK_BARS: usize = 32;
const SPARK_HEIGHT: u64 = 14;
/// A full bar is at least this many NAKs, so that a single NAK does not look like a storm.
const SPARK_MIN_SCALE: u64 = 20;
const SPARK_SPAN: Duration = Duration::from_secs(600);

type Count = fn(&Sample) -> u32;

const STRIPS: [(&str, &str, &str, Count); 4] = [
    ("originals", "Originals", "packets/s", |it| it.originals),
    ("naks", "NAKs", "sequence numbers/s", |it| it.naks),
    ("ncfs", "NCFs", "sequence numbers/s", |it| it.ncfs),
    ("resent", "Retransmissions", "packets/s", |it| it.retransmissions),
];

/// Shows only what is within `span`.
pub fn rates(session: &Session, now: Option<WallTime>, span: Option<Span<WallTime>>) -> Markup {
    let Timeline { start, step, ref samples } = *session.timeline;
    let seconds = step.as_secs_f64();
    if samples.is_empty() || !(1e-3..1e9).contains(&seconds) {
        let why = "No rates are kept: the session has only begun, or this is its summary.";
        return panel("Rates", "", note(why));
    }
    // Show the silence after the last sample, but give it at most half of the width.
    let (exit, sampled) = (session.exit.map(|exit| exit.before), samples.len() as f64 * seconds);
    let end = exit.or(now.filter(|_| session.state != SourceState::Active));
    let length = end.map_or(0.0, |it| it.since(start).as_secs_f64()).clamp(sampled, sampled * 2.0);
    let kept =
        Span::between(start, WallTime(start.0.saturating_add((length * 1e9) as u64 + 1_000)));
    let Span { first, last } = span.unwrap_or(kept);
    let shown = Span { first: first.max(kept.first), last: last.min(kept.last) };
    if shown.first >= shown.last {
        return panel("Rates", "", note("No rates of that span are kept in steps below a minute."));
    }
    let strip = |(class, name, unit, count): (_, _, &str, Count)| {
        let values = Vec::from_iter(samples.iter().map(|it| f64::from(count(it)) / seconds));
        let peaks = (class == "originals" && seconds > PEAK_SECONDS * 1.5).then(|| {
            let peaks = samples.iter().zip(&values).map(|(it, mean)| mean.max(it.peak_rate.into()));
            (peaks.collect(), PEAK_SPAN)
        });
        Strip { class, name, unit: unit.to_owned(), values, peaks }
    };
    let chart =
        TimeChart { shown, start, step, strips: STRIPS.map(strip).into(), lanes: Vec::new(), exit };
    panel("Rates", format!("In steps of {}.", duration(step)), chart.draw())
}

/// A small chart of a session's NAKs over time. All sessions get the same time axis, so NAKs with a
/// common cause line up.
pub fn nak_sparkline(timeline: &Timeline, first: Option<WallTime>, now: WallTime) -> Markup {
    let span = now.since(first.unwrap_or(now)).clamp(Duration::from_secs(1), SPARK_SPAN);
    let mut bars = [0u64; SPARK_BARS];
    for (nth, sample) in timeline.samples.iter().enumerate() {
        let age = now.since(timeline.start).saturating_sub(timeline.step * nth as u32);
        let back = (age.div_duration_f64(span) * (SPARK_BARS - 1) as f64).round() as usize;
        if let Some(bar) = bars.iter_mut().rev().nth(back) {
            *bar += u64::from(sample.naks);
        }
    }
    let max = bars.into_iter().max().unwrap_or_default();
    let bar = |(nth, naks): (usize, &u64)| {
        format!(
            "M{} {SPARK_HEIGHT}v-{}",
            nth * 2 + 1,
            (naks * SPARK_HEIGHT).div_ceil(max.max(SPARK_MIN_SCALE))
        )
    };
    html! {
        @if max > 0 {
            svg.spark width=(SPARK_BARS * 2) height=(SPARK_HEIGHT) role="img" {
                title { "NAKs in the last " (duration(span)) }
                line.grid x2="100%" y1="13.5" y2="13.5" {}
                path d=(bars.iter().enumerate().filter(|(_, naks)| **naks > 0).map(bar).collect::<String>()) {}
            }
        }
    }
}
