//! `demo`: the daemon on simulated traffic.

use std::io::Write;

use anyhow::Result;
use tracing::info;

use super::run::DaemonArgs;
use crate::daemon::demo;
use crate::daemon::settings::ConfigArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Give the simulated frames straight to the sensor. Do not use live capture, even as root
    #[arg(long)]
    in_process: bool,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub fn run(args: Args) -> Result<()> {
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
    // The demo goes on even if standard output is closed.
    let _ = writeln!(std::io::stdout(), "Open {}/ (Ctrl-C stops the demo)", daemon.url());
    daemon.serve(source)
}
