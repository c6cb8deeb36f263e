//! `diff`: compare two capture points.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::analyze::print;
use crate::config::Config;
use crate::diff::{self, Filter, Job};

/// Work that is over sooner shows no progress bar.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The side nearer the source: a capture file (`-` is standard input), or a sensor's URL
    a: PathBuf,

    /// The side nearer the receiver, likewise
    b: PathBuf,

    /// Print JSON in place of text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    filter: Filter,

    /// The limits for reading files, in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config = Config::load(args.config.as_deref())?;
    // It draws on standard error, and only if that is a terminal.
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{spinner} {wide_bar} {percent}%, {eta} left")?)
        .with_finish(ProgressFinish::AndClear);
    let progress = |done, total: Option<u64>| {
        if bar.elapsed() >= PROGRESS_AFTER {
            bar.update(|state| {
                total.into_iter().for_each(|total| state.set_len(total));
                state.set_pos(done);
            });
        }
    };
    let job = Job { config: &config, filter: &args.filter, progress: &progress };
    let diff = diff::compare_files([&args.a, &args.b], &job)?;
    bar.finish_and_clear();
    print(&diff, args.json, diff::render)?;
    Ok(ExitCode::from(u8::from(diff.differ)))
}
