//! Loading the config and reading captures, as `analyze` and `trace` both do.

use std::path::PathBuf;

use anyhow::Result;
use sensor_core::observation::Sink;

use super::console::ProgressLine;
use super::timestamps::TimestampsFlag;
use crate::capture::file::Files;
use crate::config::Config;

const FRAMES_PER_STEP: usize = 1 << 13;

#[derive(clap::Args)]
pub struct ConfigFlags {
    /// The sensor's config: a TOML file of timers, thresholds and limits
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Read the timers from your applications' Ultra Messaging config, flat or XML
    #[arg(long, value_name = "FILE")]
    um_config: Option<PathBuf>,

    #[command(flatten)]
    timestamps: TimestampsFlag,
}

impl ConfigFlags {
    pub fn load(&self) -> Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        config.capture.timestamps = self.timestamps.kind.or(config.capture.timestamps);
        if let Some(path) = &self.um_config {
            config.apply_um_config(path)?;
        }
        config.apply_inventory_file();
        Ok(config)
    }
}

pub fn read_in_steps<S: Sink>(
    paths: &[PathBuf],
    config: &Config,
    sink: &mut S,
    mut after_step: impl FnMut(&mut S) -> Result<()>,
) -> Result<()> {
    let mut files = Files::open(paths)?.filtered(&config.capture);
    let progress = ProgressLine::new(match files.progress().total {
        Some(_) => "{wide_bar} {bytes} of {total_bytes}, {eta} left",
        None => "{spinner} {bytes} read",
    })?;
    while files.feed(sink, FRAMES_PER_STEP)? {
        after_step(sink)?;
        progress.show(files.progress().read, files.progress().total);
    }
    Ok(())
}
