//! `check-config`: checks a config file as the daemon would, without starting the daemon.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use crate::daemon::settings::{ConfigArgs, DaemonSettings};

#[derive(clap::Args)]
pub struct Args {
    /// The sensor's config. Run this check as the daemon's user, to test that it can read the files
    /// that the config names
    #[arg(value_name = "FILE")]
    file: PathBuf,

    /// Also check this Ultra Messaging config, and that it has the applications that the inventory
    /// names
    #[arg(long, value_name = "FILE")]
    um_config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let config_args = ConfigArgs {
        file: Some(args.file.clone()),
        um_config: args.um_config,
        ..ConfigArgs::default()
    };
    DaemonSettings::open(config_args.config()?)?;
    // A failed write does not matter, because the exit status gives the same answer.
    let _ = writeln!(std::io::stdout(), "{} is valid", args.file.display());
    Ok(())
}
