//! The daemon. One thread senses and posts snapshots on a board; the HTTP server only reads the
//! board, so nothing that a client does can hold up the sensing.

mod board;
pub mod demo;
mod http;
pub mod logging;
mod sensing;
pub mod source;

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::info;

use crate::config::Config;
use board::Board;
use sensing::Sensing;
use source::Source;

/// How long open requests, and a source that waits for input, may delay the exit.
const EXIT_GRACE: Duration = Duration::from_secs(1);

/// A daemon that has its port, and no threads yet.
pub struct Daemon {
    config: Config,
    listener: TcpListener,
    url: String,
}

impl Daemon {
    /// Comes before opening the source: attaching can reset a NIC, so a start that is bound to
    /// fail must fail first.
    pub fn bind(config: Config) -> Result<Daemon> {
        let address = config.server.listen;
        let listener = TcpListener::bind(address).map_err(|error| cannot_listen(address, error))?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        Ok(Daemon { config, listener, url })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Starts the threads, and serves until a signal comes or the sensing fails.
    pub fn serve(self, source: Box<dyn Source>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("http")
            .enable_all()
            .build()
            .context("cannot start the HTTP server's threads")?;
        let outcome = runtime.block_on(self.supervise(source));
        runtime.shutdown_background();
        outcome
    }

    async fn supervise(self, source: Box<dyn Source>) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;

        let board = Arc::new(Board::default());
        let (stop_server, server_stopping) = oneshot::channel::<()>();
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        let server = axum::serve(listener, http::router(board.clone(), &self.config))
            .with_graceful_shutdown(async { server_stopping.await.unwrap_or_default() });
        let server = tokio::spawn(server.into_future());
        info!("listening on {}", self.url);

        let mut sensing = Sensing::start(source, &self.config, board)?;
        let outcome = tokio::select! {
            _ = interrupt.recv() => Ok("SIGINT"),
            _ = terminate.recv() => Ok("SIGTERM"),
            error = sensing.failure() => Err(error),
        };
        if let Ok(signal) = outcome {
            info!("stopping on {signal}");
        }
        drop(stop_server);
        let _ = timeout(EXIT_GRACE, async { tokio::join!(sensing.stop(), server) }).await;
        outcome.map(drop)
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
