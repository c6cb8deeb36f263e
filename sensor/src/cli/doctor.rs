//! `doctor`: is this host fit to run the sensor?

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::run::CaptureMode;
use crate::doctor::{self, Grade};

#[derive(clap::Args)]
pub struct Args {
    /// The interface that is connected to the mirror port. Without this option, only the host is
    /// checked
    #[arg(short, long, value_name = "IFACE")]
    interface: Option<String>,
    /// How the sensor will capture. With af-packet, the checks of XDP are left out
    #[arg(long, value_name = "MODE", value_enum, default_value_t)]
    capture: CaptureMode,
    /// How long to listen to the mirror
    #[arg(long, value_name = "TIME", default_value = "5s", requires = "interface")]
    #[arg(value_parser = humantime::parse_duration)]
    duration: Duration,
}

pub fn run(args: Args) -> Result<()> {
    let mut failures = 0;
    let uses_xdp = !matches!(args.capture, CaptureMode::AfPacket);
    doctor::examine(args.interface.as_deref(), uses_xdp, args.duration, |check| {
        failures += usize::from(check.grade == Grade::Failure);
        // If the pipe is closed the checks go on, so that the exit status is still right.
        let _ = writeln!(io::stdout(), "{check}");
    })?;
    ensure!(failures == 0, "the sensor cannot work like this: mend what is marked FAILURE");
    Ok(())
}
