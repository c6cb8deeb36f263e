//! `analyze`: the report for capture files.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::capture::Sink;
use crate::capture::file::Files;
use crate::config::Config;
use crate::engine::Engine;
use crate::render::text;
use crate::report::{Report, Severity};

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

    /// Timers, thresholds and limits, in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Take the timers from the applications' UM config, flat or XML
    #[arg(long, value_name = "FILE")]
    um_config: Option<PathBuf>,

    /// Exit with status 1 if a finding is this severe, or worse
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<Severity>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut config = Config::load(args.config.as_deref())?;
    if let Some(path) = &args.um_config {
        config.apply_um_config(path)?;
    }
    let mut engine = Engine::keeping_ended(&config);
    read_all(Files::open(&args.files)?, &mut engine)?;
    engine.finish();
    let report = engine.snapshot();
    match print(&report, &config, args.json) {
        // Whoever closed the pipe has read all they wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        printed => printed.context("cannot write the report")?,
    }
    let worst = report.findings.iter().map(|finding| finding.severity).max();
    let failed = args.fail_on.is_some_and(|least| worst >= Some(least));
    Ok(ExitCode::from(u8::from(failed)))
}

fn read_all(mut files: Files, sink: &mut impl Sink) -> Result<()> {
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

fn print(report: &Report, config: &Config, json: bool) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        serde_json::to_writer_pretty(&mut out, report)?;
        writeln!(out)?;
    } else {
        out.write_all(text::render(report, &config.alerts).as_bytes())?;
    }
    out.flush()
}
