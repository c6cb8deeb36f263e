//! Accepts connections, and limits their number and how long a client may take.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use axum::middleware::AddExtension;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{self, sleep};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectWriter;
use tower_layer::Layer;
use tracing::{debug, warn};

use super::answer::CHUNK_BYTES;
use super::connections::{Activity, Connections};
use super::{App, routes};
use crate::daemon::DaemonState;
use crate::daemon::settings::DaemonSettings;

/// The request line and the headers together.
const MAX_HEAD_BYTES: usize = 16 << 10;
/// Without this limit, the kernel queues megabytes for each client that does not read.
const MAX_UNSENT_BYTES: u32 = 64 << 10;

/// Starts a task that serves until `stopping`, and then finishes the answers that it has begun.
pub fn start(
    listener: TcpListener,
    shared: Arc<DaemonState>,
    stopping: oneshot::Receiver<()>,
) -> anyhow::Result<JoinHandle<()>> {
    let app = App::new(shared.clone()).context("cannot start the HTTP server's threads")?;
    Ok(tokio::spawn(serve(listener, routes::router(app), shared, stopping)))
}

async fn serve(
    listener: TcpListener,
    router: Router,
    shared: Arc<DaemonState>,
    mut stopping: oneshot::Receiver<()>,
) {
    let mut connections =
        Connections::new(shared.published.settings().config.server.max_connections);
    let shutdown = GracefulShutdown::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = &mut stopping => break,
        };
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                // The likely cause is that no file descriptor is free. An immediate retry would
                // fail too.
                warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        if connections.make_room().await {
            shared.counts.refused_connections.fetch_add(1, Relaxed);
        }
        let activity = Arc::new(Activity::new());
        let (settings, watcher) = (shared.published.settings(), shutdown.watcher());
        let client = start_connection(stream, activity.clone(), settings, router.clone(), watcher);
        let task = tokio::spawn(async move {
            if let Err(error) = client.await {
                debug!("a connection ended: {error}");
            }
        });
        connections.add(activity, task);
    }
    drop(listener);
    shutdown.shutdown().await;
}

async fn start_connection(
    stream: TcpStream,
    activity: Arc<Activity>,
    settings: Arc<DaemonSettings>,
    router: Router,
    watcher: Watcher,
) -> anyhow::Result<()> {
    let timeout = settings.config.server.client_timeout;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    let service = Extension(activity.clone()).layer(router);
    let stream = InspectWriter::new(stream, move |_| activity.note_write());
    let stream = with_write_timeout(stream, timeout);
    match settings.tls.clone() {
        Some(tls) => {
            let stream = time::timeout(timeout, TlsAcceptor::from(tls).accept(stream)).await??;
            serve_http(stream, timeout, service, watcher).await
        }
        None => serve_http(stream, timeout, service, watcher).await,
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    timeout: Duration,
    service: AddExtension<Router, Arc<Activity>>,
    watcher: Watcher,
) -> anyhow::Result<()> {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        // This timer starts after each response, so it also closes idle connections.
        .header_read_timeout(timeout)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(CHUNK_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
    Ok(watcher.watch(connection).await?)
}

/// Without this, hyper would wait for ever on a client that has stopped reading.
fn with_write_timeout<S: AsyncWrite>(stream: S, timeout: Duration) -> Pin<Box<TimeoutWriter<S>>> {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(timeout));
    Box::pin(stream)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, ErrorKind};

    use super::*;

    #[tokio::test]
    async fn a_write_that_nobody_reads_times_out() {
        let (near, _far) = tokio::io::duplex(8);
        let mut stream = with_write_timeout(near, Duration::from_millis(10));
        stream.write_all(&[0; 8]).await.unwrap();
        assert_eq!(stream.write_all(&[0]).await.unwrap_err().kind(), ErrorKind::TimedOut);
    }
}
