//! The daemon. Packet threads run the shards. The sensing thread merges their reports, evaluates
//! the alerts and publishes snapshots. The server, the history, the log and the notifications have
//! their own threads, so none of them can delay it.

mod affinity;
pub mod demo;
mod health;
mod history_writer;
mod http;
pub mod input;
pub mod logging;
mod privileges;
mod published;
mod questions;
mod reload;
mod sensing;
pub mod settings;
mod systemd;
mod tls;
mod token;

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use history_writer::{HistoryWriter, WriterThread};
use input::PacketInput;
use nix::sys::signal::{SigSet, Signal};
use published::Published;
use sensing::SensingThread;
use settings::{ConfigArgs, DaemonSettings};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::config::Config;
use crate::history::RestoredState;
use crate::notify::Notifier;
use crate::recorder::Recorder;

/// At exit, the daemon waits this long for each of these: open requests, an input that may never
/// send its next frame, the notifications and the log.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// At exit, the daemon waits this long for each of these: the packets in the capture's rings, the
/// history's queue, and the saving of the targets' queues. Only a disk that hangs takes so long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);
/// At exit, the daemon waits this long for a recording to be saved, which may be large.
const RECORDING_TIMEOUT: Duration = Duration::from_secs(10);

/// The state that all of the daemon's threads share.
#[derive(Default)]
struct DaemonState {
    published: Published,
    history: Arc<HistoryWriter>,
    notifier: Notifier,
    recorder: Arc<Recorder>,
    counts: DaemonCounters,
    questions: questions::Questions,
}

#[derive(Default)]
struct DaemonCounters {
    reload_failed: AtomicBool,
    restart_needed: AtomicBool,
    refused_connections: AtomicU64,
    refused_tokens: AtomicU64,
    /// The most CPU time that a packet thread has spent between two batches of packets.
    longest_pause_nanos: AtomicU64,
}

/// A daemon that has its settings, its port and its history, and no threads yet.
pub struct Daemon {
    config_args: ConfigArgs,
    settings: Arc<DaemonSettings>,
    shared: Arc<DaemonState>,
    writer: WriterThread,
    restored: RestoredState,
    listener: TcpListener,
    url: String,
}

impl Daemon {
    /// Call this before opening the input. Attaching to an interface can reset the NIC, so every
    /// other reason to fail is checked first.
    pub fn prepare(config_args: ConfigArgs, state_dir: Option<&Path>) -> Result<Daemon> {
        // SIGXFSZ would kill the process at a file size limit. Blocked, it only fails the write.
        SigSet::from(Signal::SIGXFSZ).thread_block()?;
        let published = Published::default();
        published.replace_settings(DaemonSettings::open(config_args.config()?)?);
        let settings = published.settings();
        let threads = settings.config.threads().unwrap_or(1);
        if let Some(first) = settings.config.capture.cpu {
            affinity::check_all(first, threads)?;
        }
        let notifier = Notifier::new(&settings.config)?;

        let address = settings.config.server.listen;
        let listener = TcpListener::bind(address).map_err(|error| cannot_listen(address, error))?;
        listener.set_nonblocking(true)?;
        let scheme = if settings.tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr()?);

        let mut writer = WriterThread::new(state_dir)?;
        let queued = state_dir.map(|folder| notifier.restore(folder)).unwrap_or_default();
        let restored = writer.restore(&queued);
        notifier.update(0, &restored.resolved, &restored.firing);
        let history = writer.handle.clone();
        let recorder = Arc::new(Recorder::open(&settings.config.recorder, state_dir)?);
        let shared =
            Arc::new(DaemonState { published, history, notifier, recorder, ..Default::default() });
        Ok(Daemon { config_args, settings, shared, writer, restored, listener, url })
    }

    pub fn config(&self) -> &Config {
        &self.settings.config
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Drops privileges, starts the threads, and serves until a signal comes or the sensing fails.
    pub fn serve(self, input: Box<dyn PacketInput>) -> Result<()> {
        privileges::drop_all_but(&input.capabilities())?;
        logging::start_thread()?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("http")
            .on_thread_start(affinity::lower_priority)
            .enable_all()
            .build()
            .context("cannot start the HTTP server's threads")?;
        let shared = self.shared.clone();
        let outcome = runtime.block_on(self.supervise(input));
        runtime.shutdown_background();
        shared.history.close(DRAIN_TIMEOUT);
        shared.recorder.flush(RECORDING_TIMEOUT);
        shared.notifier.flush_and_stop(EXIT_TIMEOUT);
        shared.notifier.wait_until_saved(DRAIN_TIMEOUT);
        logging::flush(EXIT_TIMEOUT);
        outcome
    }

    async fn supervise(self, input: Box<dyn PacketInput>) -> Result<()> {
        let Daemon { config_args, settings, shared, writer, restored, listener, url } = self;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::spawn(reload::on_signal(signal(SignalKind::hangup())?, config_args, shared.clone()));

        shared.notifier.start()?;
        writer.start(shared.clone())?;
        let (stop_server, server_stopping) = oneshot::channel();
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let server = http::start(listener, shared.clone(), server_stopping)?;
        info!("listening on {url}");
        if settings.token.is_some()
            && settings.tls.is_none()
            && !settings.config.server.is_loopback()
        {
            warn!("the token crosses the network in the clear; set server.tls_certificate_file");
        }

        let mut sensing = SensingThread::start(input, restored, shared.clone())?;
        systemd::ready("Sensing");
        tokio::spawn(health::watch(shared.clone()));
        tokio::spawn(systemd::ping_watchdog(shared.clone()));
        let outcome = tokio::select! {
            _ = interrupt.recv() => Ok("SIGINT"),
            _ = terminate.recv() => Ok("SIGTERM"),
            error = sensing.failure() => Err(error),
        };
        systemd::stopping();
        if let Ok(signal) = outcome {
            info!("stopping on {signal}");
        }
        drop(stop_server);
        let mut stopped = std::pin::pin!(sensing.stop());
        let (stop, _) =
            tokio::join!(timeout(EXIT_TIMEOUT, &mut stopped), timeout(EXIT_TIMEOUT, server));
        if stop.is_err() && !shared.published.health.is_waiting_for_input() {
            let _ = timeout(DRAIN_TIMEOUT, stopped).await;
        }
        outcome.map(drop)
    }
}

fn cannot_listen(address: SocketAddr, error: std::io::Error) -> anyhow::Error {
    let (cause, remedy) = match error.kind() {
        ErrorKind::AddrInUse => ("the port is in use", "stop what holds it, or choose another"),
        ErrorKind::AddrNotAvailable => ("this host has no such address", "choose another"),
        ErrorKind::PermissionDenied => ("permission denied", "choose a port above 1023"),
        _ => (&*error.to_string(), "choose another address"),
    };
    anyhow!("cannot listen on {address}: {cause}; {remedy} with --listen ADDR:PORT")
}
