//! `analyze`: the report for capture files.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::capture::Sink;
use crate::capture::file::Files;
use crate::config::Config;
use crate::diagnosis::diagnose;
use crate::engine::Engine;
use crate::render::text;
use crate::report::Severity;
use crate::um::stats;

/// Work that is over sooner shows no progress bar.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);
const FRAMES_PER_STEP: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    /// Captures in pcap or pcapng format, merged by time; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Print the whole report as JSON, in place of the summary
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    settings: Settings,

    /// Name the applications and show UM's own counters, from an lbmmon log of the same run
    #[arg(long, value_name = "FILE")]
    um_stats: Option<PathBuf>,

    /// Exit with status 1 if a finding is this severe, or worse
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<Severity>,
}

#[derive(clap::Args)]
pub(super) struct Settings {
    /// Timers, thresholds and limits, in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Take the timers from the applications' UM config, flat or XML
    #[arg(long, value_name = "FILE")]
    um_config: Option<PathBuf>,
}

impl Settings {
    pub fn load(&self) -> Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        if let Some(path) = &self.um_config {
            config.apply_um_config(path)?;
        }
        Ok(config)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config = args.settings.load()?;
    let log = args.um_stats.as_deref().map(stats::Log::open).transpose()?;
    let mut engine = Engine::keeping_ended(&config);
    read_all(&args.files, &mut engine)?;
    engine.finish();
    let mut report = engine.snapshot();
    if let Some(log) = log
        && let Some(warning) = log.attach(&mut report)?
    {
        eprintln!("warning: {warning}");
    }
    diagnose(&mut report, &config);
    print(&report, args.json, |report| {
        text::render(report, &config.alerts) + &stats::render(report)
    })?;
    let worst = report.findings.iter().map(|finding| finding.severity).max();
    let failed = args.fail_on.is_some_and(|least| worst >= Some(least));
    Ok(ExitCode::from(u8::from(failed)))
}

pub(super) fn read_all(paths: &[PathBuf], sink: &mut impl Sink) -> Result<()> {
    let mut files = Files::open(paths)?;
    let bar = progress_bar(files.progress().total)?;
    while files.feed(sink, FRAMES_PER_STEP)? {
        if bar.elapsed() >= PROGRESS_AFTER {
            bar.set_position(files.progress().read);
        }
    }
    Ok(())
}

/// It draws on standard error, and only if that is a terminal.
fn progress_bar(total_bytes: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match total_bytes {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
    };
    Ok(bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}

pub(super) fn print<T: Serialize>(
    result: &T,
    json: bool,
    text: impl Fn(&T) -> String,
) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        if json {
            serde_json::to_writer_pretty(&mut out, result)?;
            writeln!(out)?;
        } else {
            out.write_all(text(result).as_bytes())?;
        }
        out.flush()
    };
    match write() {
        // Whoever closed the pipe has read all they wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}
