//! The service over a span of whole minutes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use sensor_core::past::Coverage;
use sensor_core::report::{SourceName, seconds};
use sensor_core::time::{Span, WallTime};
use sensor_core::words::{count, duration};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::sums::{Added, Sums};
use super::{Incident, Only, Past, Totals, blind};
use crate::history::Party;
use crate::when::{self, When};

const MAX_WORST: usize = 10;
const MAX_LISTED: usize = 100;
const MAX_ROWS: usize = 10_000;

/// The command's flags, and the route's parameters.
#[derive(clap::Args, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Question {
    /// From this time, such as 14:00, "2026-01-05 14:00" or -2h [default: the first that is kept]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    #[param(value_type = Option<String>)]
    pub since: Option<When>,
    /// Up to this time, which is left out [default: the last frame]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    #[param(value_type = Option<String>)]
    pub until: Option<When>,
    /// A row for each value of this inventory label, or for each `source`, `host` or `group`
    #[arg(long, value_name = "LABEL")]
    pub by: Option<String>,
    /// Compare with the span that is this much earlier, such as 1d
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    #[serde(with = "humantime_serde")]
    #[param(value_type = Option<String>)]
    pub compare: Option<Duration>,
    /// An objective: 99% of losses are recovered within this time, such as 250ms
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    #[serde(with = "humantime_serde")]
    #[param(value_type = Option<String>)]
    pub max_p99: Option<Duration>,
    /// An objective: no more losses than this are unrecovered
    #[arg(long, value_name = "N")]
    pub max_unrecovered: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Summary {
    #[serde(flatten)]
    pub span: SpanTotals,
    /// The span in the plant's time zone.
    pub read_as: String,
    pub by: Option<String>,
    /// One for each value of `by`, the worst first.
    pub rows: Vec<Row>,
    pub rows_omitted: u64,
    /// Only those with a loss. A source is an address and a port.
    pub worst_sources: Vec<Row>,
    pub worst_hosts: Vec<Row>,
    /// The gravest first. From a sensor's alerts, or from the findings in files.
    pub incidents: Vec<Incident>,
    pub incidents_omitted: u64,
    /// The longest times at which the sensor could not see, in order.
    pub blind: Vec<Coverage>,
    /// Minutes up to this time have been deleted. Null unless that is within the span.
    pub deleted_through: Option<WallTime>,
    pub objective: Option<Objective>,
    /// The span of `compare`.
    pub earlier: Option<SpanTotals>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SpanTotals {
    pub since: WallTime,
    pub until: WallTime,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(with = "seconds")]
    #[schema(value_type = f64)]
    pub blind_seconds: Duration,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Row {
    /// Null for what has no such label.
    pub value: Option<String>,
    /// For a source or a host: its name from the inventory.
    pub name: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Objective {
    pub met: bool,
    /// A sentence for each part that was missed.
    pub missed: Vec<String>,
}

impl Past<'_> {
    /// The minutes that the question is about. The error is the asker's fault.
    pub fn minutes_of(&self, question: &Question) -> Result<Range<u32>> {
        let known = self.clocks.known;
        let [since, until] =
            when::read_span(question.since.as_ref(), question.until.as_ref(), &self.clocks)?;
        let whole = question
            .compare
            .is_none_or(|it| it.as_secs() >= 60 && it.as_nanos().is_multiple_of(60_000_000_000));
        ensure!(whole, "compare takes whole minutes, such as 1h or 1d");
        let end = until
            .map_or(known.last.minute() + 1, |it| WallTime(it.0.saturating_sub(1)).minute() + 1);
        let start = since.map_or(known.first.minute().min(end - 1), WallTime::minute);
        Ok(start..end.max(start + 1))
    }

    pub fn summary(&self, question: &Question, minutes: Range<u32>) -> Result<Summary> {
        let is_open = [&question.since, &question.until].map(Option::is_none);
        let (span, added, mut blind) = self.span_totals(minutes.clone(), is_open)?;
        let worst = |by| {
            let mut rows = rows(&added, by);
            rows.retain(|row| row.totals.lost > 0);
            rows.truncate(MAX_WORST);
            rows
        };
        let mut rows = question.by.as_deref().map(|by| rows(&added, by)).unwrap_or_default();
        let mut incidents =
            self.incidents(Span::between(span.since, span.until), span.totals.lost > 0)?;
        blind.sort_by_key(|it| Reverse(it.end.since(it.start)));
        blind.truncate(MAX_LISTED);
        blind.sort_by_key(|it| it.start);
        let earlier = question.compare.map(|by| {
            let back = |minute: u32| {
                minute.saturating_sub((by.as_secs() / 60).try_into().unwrap_or(u32::MAX))
            };
            self.span_totals(back(minutes.start)..back(minutes.end), [false; 2])
        });
        let [_, deleted] = self.history.deleted_through()?;
        let [first, last] =
            [span.since, span.until].map(|it| when::describe(it, &self.clocks.zone));
        Ok(Summary {
            read_as: format!("{first} to {last}"),
            by: question.by.clone(),
            rows_omitted: cut(&mut rows, MAX_ROWS),
            rows,
            worst_sources: worst("source"),
            worst_hosts: worst("host"),
            incidents_omitted: cut(&mut incidents, MAX_LISTED),
            incidents,
            blind,
            deleted_through: Some(deleted).filter(|&it| it > span.since),
            objective: objective(question, &span),
            earlier: earlier.transpose()?.map(|(span, ..)| span),
            span,
        })
    }

    /// At an end that `is_open`, the rest of the minute outside the watch is no blindness. Nor is
    /// the future.
    fn span_totals(
        &self,
        minutes: Range<u32>,
        is_open: [bool; 2],
    ) -> Result<(SpanTotals, Added, Vec<Coverage>)> {
        let [since, until] = [minutes.start, minutes.end].map(WallTime::of_minute);
        let (added, known) =
            (self.add_up(minutes, Span::at(since), Only::Plant)?, self.clocks.known);
        let first = if is_open[0] { known.first.clamp(since, until) } else { since };
        let last = if is_open[1] || self.running.is_some() {
            known.last.clamp(first, until)
        } else {
            until
        };
        let blind = self.blind_in(&added, Span::between(first, last))?;
        let totals = SpanTotals {
            since,
            until,
            totals: added.totals(),
            blind_seconds: blind::total(&blind),
        };
        Ok((totals, added, blind))
    }
}

/// Returns how many were cut off.
fn cut<T>(list: &mut Vec<T>, max: usize) -> u64 {
    list.drain(max.min(list.len())..).count() as u64
}

/// A label is the source's. If the source has no such label, its losses go by their host's.
fn rows(added: &Added, by: &str) -> Vec<Row> {
    let mut grouped = BTreeMap::<Option<String>, (Option<String>, Sums)>::new();
    for (source, host, part) in added.parts().filter(|(_, host, _)| by != "host" || host.is_some())
    {
        let host = host.flatten();
        let session = || source?.address.parse::<SourceName>().ok();
        let label = |party: Option<&Party>| party?.names.labels.get(by).cloned();
        let (value, named) = match by {
            "source" => (session().map(|it| it.endpoint.to_string()), source),
            "group" => (session().map(|it| it.group.to_string()), None),
            "host" => (host.map(|it| it.address.clone()), host),
            _ => (label(source).or_else(|| label(host)), None),
        };
        let (name, sum) = grouped.entry(value).or_default();
        *name = name.take().max(named.and_then(|it| it.names.short()));
        sum.add(part);
    }
    let row = |(value, (name, sum)): (_, (_, Sums))| Row { value, name, totals: sum.totals() };
    let mut rows = Vec::from_iter(grouped.into_iter().map(row));
    rows.sort_by_key(|it| Reverse((it.totals.unrecovered, it.totals.lost, it.totals.originals)));
    rows
}

fn objective(question: &Question, SpanTotals { totals, .. }: &SpanTotals) -> Option<Objective> {
    question.max_p99.map(drop).or(question.max_unrecovered.map(drop))?;
    let mut missed = Vec::new();
    let p99 = totals.recovery_seconds.as_ref().and_then(|it| it.p99);
    if let Some((p99, max)) = p99.zip(question.max_p99).filter(|(p99, max)| p99 > max) {
        missed.push(format!("The p99 is {}, which is over {}.", duration(p99), duration(max)));
    }
    let settled = totals.recovered + totals.unrecovered;
    if question.max_p99.is_some() && totals.unrecovered * 100 > settled {
        missed.push(format!(
            "Over 1% of the losses were never recovered: {} of {}.",
            count(totals.unrecovered),
            count(settled)
        ));
    }
    if let Some(max) = question.max_unrecovered.filter(|&max| totals.unrecovered > max) {
        missed.push(format!(
            "Unrecovered: {}, which is over {}.",
            count(totals.unrecovered),
            count(max)
        ));
    }
    // A span that the sensor did not see must not pass for a good one.
    if totals.originals + totals.lost == 0 {
        missed.push("The sensor saw no traffic in that span.".to_owned());
    }
    Some(Objective { met: missed.is_empty(), missed })
}
