//! What `--html` and `--csv` write.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sensor_core::engine::{Plant, Setup};
use sensor_core::report::Report;

use super::Args;
use crate::cli::output_file::{OutputFile, cannot_write, is_stdio};
use crate::config::Config;
use crate::past::FileHistory;
use crate::render::csv;
use crate::render::pages::report_file::{self, LatestEvents};

pub struct Exports<'a> {
    html: Option<(&'a Path, OutputFile, FileHistory)>,
    csv: Option<(&'a Path, csv::LossWriter<OutputFile>)>,
    events: LatestEvents,
}

impl<'a> Exports<'a> {
    /// Call this before reading the captures, so that a bad file name fails at once. It changes
    /// `setup`, so that the engine gives what the files need.
    pub fn create(args: &'a Args, config: &Config, setup: &mut Setup) -> Result<Self> {
        setup.keeps_loss_records = args.csv.is_some();
        let html =
            |path| anyhow::Ok((path, OutputFile::create(path)?, FileHistory::new(config, setup)?));
        let rows = |out| csv::LossWriter::new(out, config.core().inventory);
        let csv = |path| anyhow::Ok((path, rows(OutputFile::create(path)?)?));
        Ok(Exports {
            html: args.html.as_deref().map(html).transpose()?,
            csv: args.csv.as_deref().map(csv).transpose()?,
            events: LatestEvents::new(config.limits.sessions),
        })
    }

    pub fn drain(&mut self, plant: &mut Plant) -> Result<()> {
        if let Some((_, _, history)) = &self.html {
            let events = plant.take_events();
            history.add(&events, &plant.take_past())?;
            events.into_iter().for_each(|event| self.events.add(event));
        }
        let Some((path, rows)) = &mut self.csv else { return Ok(()) };
        let losses = plant.take_loss_records();
        losses.iter().try_for_each(|loss| rows.add(loss)).with_context(|| cannot_write(path))
    }

    pub fn finish(self, report: &Report, config: &Config, captures: &[PathBuf]) -> Result<()> {
        if let Some((path, rows)) = self.csv {
            rows.finish().and_then(OutputFile::finish).with_context(|| cannot_write(path))?;
        }
        let Some((path, mut out, history)) = self.html else { return Ok(()) };
        // The HTML file may be sent to other people, so it shows file names without their folders.
        let names = captures.iter().map(|path| match is_stdio(path) {
            true => "standard input".into(),
            false => path.file_name().unwrap_or_default().to_string_lossy(),
        });
        let subject = sensor_core::words::list(names, captures.len(), 2);
        let past = history.past(report, &config.core())?;
        let html = report_file::render(report, &past, &self.events, subject)?;
        out.write_all(html.as_bytes())
            .and_then(|()| out.finish())
            .with_context(|| cannot_write(path))
    }
}
