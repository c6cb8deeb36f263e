//! The report as Prometheus metrics.

mod exposition;
mod inventory_labels;
mod map;
mod sensor;
mod series_limit;
mod service;
mod sums;
#[cfg(test)]
mod tests;
mod traffic;

use std::io::{self, Write};

use exposition::Exposition;
use inventory_labels::InfoSeries;
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::inventory::Inventory;
use sensor_core::report::Report;
use series_limit::SeriesLimit;
pub use service::Service;
use sums::{Sum, Sums};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Takes every figure from the report. Between scrapes it only remembers which series it exports.
pub struct Exporter {
    limit: SeriesLimit,
}

impl Exporter {
    /// `max_series` caps the series that have a `source` label, and the inventory's.
    pub fn new(max_series: usize) -> Self {
        Self { limit: SeriesLimit::new(max_series) }
    }

    /// Writes the metrics that need the report.
    pub fn gather<'out>(
        &mut self,
        out: &'out mut dyn Write,
        report: &Report,
        alerts: &[Alert],
        alerts_omitted: usize,
        inventory: &Inventory,
        service: &Service,
    ) -> Scrape<'out> {
        let (all, mut sources) = (Sum::of_all(report), sums::sources(report));
        let mut info = inventory_labels::look_up(inventory, &sources, &all);
        let series = self.limit.restrict(&mut sources, &mut info);
        let sums = Sums::of(all, report, &sources);
        let mut out = Exposition::new(out);
        sensor::write(&mut out, report, series);
        sensor::write_alerts(&mut out, alerts, alerts_omitted);
        service::write(&mut out, service);
        map::write(&mut out, report);
        Scrape { out, sums, info }
    }
}

/// The slow part of a scrape, which no longer needs the report and so does not keep it in memory.
pub struct Scrape<'out> {
    out: Exposition<'out>,
    sums: Sums,
    info: InfoSeries,
}

impl Scrape<'_> {
    pub fn finish(self) -> io::Result<()> {
        let Scrape { mut out, sums, info } = self;
        traffic::write(&mut out, &sums);
        inventory_labels::write(&mut out, &info);
        out.finish()
    }
}
