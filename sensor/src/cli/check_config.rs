//! `check-config`: checks a config file as the daemon would, without starting the daemon.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use crate::daemon::settings::{Origin, Settings};

#[derive(clap::Args)]
pub struct Args {
    /// The TOML file. Run this as the daemon's user, who must be able to read the files it names
    #[arg(value_name = "FILE")]
    file: PathBuf,

    /// Also check this UM config, and the inventory's application names against it
    #[arg(long, value_name = "FILE")]
    um_config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let origin =
        Origin { file: Some(args.file.clone()), um_config: args.um_config, ..Origin::default() };
    Settings::open(origin.config()?)?;
    // A failed write does not matter, because the exit status gives the same answer.
    let _ = writeln!(std::io::stdout(), "{} is valid", args.file.display());
    Ok(())
}
