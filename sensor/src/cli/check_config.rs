//! `check-config`: would the daemon take this file?

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::daemon::settings::{Origin, Settings};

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

pub fn run(args: Args) -> Result<ExitCode> {
    let origin =
        Origin { file: Some(args.file.clone()), um_config: args.um_config, ..Origin::default() };
    Settings::open(origin.config()?)?;
    // The status says it too.
    let _ = writeln!(std::io::stdout(), "{} is valid", args.file.display());
    Ok(ExitCode::SUCCESS)
}
