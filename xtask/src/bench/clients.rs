//! Memory while every connection is taken by a client that stalls or never reads.

use std::io::Write;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::Bench;
use super::daemon::Daemon;
use super::table::{Row, Target};
use super::workload::Plant;

/// The default of `server.max_connections`.
const CONNECTIONS: usize = 128;
const SECONDS: usize = 30;
const NEW_CLIENTS_A_SECOND: usize = 10;

/// The sign-in never sends its body.
const REQUESTS: [&str; 8] = [
    "POST /sign-in HTTP/1.1\r\nContent-Length: 100",
    "GET /api/v1/report HTTP/1.1",
    "GET /metrics HTTP/1.1",
    "GET /api/v1/sessions?limit=10000 HTTP/1.1",
    "GET /api/v1/receivers?limit=10000 HTTP/1.1",
    "GET /api/v1/events?limit=10000 HTTP/1.1",
    "GET /api/v1/findings HTTP/1.1",
    "GET / HTTP/1.1",
];

pub fn unread(bench: &Bench) -> Result<Vec<Row>> {
    let plant =
        Plant { sessions: 10_000, rate: 50_000, seconds: 6.0, loss: 0.05, ..Plant::DEFAULT };
    let workload = plant.workload(bench)?;
    let mut daemon =
        Daemon::start(bench, bench.sensor().args(["run", "--read"]).arg(&workload.path))?;
    daemon.await_ready()?;
    // This sets the peak back to the present size.
    std::fs::write(format!("/proc/{}/clear_refs", daemon.process.0.id()), "5")?;
    let before = daemon.process.peak_memory()?;

    let mut clients = Vec::new();
    for second in 0..SECONDS {
        while clients.len() < CONNECTIONS + second * NEW_CLIENTS_A_SECOND {
            let mut client = TcpStream::connect(daemon.address)?;
            write!(client, "{}\r\nHost: x\r\n\r\n", REQUESTS[clients.len() % REQUESTS.len()])?;
            clients.push(client);
        }
        // The row fails if either of these gets no answer.
        daemon.get_anew("healthz")?;
        daemon.get_anew("metrics")?;
        sleep(Duration::from_secs(1));
    }
    let rise = daemon.process.peak_memory()? - before;
    let row =
        Row::alone("Memory for clients that never read, with 10,000 sessions", " MiB", &[rise]);
    Ok(vec![row.must(Target::AtMost(100.0))])
}
