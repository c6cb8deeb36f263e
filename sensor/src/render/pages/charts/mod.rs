//! Charts in SVG. Horizontal positions are in percent, so text keeps its size on any screen. Every
//! chart can be read without colour.

mod ladder;
mod latency;
mod rates;
mod span;
mod time_chart;

pub use ladder::{Arrow, Rung, ladder};
pub use latency::latency;
use maud::{Markup, html};
pub use rates::{nak_sparkline, rates};
pub use span::{blind_lane, span_chart};
pub use time_chart::{Mark, TimeChart};

/// The patterns and markers that charts use. They go once in a document, outside its views, because
/// a browser ignores definitions inside a hidden view.
pub fn definitions() -> Markup {
    html! {
        svg.definitions aria-hidden="true" {
            pattern #hatch width="5" height="5" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" {
                rect width="3" height="5" {}
            }
            marker #arrow viewBox="0 0 10 10" refX="10" refY="5" markerWidth="7" markerHeight="7" orient="auto" {
                path d="M0 0L10 5L0 10z" {}
            }
            marker #cross viewBox="0 0 10 10" refX="5" refY="5" markerWidth="8" markerHeight="8" {
                path d="M1 1L9 9M9 1L1 9" {}
            }
        }
    }
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}
