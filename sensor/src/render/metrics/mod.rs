//! The report as Prometheus metrics.

mod admission;
mod exposition;
mod families;
mod health;
mod sums;

use anyhow::Result;

use crate::diagnosis::alerts::Alert;
use crate::report::Report;
use admission::Admission;
use exposition::Exposition;
use sums::Sums;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Every value comes from the report. All that is kept between scrapes is which series have a
/// place under the cap.
pub struct Exporter {
    admission: Admission,
}

impl Exporter {
    /// `most_series` caps the series that have a `source` label.
    pub fn new(most_series: usize) -> Self {
        Self { admission: Admission::new(most_series) }
    }

    pub fn render(
        &mut self,
        report: &Report,
        alerts: &[Alert],
        alerts_omitted: usize,
    ) -> Result<Vec<u8>> {
        let mut sums = Sums::of(report);
        let series = self.admission.restrict(&mut sums.sources);
        let mut out = Exposition::default();
        health::write(&mut out, report, series)?;
        health::write_alerts(&mut out, alerts, alerts_omitted)?;
        families::write(&mut out, &sums)?;
        Ok(out.into_bytes())
    }
}
