//! `check-config`: would the daemon take this file?

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::daemon::settings::{ConfigArgs, DaemonSettings};

#[derive(clap::Args)]
pub struct Args {
    /// The TOML file. Run this as the daemon's user, who must be able to read the files it names
    #[arg(value_name = "FILE")]
    file: PathBuf,

    /// Also check this UM config, and the inventory's application names against it
    #[arg(long, value_name = "FILE")]
    um_config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config_args = ConfigArgs {
        file: Some(args.file.clone()),
        um_config: args.um_config,
        ..ConfigArgs::default()
    };
    DaemonSettings::open(config_args.config()?)?;
    // The status says it too.
    let _ = writeln!(std::io::stdout(), "{} is valid", args.file.display());
    Ok(ExitCode::SUCCESS)
}
