//! `run`: the daemon, on an interface or a capture.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::timestamps::TimestampsFlag;
use crate::capture::file::Files;
use crate::capture::xdp::LiveCapture;
use crate::daemon::input::{PacketInput, Replay, Speed};
use crate::daemon::settings::ConfigArgs;
use crate::daemon::{Daemon, logging};

#[derive(clap::Args)]
pub struct Args {
    /// The interface that is connected to the mirror port. For a tap with two outputs, give this
    /// option twice
    #[arg(short, long = "interface", value_name = "IFACE", conflicts_with = "read")]
    interfaces: Vec<String>,
    /// How to capture from the interface
    #[arg(long, value_name = "MODE", value_enum, default_value_t, conflicts_with = "read")]
    capture: CaptureMode,
    /// Read a pcap, pcapng or ERF file instead of an interface, and keep serving after its end. `-`
    /// is standard input
    #[arg(long, value_name = "FILE")]
    read: Option<PathBuf>,
    /// Read the file at the speed at which it was captured
    #[arg(long, conflicts_with = "interfaces")]
    pace: bool,
    /// Read the timers from your applications' Ultra Messaging config, flat or XML
    #[arg(long, value_name = "FILE")]
    um_config: Option<PathBuf>,
    /// Send alerts to this Alertmanager. For a cluster, give this option once for each member
    #[arg(long = "alertmanager", value_name = "URL")]
    alertmanagers: Vec<String>,
    /// Send alerts to this webhook, in Alertmanager's format. You can repeat this option
    #[arg(long = "webhook", value_name = "URL")]
    webhooks: Vec<String>,
    /// How many threads share the sessions. With 0, that follows the CPUs and the card's receive
    /// queues [default: engine.threads, or 0]
    #[arg(long, value_name = "N", value_parser = crate::shards::parser())]
    threads: Option<usize>,
    #[command(flatten)]
    timestamps: TimestampsFlag,
    #[command(flatten)]
    daemon: DaemonArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum CaptureMode {
    /// Read packet headers in the kernel. The host still gets every frame
    #[default]
    Xdp,
    /// Read whole Ultra Messaging frames, for exact topic counts and the flight recorder. The host
    /// does not get those frames
    AfXdp,
    /// Read a copy of every frame, as tcpdump does. For a host that forbids BPF, or whose XDP hook
    /// is taken
    AfPacket,
}

/// What every command that starts the daemon takes.
#[derive(clap::Args)]
pub struct DaemonArgs {
    /// The address and port for the web pages, metrics and API [default: 127.0.0.1:19780, or
    /// server.listen]
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Option<SocketAddr>,
    /// The sensor's config: a TOML file of thresholds, limits and alert targets. SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Store the history and the unsent alerts in this folder, so that they are kept after a restart
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The format of the log on standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    log_format: logging::Format,
}

impl DaemonArgs {
    /// `config_args` holds the flags that only `run` has, such as `--webhook`.
    pub fn prepare(self, config_args: ConfigArgs) -> Result<Daemon> {
        logging::init(self.log_format);
        let config_args = ConfigArgs { file: self.config, listen: self.listen, ..config_args };
        Daemon::prepare(config_args, self.state_dir.as_deref())
    }
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        args.read.is_some() || !args.interfaces.is_empty(),
        "nothing to watch: give -i IFACE or --read FILE, or try `lbt-sensor demo`"
    );
    let daemon = args.daemon.prepare(ConfigArgs {
        um_config: args.um_config,
        threads: args.threads,
        timestamps: args.timestamps.kind,
        alertmanagers: args.alertmanagers,
        webhooks: args.webhooks,
        ..ConfigArgs::default()
    })?;
    let (config, shards) = (daemon.config(), daemon.config().threads());
    let source: Box<dyn PacketInput> = match (args.read, args.capture) {
        (Some(file), _) => {
            let speed = if args.pace { Speed::RealTime } else { Speed::Full };
            Box::new(Replay::new(Files::open(&[file])?.filtered(&config.capture), speed))
        }
        (None, CaptureMode::Xdp) => Box::new(LiveCapture::open(&args.interfaces, config, shards)?),
        (None, CaptureMode::AfXdp) => {
            Box::new(LiveCapture::open_af_xdp(&args.interfaces, config, shards)?)
        }
        (None, CaptureMode::AfPacket) => {
            Box::new(LiveCapture::open_af_packet(&args.interfaces, config, shards)?)
        }
    };
    daemon.serve(source)
}
