//! Strips of values and lanes of marks, on one time axis. `script.js` reads the values from the
//! attributes, to show them under the pointer.

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use sensor_core::time::{Span, WallTime};

use super::percent;
use crate::render::pages::widgets::{duration, rate, time};

const STRIP_HEIGHT: u32 = 52;
const LANE_HEIGHT: u32 = 12;
const MAX_ROWS: u32 = 5;
const MAX_MARKS: usize = 300;
const MIN_SECONDS: f64 = 0.01;
const MAX_TICKS: f64 = 5.0;
const TICK_SECONDS: [f64; 17] = [
    0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0,
    3600.0, 7200.0,
];

pub struct TimeChart<'a> {
    pub shown: Span<WallTime>,
    /// When the first value of each strip begins, and how long each lasts.
    pub start: WallTime,
    pub step: Duration,
    pub strips: Vec<Strip<'a>>,
    /// Each with its name. A lane without marks is left out.
    pub lanes: Vec<(&'a str, Vec<Mark>)>,
    pub exit: Option<WallTime>,
}

pub struct Strip<'a> {
    pub class: &'a str,
    pub name: &'a str,
    pub unit: String,
    pub values: Vec<f64>,
    /// The highest value within each step, and over how long that was measured.
    pub peaks: Option<(Vec<f64>, &'a str)>,
}

pub struct Mark {
    pub span: Span<WallTime>,
    /// A severity or a state, as for a badge.
    pub level: &'static str,
    pub text: String,
    pub href: Option<String>,
}

impl TimeChart<'_> {
    pub fn draw(&self) -> Markup {
        let ticks = self.ticks();
        let grid = html! { @for (share, _) in &ticks { line.grid x1=(percent(*share)) x2=(percent(*share)) y2="100%" {} } };
        let (first, millis) = (self.shown.first.timestamp(), |it: WallTime| it.0 as f64 / 1e6);
        html! {
            div.strips data-from=(millis(self.shown.first)) data-length=(self.seconds() * 1e3)
                data-start=(millis(self.start)) data-step=(self.step.as_secs_f64() * 1e3) {
                @for (name, marks) in self.lanes.iter().filter(|it| !it.1.is_empty()) { (self.lane(name, marks)) }
                @for strip in &self.strips { (self.strip(strip, &grid)) }
                svg.axis width="100%" height="18" aria-hidden="true" {
                    @for (share, label) in &ticks { text x=(percent(*share)) y="13" text-anchor="middle" { (label) } }
                }
                p.unit {
                    "Time, UTC, from " (first.strftime("%F %T"))
                    @if self.exit_share().is_some() { ". The dashed line is the exit." }
                }
            }
        }
    }

    fn seconds(&self) -> f64 {
        self.shown.last.since(self.shown.first).as_secs_f64().max(MIN_SECONDS)
    }

    /// The time's place on the axis, from 0 to 1.
    fn share(&self, time: WallTime) -> f64 {
        (time.since(self.shown.first).as_secs_f64() / self.seconds()).min(1.0)
    }

    fn exit_share(&self) -> Option<f64> {
        self.exit
            .filter(|it| (self.shown.first..=self.shown.last).contains(it))
            .map(|it| self.share(it))
    }

    /// Each tick's place, and its label.
    fn ticks(&self) -> Vec<(f64, String)> {
        let (start, seconds) = (self.shown.first.timestamp(), self.seconds());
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
        ticks.collect()
    }

    /// Marks that overlap go in separate rows, as far as there are rows.
    fn lane(&self, name: &str, marks: &[Mark]) -> Markup {
        let mut placed = Vec::<(u32, f64, f64, &Mark)>::new();
        for mark in marks.iter().take(MAX_MARKS) {
            let (from, to) = (self.share(mark.span.first), self.share(mark.span.last));
            let is_free =
                |&row: &u32| placed.iter().all(|it| it.0 != row || it.2 < from || to < it.1);
            placed.push(((0..MAX_ROWS).find(is_free).unwrap_or(MAX_ROWS - 1), from, to, mark));
        }
        let height = LANE_HEIGHT * placed.iter().map(|it| it.0 + 1).max().unwrap_or(1);
        html! {
            p.caption { span { b { (name) } @if marks.len() > MAX_MARKS { " only " (MAX_MARKS) " of " (marks.len()) } } }
            svg.lane width="100%" height=(height) role="group" aria-label=(name) {
                line.grid x2="100%" y1="100%" y2="100%" {}
                // The first are the gravest, so they are drawn last.
                @for &(row, from, to, mark) in placed.iter().rev() {
                    @let thickness = if mark.level == "critical" { LANE_HEIGHT - 5 } else { LANE_HEIGHT - 9 };
                    a href=[&mark.href] data-is=(mark.level) {
                        title { (mark.text) }
                        rect x=(percent(from)) width=(percent((to - from).max(0.001))) y=(row * LANE_HEIGHT + 2) height=(thickness) {}
                    }
                }
            }
        }
    }

    fn strip(
        &self,
        Strip { class, name, unit, values, peaks }: &Strip<'_>,
        grid: &Markup,
    ) -> Markup {
        let step = self.step.as_secs_f64();
        let offset = (self.shown.first.0 as i128 - self.start.0 as i128) as f64 / 1e9 / step;
        let in_view = offset as usize..(offset + self.seconds() / step).ceil() as usize;
        let (highest, over) =
            peaks.as_ref().map_or((values, duration(self.step)), |it| (&it.0, it.1.to_owned()));
        let highest = highest.iter().enumerate().filter(|it| in_view.contains(&it.0)).rev();
        let (nth, &peak) = highest.max_by(|a, b| a.1.total_cmp(b.1)).unwrap_or((0, &0.0));
        let when = WallTime(self.start.0.saturating_add((nth as f64 * step * 1e9).round() as u64));
        let when = time(when, if step.fract() == 0.0 { "%T" } else { "%T%.1f" });
        let shown = |value: f64| {
            if value.fract() == 0.0 { sensor_core::words::count(value as u64) } else { rate(value) }
        };
        let summary = if peak > 0.0 {
            format!("peak {} at {when}, over {over}", shown(peak))
        } else {
            "none".to_owned()
        };
        let top = round_up(peak);
        let listed =
            (peak > 0.0).then(|| Vec::from_iter(values.iter().map(|&it| shown(it))).join(" "));
        html! {
            p.caption {
                span { b { (name) } " " (unit) @if peaks.is_some() { "; pale: the busiest " (over) } }
                span { (summary) }
            }
            svg.strip.(class) width="100%" height=(if peak > 0.0 { STRIP_HEIGHT } else { LANE_HEIGHT }) role="img"
                aria-label={ (name) ", " (unit) ": " (summary) } data-name=(name) data-unit=(unit) data-values=[listed] {
                line.grid x2="100%" y1="100%" y2="100%" {}
                (grid)
                text x="-6" y="100%" text-anchor="end" { "0" }
                @if peak > 0.0 {
                    line.grid x2="100%" {}
                    text x="-6" y="8" text-anchor="end" { (abbreviated(top)) }
                    svg viewBox=(format!("{offset:.3} 0 {:.3} 100", self.seconds() / step)) preserveAspectRatio="none" {
                        @if let Some((peaks, _)) = peaks { path.pale d=(area(peaks, top)) {} }
                        path d=(area(values, top)) {}
                    }
                }
                @if let Some(share) = self.exit_share() { line.exit x1=(percent(share)) x2=(percent(share)) y2="100%" {} }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_packet_shows_beside_a_burst() {
        assert_eq!(area(&[0.0, 1.0, 5e4, 5e4, 0.0], round_up(5e4)), "M0 100H1V98H2V0H4V100H5V100z");
    }
}
