//! Rates over time: one strip for each kind of packet, on one time axis.

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use sensor_core::report::{Sample, Session, SourceState, Timeline};
use sensor_core::time::WallTime;

use super::percent;
use crate::render::pages::widgets::{duration, note, panel, rate, time};

const STRIP_HEIGHT: u32 = 52;
const MAX_TICKS: f64 = 5.0;
const TICK_SECONDS: [f64; 17] = [
    0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0,
    3600.0, 7200.0,
];
/// A sample's `peak_rate` is measured over this long. So it is drawn only for longer steps.
const PEAK_SECONDS: f64 = 0.1;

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

struct Axis<'a> {
    timeline: &'a Timeline,
    seconds: f64,
    /// Each tick's position as a share of the width, and its label.
    ticks: Vec<(f64, String)>,
    exit: Option<f64>,
}

pub fn rates(session: &Session, now: Option<WallTime>) -> Markup {
    let timeline = &session.timeline;
    if timeline.samples.is_empty() || !(1e-3..1e9).contains(&timeline.step.as_secs_f64()) {
        let why = "No rates are kept: the session has only begun, or this is its summary.";
        return panel("Rates", "", note(why));
    }
    let axis = Axis::new(session, now);
    let body = html! {
        div.strips {
            @for (class, name, unit, count) in STRIPS { (axis.strip(class, name, unit, count)) }
            svg.axis width="100%" height="18" aria-hidden="true" {
                @for (share, label) in &axis.ticks { text x=(percent(*share)) y="13" text-anchor="middle" { (label) } }
            }
            p.unit {
                "Time, UTC, from " (timeline.start.timestamp().strftime("%F %T"))
                @if axis.exit.is_some() { ". The dashed line is the exit." }
            }
        }
    };
    panel("Rates", format!("In steps of {}.", duration(timeline.step)), body)
}

impl<'a> Axis<'a> {
    fn new(session: &'a Session, now: Option<WallTime>) -> Self {
        let timeline = &session.timeline;
        let sampled = timeline.samples.len() as f64 * timeline.step.as_secs_f64();
        let start = timeline.start.timestamp();
        let since_start = |time: WallTime| time.timestamp().duration_since(start).as_secs_f64();
        let exit = session.exit.map(|exit| since_start(exit.before));
        // Show the silence after the last sample, but give it at most half of the width.
        let end = exit.or(now.filter(|_| session.state != SourceState::Active).map(since_start));
        let seconds = end.unwrap_or_default().clamp(sampled, sampled * 2.0);

        let least = seconds / MAX_TICKS;
        let hours = (least / 21_600.0).ceil() * 21_600.0;
        let spacing = TICK_SECONDS.into_iter().find(|&it| it >= least).unwrap_or(hours);
        let format = match spacing {
            ..1.0 => "%T%.1f",
            ..60.0 => "%T",
            ..21_600.0 => "%H:%M",
            _ => "%m-%d %H:%M",
        };
        let (start, spacing) = (start.as_millisecond(), (spacing * 1e3) as i64);
        let ticks = (start / spacing..)
            .map(|nth| (nth * spacing, (nth * spacing - start) as f64 / 1e3 / seconds))
            .skip_while(|&(_, share)| share < 0.0)
            .take_while(|&(_, share)| share < 0.97)
            .filter_map(|(at, share)| {
                Some((share, Timestamp::from_millisecond(at).ok()?.strftime(format).to_string()))
            });
        let exit = exit.map(|at| at / seconds).filter(|share| (0.0..=1.0).contains(share));
        Axis { timeline, seconds, ticks: ticks.collect(), exit }
    }

    fn strip(&self, class: &str, name: &str, unit: &str, count: Count) -> Markup {
        let Timeline { start, samples, .. } = self.timeline;
        let step = self.timeline.step.as_secs_f64();
        let means: Vec<_> = samples.iter().map(|it| f64::from(count(it)) / step).collect();
        let peaks = (class == "originals" && step > PEAK_SECONDS * 1.5).then(|| {
            let peaks = samples.iter().zip(&means).map(|(it, mean)| mean.max(it.peak_rate.into()));
            peaks.collect::<Vec<_>>()
        });
        let highest = peaks.as_ref().unwrap_or(&means).iter().enumerate().rev();
        let (nth, &peak) = highest.max_by(|a, b| a.1.total_cmp(b.1)).unwrap_or((0, &0.0));
        let offset = (nth as f64 * step * 1e9).round() as u64;
        let when = time(WallTime(start.0.saturating_add(offset)), "%T%.1f");
        let summary =
            if peak > 0.0 { format!("peak {} at {when}", rate(peak)) } else { "none".to_owned() };
        let top = round_up(peak);
        html! {
            p.caption {
                span { b { (name) } " " (unit) @if peaks.is_some() { "; pale: busiest 100 ms" } }
                span { (summary) }
            }
            svg.strip.(class) width="100%" height=(STRIP_HEIGHT) role="img" aria-label={ (name) ", " (unit) ": " (summary) } {
                @for y in [0, STRIP_HEIGHT] { line.grid x2="100%" y1=(y) y2=(y) {} }
                @for (share, _) in &self.ticks { line.grid x1=(percent(*share)) x2=(percent(*share)) y2="100%" {} }
                text x="-6" y="8" text-anchor="end" { (abbreviated(top)) }
                text x="-6" y=(STRIP_HEIGHT) text-anchor="end" { "0" }
                svg viewBox={ "0 0 " (format!("{:.2}", self.seconds / step)) " 100" } preserveAspectRatio="none" {
                    @if let Some(peaks) = &peaks { path.pale d=(area(peaks, top)) {} }
                    @if peak > 0.0 { path d=(area(&means, top)) {} }
                }
                @if let Some(share) = self.exit { line.exit x1=(percent(share)) x2=(percent(share)) y2="100%" {} }
            }
        }
    }
}

/// A round figure for the top of an axis.
fn round_up(peak: f64) -> f64 {
    let decade = 10f64.powf(peak.max(1.0).log10().floor());
    let round = [1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0].map(|it| it * decade);
    round.into_iter().find(|&it| it >= peak).unwrap_or(decade * 10.0)
}

fn abbreviated(figure: f64) -> String {
    match figure {
        1e6.. => format!("{}M", figure / 1e6),
        1e3.. => format!("{}k", figure / 1e3),
        _ => figure.to_string(),
    }
}

/// An SVG path with a step for each value, one unit wide and up to 100 high. A value above zero is
/// at least 2 high, so that it stays visible.
fn area(values: &[f64], top: f64) -> String {
    let (mut path, mut level) = ("M0 100".to_owned(), 100);
    for (x, &value) in values.iter().enumerate() {
        let height = ((value / top * 100.0).round() as u32).clamp(2, 100);
        let y = if value > 0.0 { 100 - height } else { 100 };
        if y != level {
            let _ = write!(path, "H{x}V{y}");
            level = y;
        }
    }
    format!("{path}H{}V100z", values.len())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_packet_shows_beside_a_burst() {
        assert_eq!(area(&[0.0, 1.0, 5e4, 5e4, 0.0], round_up(5e4)), "M0 100H1V98H2V0H4V100H5V100z");
    }
}
