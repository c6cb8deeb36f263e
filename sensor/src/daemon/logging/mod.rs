//! The daemon's log, on standard error.

mod events;
mod output;

use std::io::IsTerminal;

pub(super) use events::{EventLog, LINES_OVER_RATE};
pub(super) use output::{LINES_BLOCKED, flush, start_thread};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One JSON object on each line
    Json,
}

/// Also logs the records of the `log` crate, which carry the XDP program's diagnostics.
pub fn init(format: Format) {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(|| output::LogWriter)
        .with_target(false)
        // Reporting a failed write to standard error would panic.
        .log_internal_errors(false);
    match format {
        Format::Text => log.with_ansi(std::io::stderr().is_terminal() && !no_colour).init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
}
