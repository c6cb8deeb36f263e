//! The daemon. One thread senses and posts snapshots on a board. The server, the history, the log
//! and the notifications have threads of their own, so none of them can hold up the sensing.

mod affinity;
mod archive;
mod board;
pub mod demo;
mod errands;
mod http;
pub mod logging;
mod privileges;
mod reload;
mod sensing;
pub mod settings;
pub mod source;
mod systemd;

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use archive::{Archive, Writer};
use board::Board;
use nix::sys::signal::{SigSet, Signal};
use sensing::Sensing;
use settings::{Origin, Settings};
use source::Source;
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::config::Config;
use crate::history::Remembered;
use crate::notify::Notifier;
use crate::recorder::Recorder;

/// How long each of open requests, the history, the notifications and the log may delay the exit.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// The same for a recording that is under way, which may be large.
const RECORDING_GRACE: Duration = Duration::from_secs(10);

/// What the daemon's threads have in common.
struct Shared {
    board: Board,
    archive: Archive,
    notifier: Notifier,
    recorder: Arc<Recorder>,
    counts: Counts,
    errands: Arc<errands::Errands>,
}

#[derive(Default)]
struct Counts {
    reload_failed: AtomicBool,
    restart_needed: AtomicBool,
    refused_connections: AtomicU64,
    refused_tokens: AtomicU64,
}

/// A daemon that has its settings, its port and its history, and no threads yet.
pub struct Daemon {
    origin: Origin,
    settings: Arc<Settings>,
    shared: Arc<Shared>,
    writer: Writer,
    remembered: Remembered,
    listener: TcpListener,
    url: String,
}

impl Daemon {
    /// Comes before opening the source: attaching can reset a NIC, so a start that is bound to
    /// fail must fail first.
    pub fn prepare(origin: Origin, state_dir: Option<&Path>) -> Result<Daemon> {
        // A limit on file size then fails the write, as a full disk does, and kills nobody.
        SigSet::from(Signal::SIGXFSZ).thread_block()?;
        let board = Board::default();
        board.replace_settings(Settings::open(origin.config()?)?);
        let settings = board.settings();
        settings.config.capture.cpu.map_or(Ok(()), affinity::check)?;
        let notifier = Notifier::new(&settings.config)?;

        let address = settings.config.server.listen;
        let listener = TcpListener::bind(address).map_err(|error| cannot_listen(address, error))?;
        listener.set_nonblocking(true)?;
        let scheme = if settings.tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr()?);

        let archive = Archive::new(state_dir.is_some());
        let (writer, remembered) = Writer::open(state_dir, &archive)?;
        let recorder = Arc::new(Recorder::open(&settings.config.recorder, state_dir)?);
        let shared = Arc::new(Shared {
            board,
            archive,
            notifier,
            recorder,
            counts: Counts::default(),
            errands: Default::default(),
        });
        Ok(Daemon { origin, settings, shared, writer, remembered, listener, url })
    }

    pub fn config(&self) -> &Config {
        &self.settings.config
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Drops privileges, starts the threads, and serves until a signal comes or the sensing fails.
    pub fn serve(self, source: Box<dyn Source>) -> Result<()> {
        privileges::drop_all_but(&source.capabilities())?;
        logging::detach()?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("http")
            .on_thread_start(affinity::lower_priority)
            .enable_all()
            .build()
            .context("cannot start the HTTP server's threads")?;
        let shared = self.shared.clone();
        let outcome = runtime.block_on(self.supervise(source));
        runtime.shutdown_background();
        shared.archive.close(EXIT_GRACE);
        shared.recorder.flush(RECORDING_GRACE);
        shared.notifier.flush(EXIT_GRACE);
        logging::flush(EXIT_GRACE);
        outcome
    }

    async fn supervise(self, source: Box<dyn Source>) -> Result<()> {
        let Daemon { origin, settings, shared, writer, remembered, listener, url } = self;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::spawn(reload_on(signal(SignalKind::hangup())?, origin, shared.clone()));

        writer.start(shared.clone())?;
        shared.notifier.start();
        let (stop_server, server_stopping) = oneshot::channel();
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let server = tokio::spawn(http::serve(listener, shared.clone(), server_stopping));
        info!("listening on {url}");
        if settings.token.is_some()
            && settings.tls.is_none()
            && !settings.config.server.is_loopback()
        {
            warn!("the token crosses the network in the clear; set server.tls_certificate_file");
        }

        let mut sensing = Sensing::start(source, remembered, shared.clone())?;
        systemd::ready("Sensing");
        tokio::spawn(systemd::feed_watchdog(shared));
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
        let _ = timeout(EXIT_GRACE, async { tokio::join!(sensing.stop(), server) }).await;
        outcome.map(drop)
    }
}

async fn reload_on(mut hangup: unix::Signal, origin: Origin, shared: Arc<Shared>) {
    while hangup.recv().await.is_some() {
        tokio::task::block_in_place(|| reload::reload(&origin, &shared));
    }
}

fn cannot_listen(address: SocketAddr, error: std::io::Error) -> anyhow::Error {
    let (cause, remedy) = match error.kind() {
        ErrorKind::AddrInUse => {
            ("the port is in use".to_owned(), "stop what holds it, or choose another")
        }
        ErrorKind::AddrNotAvailable => {
            ("this host has no such address".to_owned(), "choose another")
        }
        ErrorKind::PermissionDenied => ("permission denied".to_owned(), "choose a port above 1023"),
        _ => (error.to_string(), "choose another address"),
    };
    anyhow!("cannot listen on {address}: {cause}; {remedy} with --listen ADDR:PORT")
}
