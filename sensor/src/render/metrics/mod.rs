//! The report as Prometheus metrics.

mod exposition;
mod inventory_labels;
mod sensor;
mod series_limit;
mod service;
mod sums;
#[cfg(test)]
mod tests;
mod traffic;

use exposition::Exposition;
use inventory_labels::InfoSeries;
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::inventory::Inventory;
use sensor_core::report::Report;
use series_limit::SeriesLimit;
pub use service::Service;
use sums::Sums;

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

    pub fn gather(
        &mut self,
        report: &Report,
        alerts: &[Alert],
        alerts_omitted: usize,
        inventory: &Inventory,
        service: &Service,
    ) -> Scrape {
        let mut sums = Sums::of(report);
        let mut info = inventory_labels::look_up(inventory, &sums);
        let series = self.limit.restrict(&mut sums.sources, &mut info);
        let mut out = Exposition::with_room_for(series.exported);
        sensor::write(&mut out, report, series);
        sensor::write_alerts(&mut out, alerts, alerts_omitted);
        service::write(&mut out, service);
        traffic::write_groups(&mut out, report);
        Scrape { out, sums, info }
    }
}

/// The slow part of a scrape, which no longer needs the report and so does not keep it in memory.
pub struct Scrape {
    out: Exposition,
    sums: Sums,
    info: InfoSeries,
}

impl Scrape {
    pub fn render(self) -> Vec<u8> {
        let Scrape { mut out, sums, info } = self;
        traffic::write(&mut out, &sums);
        inventory_labels::write(&mut out, &info);
        out.into_bytes()
    }
}
