//! `run`: the daemon, on an interface or a capture.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::capture::file::Files;
use crate::capture::xdp::Live;
use crate::config::Config;
use crate::daemon::source::{Replay, Source, Speed};
use crate::daemon::{Daemon, logging};

#[derive(clap::Args)]
pub struct Args {
    /// The interface on the mirror port
    #[arg(short, long, value_name = "IFACE", conflicts_with = "read")]
    interface: Option<String>,
    /// How to capture from the interface
    #[arg(long, value_name = "MODE", value_enum, default_value_t, conflicts_with = "read")]
    capture: CaptureMode,
    /// Read a pcap or pcapng file instead (- is standard input), and go on serving at its end
    #[arg(long, value_name = "FILE")]
    read: Option<PathBuf>,
    /// Read the file in real time, not at full speed
    #[arg(long, conflicts_with = "interface")]
    pace: bool,
    #[command(flatten)]
    daemon: DaemonArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum CaptureMode {
    /// Classify in the kernel, and leave every frame to the host
    #[default]
    Xdp,
}

/// What every command that starts the daemon takes.
#[derive(clap::Args)]
pub struct DaemonArgs {
    /// Where to serve metrics and the API [default: 127.0.0.1:19780, or server.listen]
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Option<SocketAddr>,
    /// A TOML file of thresholds and bounds
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl DaemonArgs {
    pub fn bind(&self) -> Result<Daemon> {
        let mut config = Config::load(self.config.as_deref())?;
        config.server.listen = self.listen.unwrap_or(config.server.listen);
        logging::init();
        Daemon::bind(config)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let daemon;
    let source: Box<dyn Source> = match (args.interface, args.read) {
        (Some(interface), _) => {
            daemon = args.daemon.bind()?;
            match args.capture {
                CaptureMode::Xdp => Box::new(Live::open(&interface, daemon.config())?),
            }
        }
        (None, Some(file)) => {
            daemon = args.daemon.bind()?;
            let speed = if args.pace { Speed::RealTime } else { Speed::Full };
            Box::new(Replay::new(Files::open(&[file])?, speed))
        }
        (None, None) => {
            bail!("nothing to watch: give -i IFACE or --read FILE, or try `lbt-sensor demo`")
        }
    };
    daemon.serve(source)?;
    Ok(ExitCode::SUCCESS)
}
