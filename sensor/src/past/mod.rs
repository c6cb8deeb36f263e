//! Answers questions about the past from a history: `why` for a moment, and `summary` and the pages'
//! figures for a span. Capture files are first read into a history in memory, so they give what a
//! daemon gives.

mod blind;
pub mod figures;
mod incidents;
mod of_files;
mod stalls;
pub mod summary;
mod sums;
pub mod why;
mod why_text;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use incidents::Incident;
pub use of_files::FileHistory;
use sensor_core::config::CoreConfig;
use sensor_core::past::{Coverage, Minutes, View};
use sensor_core::report::{Finding, Report};
use sensor_core::time::{Span, WallTime};
pub use stalls::TopicPast;
pub use sums::{Only, Series, Totals};

use crate::history::HistoryReader;
use crate::when::Clocks;

pub struct Past<'a> {
    history: HistoryReader,
    pub clocks: Clocks,
    /// The watch that is under way, which is stored only now and then.
    running: Option<Coverage>,
    recent_minutes: Vec<Arc<Minutes>>,
    pub threshold: Duration,
    /// Those of capture files, which have no alerts.
    findings: Option<&'a [Finding]>,
}

impl Past<'_> {
    /// `live` is the latest report of a sensor that is still capturing.
    pub fn new(history: HistoryReader, config: &CoreConfig, live: Option<&Report>) -> Result<Self> {
        let running = live.filter(|it| it.now.0 > 0).map(|report| {
            let [start, end] =
                [report.capture.watching_since, report.now].map(|it| report.clock.wall(it));
            Coverage { view: View::Watching, start, end }
        });
        let spans =
            running.map(|it| Span::between(it.start, it.end)).into_iter().chain(history.watched()?);
        let known = Span::covering(spans).unwrap_or(Span::at(WallTime(0)));
        Ok(Past {
            history,
            clocks: Clocks { zone: config.inventory.time_zone(), known },
            running,
            recent_minutes: live.map(|it| it.recent_minutes.get()).unwrap_or_default(),
            threshold: config.engine.stall_threshold,
            findings: None,
        })
    }
}
