//! The control in the header that sets the span of time.

use maud::{Markup, html};
use sensor_core::time::{Span, WallTime};

use super::links;
use crate::render::times::times;

/// The value of `since` for all that is kept.
pub const ALL_TIME: &str = "all";
/// The value of `since` while a capture runs, unless the address has another.
pub const DEFAULT_SPAN: &str = "-15m";
const PRESETS: [(&str, &str); 5] = [
    (DEFAULT_SPAN, "Last 15 min"),
    ("-1h", "Last hour"),
    ("-24h", "Last 24 h"),
    ("-7d", "Last 7 days"),
    (ALL_TIME, "All time"),
];

pub struct SpanControl {
    /// As they were typed, or their defaults.
    pub since: String,
    pub until: String,
    /// The time zone in which they are read.
    pub zone: String,
    /// The page's other parameters.
    pub kept: Vec<(String, String)>,
}

impl SpanControl {
    pub(super) fn draw(&self) -> Markup {
        let kept = Vec::from_iter(self.kept.iter().map(|(name, value)| (&**name, &**value)));
        html! {
            details #span {
                summary title="The span of time" { (self.label()) }
                form autocomplete="off" {
                    @for (since, name) in PRESETS {
                        a href=(links::query(&[&kept[..], &[("since", since)]].concat())) { (name) }
                    }
                    @for (name, value) in &kept { input type="hidden" name=(name) value=(value); }
                    label { "From" input #since name="since" value=(self.since) placeholder="14:32 or -2h"; }
                    label { "To" input #until name="until" value=(self.until) placeholder="now"; }
                    small { "Such as 14:32:07, 2026-01-05 14:32 or -2h, read in " (self.zone) "." @if self.zone != "UTC" { " For a time as the page shows it, add UTC." } }
                    button { "Show" }
                }
            }
        }
    }

    fn label(&self) -> String {
        let Self { since, until, .. } = self;
        let preset = PRESETS.iter().find(|it| it.0 == since && until.is_empty());
        let is_local = |it: &String| it.contains(':') && !it.ends_with(['Z', 'C']);
        let zone = match self.zone != "UTC" && [since, until].into_iter().any(is_local) {
            true => format!(" ({})", self.zone),
            false => String::new(),
        };
        match (preset, since.parse::<WallTime>(), until.parse()) {
            (Some((_, name)), ..) => (*name).to_owned(),
            (_, Ok(first), Ok(last)) => format!("{} UTC", times(Span { first, last }, first)),
            _ if until.is_empty() => format!("from {since}{zone}"),
            _ if since.is_empty() || since == ALL_TIME => format!("up to {until}{zone}"),
            _ => format!("from {since} to {until}{zone}"),
        }
    }
}
