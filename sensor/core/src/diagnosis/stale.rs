//! The words for a frozen feed. Its alert and its finding share them.

use std::collections::BTreeSet;

use crate::report::IdlePeriod;
use crate::time::WallOffset;
use crate::words::{duration, list, time_of_day};

/// A summary and a description of the `worst` period, which is one of `all`.
pub fn describe<'a>(
    source: &str,
    worst: &IdlePeriod,
    all: impl Iterator<Item = &'a IdlePeriod>,
    clock: WallOffset,
) -> (String, String) {
    let topics = BTreeSet::from_iter(all.filter_map(|period| period.topic.as_deref()));
    let on_topics = match worst.topic {
        Some(_) => format!(" on {}", list(&topics, topics.len(), 3)),
        None => String::new(),
    };
    let since = time_of_day(clock.wall(worst.since));
    let (summary, end) = match worst.until {
        None => {
            (format!("Source {source} has sent no message{on_topics} since {since}"), String::new())
        }
        Some(until) => (
            format!(
                "Source {source} sent no message{on_topics} for {}",
                duration(worst.length(until))
            ),
            format!(" The pause lasted from {since} to {}.", time_of_day(clock.wall(until))),
        ),
    };
    let description = format!(
        "Its limit is {}. The session's other packets went on, so the publisher was running and had no data to send.{end}",
        duration(worst.max_idle)
    );
    (summary, description)
}
