//! `run`: the daemon, on an interface or a capture.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::capture::file::Files;
use crate::capture::xdp::Live;
use crate::daemon::input::{PacketInput, Replay, Speed};
use crate::daemon::settings::ConfigArgs;
use crate::daemon::{Daemon, logging};

#[derive(clap::Args)]
pub struct Args {
    /// The interface on the mirror port. Repeat it for a tap that has a port for each direction
    #[arg(short, long = "interface", value_name = "IFACE", conflicts_with = "read")]
    interfaces: Vec<String>,
    /// How to capture from the interface
    #[arg(long, value_name = "MODE", value_enum, default_value_t, conflicts_with = "read")]
    capture: CaptureMode,
    /// Read a pcap or pcapng file instead (- is standard input), and go on serving at its end
    #[arg(long, value_name = "FILE")]
    read: Option<PathBuf>,
    /// Read the file in real time, not at full speed
    #[arg(long, conflicts_with = "interfaces")]
    pace: bool,
    /// Take the timers from this Ultra Messaging config file, flat or XML
    #[arg(long, value_name = "FILE")]
    um_config: Option<PathBuf>,
    /// Push alerts to this Alertmanager. Repeat it for each member of a cluster
    #[arg(long = "alertmanager", value_name = "URL")]
    alertmanagers: Vec<String>,
    /// Post alerts to this webhook, in Alertmanager's format. May be repeated
    #[arg(long = "webhook", value_name = "URL")]
    webhooks: Vec<String>,
    #[command(flatten)]
    daemon: DaemonArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum CaptureMode {
    /// Classify in the kernel, and leave every frame to the host
    #[default]
    Xdp,
    /// Take whole Ultra Messaging frames away from the host, for exact topic counts and the flight recorder
    AfXdp,
}

/// What every command that starts the daemon takes.
#[derive(clap::Args)]
pub struct DaemonArgs {
    /// Where to serve metrics and the API [default: 127.0.0.1:19780, or server.listen]
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Option<SocketAddr>,
    /// A TOML file of thresholds, bounds and targets. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep the history in this folder, where it outlives the process
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    log_format: logging::Format,
}

impl DaemonArgs {
    /// `config_args` has what only some commands take.
    pub fn prepare(self, config_args: ConfigArgs) -> Result<Daemon> {
        logging::init(self.log_format);
        let config_args = ConfigArgs { file: self.config, listen: self.listen, ..config_args };
        Daemon::prepare(config_args, self.state_dir.as_deref())
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.read.is_some() || !args.interfaces.is_empty(),
        "nothing to watch: give -i IFACE or --read FILE, or try `lbt-sensor demo`"
    );
    let daemon = args.daemon.prepare(ConfigArgs {
        um_config: args.um_config,
        alertmanagers: args.alertmanagers,
        webhooks: args.webhooks,
        ..ConfigArgs::default()
    })?;
    let source: Box<dyn PacketInput> = match (args.read, args.capture) {
        (Some(file), _) => {
            let speed = if args.pace { Speed::RealTime } else { Speed::Full };
            Box::new(Replay::new(Files::open(&[file])?.filtered(&daemon.config().capture), speed))
        }
        (None, CaptureMode::Xdp) => Box::new(Live::open(&args.interfaces, daemon.config())?),
        (None, CaptureMode::AfXdp) => {
            Box::new(Live::open_af_xdp(&args.interfaces, daemon.config())?)
        }
    };
    daemon.serve(source)?;
    Ok(ExitCode::SUCCESS)
}
