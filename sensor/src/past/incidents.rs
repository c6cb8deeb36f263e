//! The incidents of a span of time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Finding, Severity};
use sensor_core::time::{Span, WallTime};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Past;
use crate::history::{RecordFilter, Table};

const MAX_ALERTS: usize = 10_000;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Incident {
    pub severity: Severity,
    pub start: WallTime,
    /// Null while it lasts.
    pub end: Option<WallTime>,
    pub summary: String,
    /// The path of its gravest alert's page. Null for files.
    pub page: Option<String>,
}

impl Past<'_> {
    /// Those above `info`, the gravest first.
    pub(super) fn incidents(&self, span: Span<WallTime>, has_loss: bool) -> Result<Vec<Incident>> {
        let mut incidents = match self.findings {
            Some(findings) => {
                findings.iter().filter_map(|it| of_finding(it, span, has_loss)).collect()
            }
            None => self.of_alerts(span)?,
        };
        incidents.retain(|it| it.severity > Severity::Info);
        incidents.sort_by_key(|it| (Reverse(it.severity), it.start));
        Ok(incidents)
    }

    /// The alerts of one incident count once, with the words of the gravest.
    fn of_alerts(&self, span: Span<WallTime>) -> Result<Vec<Incident>> {
        let mut filter = RecordFilter {
            limit: MAX_ALERTS,
            ..RecordFilter::during([span.first, span.last].map(Some))
        };
        let mut incidents = BTreeMap::<_, Incident>::new();
        while filter.limit > 0 {
            let page = self.history.page(Table::Alerts, &filter)?;
            filter.cursor = page.next_cursor;
            filter.limit = page.next_cursor.map_or(0, |_| filter.limit - page.records.len());
            for (id, alert) in page.decoded::<Alert>() {
                let (severity, start, end) =
                    (alert.labels.severity, alert.starts_at, alert.ends_at);
                let (summary, page) = (alert.summary().to_owned(), Some(alert.page_path()));
                let new = Incident { severity, start, end, summary, page };
                let key = alert.incident().map(str::to_owned).ok_or(id);
                let known = incidents.entry(key).or_insert_with(|| new.clone());
                let (start, end) =
                    (known.start.min(start), known.end.zip(end).map(|(a, b)| a.max(b)));
                let gravest = if severity >= known.severity { new } else { known.clone() };
                *known = Incident { start, end, ..gravest };
            }
        }
        Ok(incidents.into_values().collect())
    }
}

fn of_finding(finding: &Finding, span: Span<WallTime>, has_loss: bool) -> Option<Incident> {
    let seen = finding.seen().filter(|it| it.first < span.last && it.last >= span.first)?;
    // A finding has only its first and last time, so a span between them may have been calm.
    (has_loss || seen.first >= span.first || seen.last < span.last).then_some(())?;
    let (severity, summary) = (finding.severity, finding.summary.clone());
    Some(Incident { severity, start: seen.first, end: Some(seen.last), summary, page: None })
}
