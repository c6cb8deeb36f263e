//! `analyze`: the report for capture files.

mod exports;
mod part;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use exports::Exports;
use sensor_core::diagnosis::diagnose;
use sensor_core::engine::{Engine, Setup, Shards};
use sensor_core::report::{Report, Severity};

use super::console::print;
use super::output_file::is_stdio;
use super::read_captures::{ConfigFlags, read_in_steps};
use crate::config::Config;
use crate::part::PartFlags;
use crate::render::text;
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

    #[command(flatten)]
    part: PartFlags,

    /// Write that part as pcapng, with what is needed to read it alone. `-` is standard output
    #[arg(long, value_name = "OUT")]
    write: Option<PathBuf>,
}

fn severity() -> impl TypedValueParser<Value = Severity> {
    let named = |name: String| Severity::ALL.into_iter().find(|it| it.name() == name).ok_or(name);
    PossibleValuesParser::new(Severity::ALL.map(Severity::name)).try_map(named)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut config = args.config_args.load()?;
    config.engine.threads = args.threads.unwrap_or(config.engine.threads);
    let log = args.um_stats.as_deref().map(stats::MonitorLog::open).transpose()?;
    let outputs = Vec::from_iter([&args.html, &args.csv, &args.write].into_iter().flatten());
    let to_stdout = outputs.iter().filter(|it| is_stdio(it)).count();
    ensure!(
        to_stdout + usize::from(args.json) <= 1,
        "only one of --json, --html, --csv and --write can go to standard output"
    );
    ensure!(
        std::collections::BTreeSet::from_iter(&outputs).len() == outputs.len(),
        "give --html, --csv and --write different names"
    );

    let mut setup = Setup::for_files(&config.core());
    let mut exports = Exports::create(&args, &config, &mut setup)?;
    let mut report = match config.engine.threads().unwrap_or_else(shards::default_count) {
        count if !args.part.is_empty() || args.write.is_some() => {
            let engine =
                part::read(ShardThreads::engine(&setup, count)?, &args, &config, &mut exports)?;
            finish(engine, &mut exports)?
        }
        1 => read(Engine::with_one_shard(&setup), &args.files, &config, &mut exports)?,
        count => read(ShardThreads::engine(&setup, count)?, &args.files, &config, &mut exports)?,
    };
    if let Some(log) = log
        && let Some(warning) = log.attach(&mut report)?
    {
        eprintln!("warning: {warning}");
    }
    diagnose(&mut report, &config.core());
    exports.finish(&report, &config, &args.files)?;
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
    finish(engine, exports)
}

fn finish<S: Shards>(mut engine: Engine<S>, exports: &mut Exports<'_>) -> Result<Report> {
    engine.finish();
    exports.drain(&mut engine.plant)?;
    let report = engine.snapshot();
    // The process will soon exit. Freeing each session would add about a tenth to the run time.
    std::mem::forget(engine);
    Ok(report)
}
