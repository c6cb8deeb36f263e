//! Clients that stall, or that never read their answers.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::access::{connect, exchange, status};
use crate::support::*;

const TOKEN: &str = "token-0123456789abcdef";
const SIGN_IN: &str = "POST /sign-in HTTP/1.1\r\nHost: x\r\n\
    Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 100\r\n\r\n";

fn send(daemon: &Daemon, request: &str) -> TcpStream {
    let mut stream = connect(daemon);
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n\r\n")
}

/// A daemon with a token, whose timeouts are too long to free a connection during a test.
fn patient_daemon() -> Daemon {
    let simulated = Simulated::from_flags("--sources 300 --rate 20 --loss 0.1 --duration 3s");
    let token = simulated.file("token", TOKEN);
    let config = format!("server = {{ token_file = {token:?}, client_timeout = '1h' }}");
    Daemon::reading_with(&simulated.capture, &config)
}

#[system_test]
fn health_and_scrapes_answer_with_every_connection_taken() {
    let daemon = patient_daemon();
    let [report, scrape] = ["/api/v1/report", "/metrics"].map(get);
    let mut held = Vec::new();
    for request in ["", "GET / HTTP/1.1\r\nHo", SIGN_IN, &report, &scrape] {
        held.clear();
        held.extend((0..128).map(|_| send(&daemon, request)));
        assert_eq!(status(&exchange(connect(&daemon), "/healthz", "")), "200", "{request}");
        held.push(send(&daemon, request));
        let credentials = format!("Authorization: Bearer {TOKEN}\r\n");
        let metrics = exchange(connect(&daemon), "/metrics", &credentials);
        assert_eq!(status(&metrics), "200", "{request}");
        let (head, body) = metrics.split_once("\r\n\r\n").unwrap();
        assert!(head.contains(&format!("content-length: {}\r", body.len())), "{head}");
        assert!(metric(body, "lbt_sensor_http_refused_total", &["connections"]) >= 1.0);
    }
}

#[system_test]
fn unread_reports_are_discarded_to_make_room() {
    let daemon = patient_daemon();
    let credentials = format!("Authorization: Bearer {TOKEN}\r\n");
    let read_report = || exchange(connect(&daemon), "/api/v1/report", &credentials);
    let report = read_report();
    let (whole, compressed) = (report.len(), zstd::encode_all(report.as_bytes(), 1).unwrap().len());
    // Even compressed, these are over the 4 MiB that the manual gives for unread reports.
    let count = (4 << 20) / compressed + 2;
    assert!(count < 120, "{count} reports would reach the limit on connections");
    let unread = (0..count).map(|_| {
        let stream = send(&daemon, &get("/api/v1/report"));
        stream.peek(&mut [0]).unwrap();
        stream
    });
    let mut unread: Vec<_> = unread.collect();
    assert_eq!(read_report().len(), whole);
    let received = unread[0].read_to_end(&mut Vec::new()).expect("the daemon closes it");
    assert!(received < whole / 2, "{received} of {whole}");
}

#[system_test]
fn a_body_has_a_deadline_and_a_size_limit() {
    let piped = Piped::start(&Simulated::new(EARLY_EXIT), "server.client_timeout = '1s'");
    let answer = |mut stream: TcpStream| {
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        status(str::from_utf8(&start).unwrap()).to_owned()
    };
    assert_eq!(answer(send(&piped.daemon, SIGN_IN)), "408");

    // The whole body would take ten seconds, though no pause is near the timeout.
    let trickling = send(&piped.daemon, SIGN_IN);
    let mut writer = trickling.try_clone().unwrap();
    std::thread::spawn(move || {
        while writer.write_all(b"a").is_ok() {
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    assert_eq!(answer(trickling), "408");

    let chunked = SIGN_IN.replace("Content-Length: 100", "Transfer-Encoding: chunked");
    let large = format!("{chunked}1001\r\n{}\r\n0\r\n\r\n", "a".repeat(4097));
    assert_eq!(answer(send(&piped.daemon, &large)), "413");
    assert_eq!(piped.daemon.request("/api/v1/digests").0, 503, "the input is quiet");
}
