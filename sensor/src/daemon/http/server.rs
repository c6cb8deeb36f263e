//! Connections, and the limits on them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::stall::StallLimit;
use super::{App, routes};
use crate::daemon::Shared;
use crate::daemon::settings::Settings;

/// The request line and the headers together.
const MAX_HEAD_BYTES: usize = 16 << 10;

/// Serves until `stopping`, and then finishes the answers that it has begun.
pub async fn serve(
    listener: TcpListener,
    shared: Arc<Shared>,
    mut stopping: oneshot::Receiver<()>,
) {
    let router = routes::router(App::new(shared.clone()));
    let places = Arc::new(Semaphore::new(shared.board.settings().config.server.max_connections));
    let connections = GracefulShutdown::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = &mut stopping => break,
        };
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Out of descriptors, most likely, which trying again at once would not mend.
                warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            shared.counts.refused_connections.fetch_add(1, Relaxed);
            continue;
        };
        let client = greet(stream, shared.board.settings(), router.clone(), connections.watcher());
        tokio::spawn(async move {
            if let Err(error) = client.await {
                debug!("a connection ended: {error}");
            }
            drop(place);
        });
    }
    drop(listener);
    connections.shutdown().await;
}

async fn greet(
    stream: TcpStream,
    settings: Arc<Settings>,
    router: Router,
    watcher: Watcher,
) -> anyhow::Result<()> {
    let patience = settings.config.server.client_timeout;
    stream.set_nodelay(true)?;
    let stream = StallLimit::new(stream, patience);
    match settings.tls.clone() {
        Some(tls) => {
            let stream = timeout(patience, TlsAcceptor::from(tls).accept(stream)).await??;
            answer(stream, patience, router, watcher).await
        }
        None => answer(stream, patience, router, watcher).await,
    }
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    patience: Duration,
    router: Router,
    watcher: Watcher,
) -> anyhow::Result<()> {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        // It runs from the end of the last answer, so it ends idle connections too.
        .header_read_timeout(patience)
        .max_header_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    Ok(watcher.watch(connection).await?)
}
