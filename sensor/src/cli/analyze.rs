//! `analyze`: the report for capture files.

mod output;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use output::{OutputFile, cannot_write, is_stdio};
use sensor_core::diagnosis::diagnose;
use sensor_core::engine::{Engine, Plant, Setup, Shards};
use sensor_core::report::{Report, Severity};

use super::console::print;
use super::read_captures::{ConfigFlags, read_in_steps};
use crate::config::Config;
use crate::render::{csv, pages, text};
use crate::shards::{self, ShardThreads};
use crate::um::stats;

#[derive(clap::Args)]
pub struct Args {
    /// Capture files: pcap, pcapng or ERF. Several are merged by time. `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Print the whole report as JSON instead of the summary
    #[arg(long)]
    json: bool,

    /// Write the report as one HTML file that needs no network. `-` is standard output
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,

    /// Write a CSV file with one row for each loss. `-` is standard output
    #[arg(long, value_name = "OUT")]
    csv: Option<PathBuf>,

    #[command(flatten)]
    config_args: ConfigFlags,

    /// Read an lbmmon log of the same run, to add application names and Ultra Messaging's own
    /// counters
    #[arg(long, value_name = "FILE")]
    um_stats: Option<PathBuf>,

    /// Exit with status 1 if any finding has this severity or a higher one
    #[arg(long, value_name = "SEVERITY", value_parser = severity())]
    fail_on: Option<Severity>,

    /// How many threads share the sessions. The report is the same with any number, unless a table
    /// is full. 0 means one for each CPU, and at most 8 [default: engine.threads, or 0]
    #[arg(long, value_name = "N", value_parser = shards::parser())]
    threads: Option<usize>,
}

fn severity() -> impl TypedValueParser<Value = Severity> {
    let named = |name: String| Severity::ALL.into_iter().find(|it| it.name() == name).ok_or(name);
    PossibleValuesParser::new(Severity::ALL.map(Severity::name)).try_map(named)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut config = args.config_args.load()?;
    config.engine.threads = args.threads.unwrap_or(config.engine.threads);
    let log = args.um_stats.as_deref().map(stats::MonitorLog::open).transpose()?;
    let to_stdout = [&args.html, &args.csv].into_iter().flatten().filter(|it| is_stdio(it)).count();
    ensure!(
        to_stdout + usize::from(args.json) <= 1,
        "only one of --json, --html and --csv can go to standard output"
    );
    ensure!(args.html.is_none() || args.html != args.csv, "give --html and --csv different names");

    let mut exports = Exports::create(&args, &config)?;
    let setup = exports.configure(Setup::for_files(&config.core()));
    let mut report = match config.engine.threads().unwrap_or_else(shards::default_count) {
        1 => read(Engine::with_one_shard(&setup), &args.files, &config, &mut exports)?,
        count => read(ShardThreads::engine(&setup, count)?, &args.files, &config, &mut exports)?,
    };
    if let Some(log) = log
        && let Some(warning) = log.attach(&mut report)?
    {
        eprintln!("warning: {warning}");
    }
    diagnose(&mut report, &config.core());
    exports.finish(&report, &args.files)?;
    if to_stdout == 0 {
        print(&report, args.json, |report| text::render(report) + &stats::render(report))?;
    }
    let worst = report.findings.iter().map(|finding| finding.severity).max();
    let failed = args.fail_on.is_some_and(|threshold| worst >= Some(threshold));
    std::mem::forget(report);
    Ok(ExitCode::from(u8::from(failed)))
}

fn read<S: Shards>(
    mut engine: Engine<S>,
    files: &[PathBuf],
    config: &Config,
    exports: &mut Exports<'_>,
) -> Result<Report> {
    read_in_steps(files, config, &mut engine, |engine| exports.drain(&mut engine.plant))?;
    engine.finish();
    exports.drain(&mut engine.plant)?;
    let report = engine.snapshot();
    // The process will soon exit. Freeing each session would add about a tenth to the run time.
    std::mem::forget(engine);
    Ok(report)
}

/// What `--html` and `--csv` write.
struct Exports<'a> {
    html: Option<(&'a Path, OutputFile)>,
    csv: Option<(&'a Path, csv::LossWriter<OutputFile>)>,
    events: pages::report_file::LatestEvents,
}

impl<'a> Exports<'a> {
    /// Call this before reading the captures, so that a bad file name fails at once.
    fn create(args: &'a Args, config: &Config) -> Result<Self> {
        let html = |path| anyhow::Ok((path, OutputFile::create(path)?));
        let rows = |out| csv::LossWriter::new(out, config.core().inventory);
        let csv = |path| anyhow::Ok((path, rows(OutputFile::create(path)?)?));
        Ok(Exports {
            html: args.html.as_deref().map(html).transpose()?,
            csv: args.csv.as_deref().map(csv).transpose()?,
            events: pages::report_file::LatestEvents::new(config.limits.sessions),
        })
    }

    fn configure(&self, mut setup: Setup) -> Setup {
        (setup.keeps_events, setup.keeps_loss_records) = (self.html.is_some(), self.csv.is_some());
        setup
    }

    fn drain(&mut self, plant: &mut Plant) -> Result<()> {
        plant.take_events().into_iter().for_each(|event| self.events.add(event));
        let Some((path, rows)) = &mut self.csv else { return Ok(()) };
        let losses = plant.take_loss_records();
        losses.iter().try_for_each(|loss| rows.add(loss)).with_context(|| cannot_write(path))
    }

    fn finish(self, report: &Report, captures: &[PathBuf]) -> Result<()> {
        if let Some((path, rows)) = self.csv {
            rows.finish().and_then(OutputFile::finish).with_context(|| cannot_write(path))?;
        }
        let Some((path, mut out)) = self.html else { return Ok(()) };
        // The HTML file may be sent to other people, so it shows file names without their folders.
        let names = captures.iter().map(|path| match is_stdio(path) {
            true => "standard input".into(),
            false => path.file_name().unwrap_or_default().to_string_lossy(),
        });
        let subject = sensor_core::words::list(names, captures.len(), 2);
        let html = pages::report_file::render(report, &self.events, subject);
        out.write_all(html.as_bytes())
            .and_then(|()| out.finish())
            .with_context(|| cannot_write(path))
    }
}
