//! `analyze`: the report for capture files.

mod output;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use output::{Output, cannot_write, is_standard};
use sensor_core::diagnosis::diagnose;
use sensor_core::engine::Engine;
use sensor_core::report::{Report, Severity};

use super::console::print;
use super::reading::{Settings, read_in_steps};
use crate::config::Config;
use crate::render::{csv, pages, text};
use crate::um::stats;

#[derive(clap::Args)]
pub struct Args {
    /// Captures in pcap or pcapng format, merged by time; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Print the whole report as JSON, in place of the summary
    #[arg(long)]
    json: bool,

    /// Write the report's pages as one self-contained file; `-` is standard output
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,

    /// Write one row for each loss; `-` is standard output
    #[arg(long, value_name = "OUT")]
    csv: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,

    /// Name the applications and show UM's own counters, from an lbmmon log of the same run
    #[arg(long, value_name = "FILE")]
    um_stats: Option<PathBuf>,

    /// Exit with status 1 if a finding is this severe, or worse
    #[arg(long, value_name = "SEVERITY", value_parser = severity())]
    fail_on: Option<Severity>,
}

fn severity() -> impl TypedValueParser<Value = Severity> {
    let named = |name: String| Severity::ALL.into_iter().find(|it| it.name() == name).ok_or(name);
    PossibleValuesParser::new(Severity::ALL.map(Severity::name)).try_map(named)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config = args.settings.load()?;
    let log = args.um_stats.as_deref().map(stats::Log::open).transpose()?;
    let to_standard =
        [&args.html, &args.csv].into_iter().flatten().filter(|it| is_standard(it)).count();
    ensure!(
        to_standard + usize::from(args.json) <= 1,
        "only one of --json, --html and --csv can go to standard output"
    );
    ensure!(args.html.is_none() || args.html != args.csv, "give --html and --csv different names");

    let mut exports = Exports::create(&args, &config)?;
    let mut engine = exports.equip(Engine::keeping_ended(&config.core()));
    read_in_steps(&args.files, &config, &mut engine, |engine| exports.drain(engine))?;
    engine.finish();
    exports.drain(&mut engine)?;
    let mut report = engine.snapshot();
    if let Some(log) = log
        && let Some(warning) = log.attach(&mut report)?
    {
        eprintln!("warning: {warning}");
    }
    diagnose(&mut report, &config.core());
    exports.finish(&report, &args.files)?;
    if to_standard == 0 {
        print(&report, args.json, |report| text::render(report) + &stats::render(report))?;
    }
    let worst = report.findings.iter().map(|finding| finding.severity).max();
    let failed = args.fail_on.is_some_and(|least| worst >= Some(least));
    // The process ends here, and freeing each loss one by one would take a tenth of its time.
    std::mem::forget((engine, report));
    Ok(ExitCode::from(u8::from(failed)))
}

/// What `--html` and `--csv` write.
struct Exports<'a> {
    html: Option<(&'a Path, Output)>,
    csv: Option<(&'a Path, csv::Losses<Output>)>,
    events: pages::file::Events,
}

impl<'a> Exports<'a> {
    /// Comes first, so that a bad name does not cost the reading of a long capture.
    fn create(args: &'a Args, config: &Config) -> Result<Self> {
        let html = |path| anyhow::Ok((path, Output::create(path)?));
        let csv = |path| anyhow::Ok((path, csv::Losses::new(Output::create(path)?)?));
        Ok(Exports {
            html: args.html.as_deref().map(html).transpose()?,
            csv: args.csv.as_deref().map(csv).transpose()?,
            events: pages::file::Events::new(config.limits.sessions),
        })
    }

    fn equip(&self, engine: Engine) -> Engine {
        let engine = if self.html.is_some() { engine.with_events() } else { engine };
        if self.csv.is_some() { engine.with_loss_records() } else { engine }
    }

    fn drain(&mut self, engine: &mut Engine) -> Result<()> {
        engine.take_events().into_iter().for_each(|event| self.events.add(event));
        let Some((path, rows)) = &mut self.csv else { return Ok(()) };
        let losses = engine.take_loss_records();
        losses.iter().try_for_each(|loss| rows.add(loss)).with_context(|| cannot_write(path))
    }

    fn finish(self, report: &Report, captures: &[PathBuf]) -> Result<()> {
        if let Some((path, rows)) = self.csv {
            rows.finish().and_then(Output::finish).with_context(|| cannot_write(path))?;
        }
        let Some((path, mut out)) = self.html else { return Ok(()) };
        // The file is to be sent on, so it does not tell the folders.
        let names = captures.iter().map(|path| match is_standard(path) {
            true => "standard input".into(),
            false => path.file_name().unwrap_or_default().to_string_lossy(),
        });
        let subject = sensor_core::words::list(names, captures.len(), 2);
        let html = pages::file::render(report, &self.events, subject);
        out.write_all(html.as_bytes())
            .and_then(|()| out.finish())
            .with_context(|| cannot_write(path))
    }
}
