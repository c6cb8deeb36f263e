//! The span of time of a page: how its address gives it, and its figures.

use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use sensor_core::time::{Span, WallTime};

use super::super::api_past::past_of;
use super::ErrorPage;
use crate::daemon::DaemonState;
use crate::daemon::published::Snapshot;
use crate::past::Only;
use crate::past::figures::Figures;
use crate::render::pages::{ALL_TIME, DEFAULT_SPAN, SpanControl};
use crate::when::{self, Clocks, When};

/// A change of span leads to the first page of rows, so these parameters are not kept.
const PAGING: [&str; 3] = ["page", "_before", "_after"];

#[derive(Clone)]
pub struct PageSpan {
    /// `since` and `until` in the address. Empty if they are not given.
    pub typed: [String; 2],
    /// What stands for `since` if neither is given.
    pub default: &'static str,
    others: Vec<(String, String)>,
}

impl PageSpan {
    pub fn new(uri: &Uri, has_ended: bool) -> PageSpan {
        let Query(mut others): Query<Vec<(String, String)>> =
            Query::try_from_uri(uri).unwrap_or_default();
        others.retain(|(name, value)| {
            !value.trim().is_empty() && !PAGING.iter().any(|it| name.ends_with(it))
        });
        let typed = [["since", "from"], ["until", "to"]].map(|names| {
            others
                .extract_if(.., |it| names.contains(&&*it.0))
                .last()
                .map(|it| it.1.trim().to_owned())
                .unwrap_or_default()
        });
        // A link to the history of one source, receiver or topic is about all of its records.
        let is_filtered = uri.path() == "/history" && !others.is_empty();
        PageSpan {
            typed,
            default: if has_ended || is_filtered { ALL_TIME } else { DEFAULT_SPAN },
            others,
        }
    }

    fn texts(&self) -> [&str; 2] {
        match self.typed.each_ref().map(String::as_str) {
            ["", ""] => [self.default, ""],
            typed => typed,
        }
    }

    pub fn is_search(&self) -> bool {
        self.others.iter().any(|it| it.0 == "q")
    }

    pub fn is_all_time(&self) -> bool {
        self.texts() == [ALL_TIME, ""]
    }

    pub fn control(&self, shared: &DaemonState) -> SpanControl {
        let zone = shared.published.settings().inventory.time_zone();
        let [since, until] = self.texts().map(str::to_owned);
        SpanControl {
            since,
            until,
            zone: zone.iana_name().unwrap_or("UTC").to_owned(),
            kept: self.others.clone(),
        }
    }

    /// None for an open end.
    pub fn ends(&self, clocks: &Clocks) -> Result<[Option<WallTime>; 2], ErrorPage> {
        let [since, until] = self
            .texts()
            .map(|it| (!it.is_empty() && it != ALL_TIME).then(|| moment(it)).transpose());
        when::read_span(since?.as_ref(), until?.as_ref(), clocks).map_err(bad_time)
    }

    /// If the history cannot be read, the figures are the report's, and say so.
    pub fn figures(
        &self,
        shared: &DaemonState,
        snapshot: &Snapshot,
        only: Only,
    ) -> Result<Figures, ErrorPage> {
        let figures = match past_of(shared, snapshot) {
            Ok(past) => past.figures(self.ends(&past.clocks)?, only),
            Err(error) => Err(error),
        };
        Ok(figures.unwrap_or_else(|error| Figures::of_report(&snapshot.report, &error.to_string())))
    }
}

pub fn moment(text: &str) -> Result<When, ErrorPage> {
    text.parse().map_err(|how| bad_time(format!("Cannot read the time \"{text}\": {how}")))
}

fn bad_time(why: impl std::fmt::Display) -> ErrorPage {
    ErrorPage::new(StatusCode::BAD_REQUEST, "Bad time", format!("{why}."))
}

/// Adding up a longer span every few seconds would keep the history busy.
pub fn may_refresh(span: Span<WallTime>) -> bool {
    span.last.since(span.first).as_secs() <= 25 * 3600
}
