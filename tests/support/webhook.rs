//! A webhook receiver on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
    pub body: Value,
    /// The status of the response.
    pub status: u16,
}

#[derive(Clone)]
pub struct Hook {
    pub url: String,
    status: Arc<AtomicU16>,
    /// The `Date` of the responses.
    date: Arc<Mutex<Option<jiff::Timestamp>>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Hook {
    pub fn start() -> Hook {
        Hook::on(0, None)
    }

    pub fn on(port: u16, tls: Option<Arc<ServerConfig>>) -> Hook {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let (date, requests) = Default::default();
        let hook = Hook { url, status: Arc::new(200.into()), date, requests };
        let server = hook.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A client may hang up, as when it distrusts the certificate.
                let _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(connection) => server.serve(StreamOwned::new(connection, stream)),
                    None => server.serve(stream),
                };
            }
        });
        hook
    }

    pub fn answer(&self, status: u16) {
        self.status.store(status, Relaxed);
    }

    pub fn set_clock(&self, time: jiff::Timestamp) {
        *self.date.lock().unwrap() = Some(time);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The accepted messages about alerts of that name.
    pub fn messages(&self, name: &str) -> Vec<Request> {
        let mut requests = self.requests();
        requests.retain(|it| it.status == 200 && it.body["commonLabels"]["alertname"] == name);
        requests
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| {
            let mut fields = head.iter().filter_map(|line| line.split_once(": "));
            fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, it)| it.to_owned())
        };
        let Some(length) = header("content-length") else { return Ok(()) };
        let body = serde_json::from_reader(reader.by_ref().take(length.parse().unwrap()))?;
        let [method, path] = [0, 1].map(|nth| head[0].split(' ').nth(nth).unwrap().to_owned());
        let (authorization, status) = (header("authorization"), self.status.load(Relaxed));
        self.requests.lock().unwrap().push(Request { method, path, authorization, body, status });
        let headers = "Location: /moved\r\nContent-Length: 0\r\nConnection: close";
        let date = self.date.lock().unwrap().map(|it| it.strftime("Date: %a, %d %b %Y %T GMT\r\n"));
        let date = date.map(|line| line.to_string()).unwrap_or_default();
        write!(reader.get_mut(), "HTTP/1.1 {status} Status\r\n{date}{headers}\r\n\r\n")?;
        reader.get_mut().flush()
    }
}
