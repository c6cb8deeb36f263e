//! `demo`: the daemon on simulated traffic.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use tracing::info;

use super::run::DaemonArgs;
use crate::daemon::demo;
use crate::daemon::settings::ConfigArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Leave the kernel out, even with the privileges for XDP
    #[arg(long)]
    in_process: bool,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let daemon = args.daemon.prepare(ConfigArgs::default())?;
    let source = match (!args.in_process).then(|| demo::through_xdp(daemon.config())) {
        Some(Ok(source)) => {
            info!("simulated traffic goes through XDP, on a veth pair in a namespace of its own");
            source
        }
        Some(Err(error)) => {
            info!("simulated traffic runs in process, not through XDP: {error:#}");
            demo::in_process()
        }
        None => {
            info!("simulated traffic runs in process");
            demo::in_process()
        }
    };
    // The demo is of use even if nobody reads this.
    let _ = writeln!(std::io::stdout(), "Open {}/ (Ctrl-C stops the demo)", daemon.url());
    daemon.serve(source)?;
    Ok(ExitCode::SUCCESS)
}
