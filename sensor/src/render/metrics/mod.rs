//! The report as Prometheus metrics.

mod admission;
mod exposition;
mod families;
mod health;
mod info;
mod service;
mod sums;
#[cfg(test)]
mod tests;

use admission::Admission;
use exposition::Exposition;
use info::Info;
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::inventory::Inventory;
use sensor_core::report::Report;
pub use service::Service;
use sums::Sums;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Takes every figure from the report. Between scrapes it only remembers which series it exports.
pub struct Exporter {
    admission: Admission,
}

impl Exporter {
    /// `most_series` caps the series that have a `source` label, and the inventory's.
    pub fn new(most_series: usize) -> Self {
        Self { admission: Admission::new(most_series) }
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
        let mut info = info::look_up(inventory, &sums);
        let series = self.admission.restrict(&mut sums.sources, &mut info);
        let mut out = Exposition::with_room_for(series.exported);
        health::write(&mut out, report, series);
        health::write_alerts(&mut out, alerts, alerts_omitted);
        service::write(&mut out, service);
        families::write_groups(&mut out, report);
        Scrape { out, sums, info }
    }
}

/// The slow part of a scrape, which no longer needs the report and so does not keep it in memory.
pub struct Scrape {
    out: Exposition,
    sums: Sums,
    info: Info,
}

impl Scrape {
    pub fn render(self) -> Vec<u8> {
        let Scrape { mut out, sums, info } = self;
        families::write(&mut out, &sums);
        info::write(&mut out, &info);
        out.into_bytes()
    }
}
