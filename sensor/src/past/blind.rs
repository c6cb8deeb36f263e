//! The times at which the sensor could not see.

use std::time::Duration;

use sensor_core::past::{Coverage, View};
use sensor_core::time::{Span, WallTime};

/// Shards end a minute at slightly different times.
const MIN_GAP: Duration = Duration::from_millis(1);

/// The parts of `span` that `watched` does not cover, and those in which the view was limited.
pub fn within(
    span: Span<WallTime>,
    watched: Vec<Span<WallTime>>,
    coverage: &[Coverage],
) -> Vec<Coverage> {
    let (mut blind, mut reached) = (Vec::new(), span.first);
    for Span { first, last } in joined(watched).into_iter().chain([Span::at(span.last)]) {
        let end = first.min(span.last);
        if end.since(reached) >= MIN_GAP {
            blind.push(Coverage { view: View::NotRunning, start: reached, end });
        }
        reached = reached.max(last);
    }
    for view in View::ALL.into_iter().filter(|&it| it != View::Watching) {
        let overlapping =
            joined(of_view(coverage, view)).into_iter().filter(|it| it.gap_to(span).is_zero());
        blind.extend(overlapping.map(|it| Coverage {
            view,
            start: it.first.max(span.first),
            end: it.last.min(span.last),
        }));
    }
    blind.sort_by_key(|it| it.start);
    blind
}

pub fn of_view(coverage: &[Coverage], view: View) -> Vec<Span<WallTime>> {
    coverage.iter().filter(|it| it.view == view).map(|it| Span::between(it.start, it.end)).collect()
}

/// A time with two causes counts once.
pub fn total(blind: &[Coverage]) -> Duration {
    let spans = joined(blind.iter().map(|it| Span::between(it.start, it.end)).collect());
    spans.iter().map(|it| it.last.since(it.first)).sum()
}

/// In order, with those that overlap made one.
fn joined(mut spans: Vec<Span<WallTime>>) -> Vec<Span<WallTime>> {
    spans.sort_by_key(|it| it.first);
    spans.dedup_by(|next, before| {
        let overlaps = next.first <= before.last;
        before.last = if overlaps { before.last.max(next.last) } else { before.last };
        overlaps
    });
    spans
}
