//! The token, TLS, and the limits on clients.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rcgen::{CertifiedKey, KeyPair};

use crate::support::*;

const TOKEN: &str = "first-0123456789abcdef";

pub fn connect(daemon: &Daemon) -> TcpStream {
    let stream = TcpStream::connect(daemon.url.split_once("//").unwrap().1).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// The whole answer, or as much of it as came before the connection broke.
pub fn exchange(mut stream: impl Read + Write, path: &str, headers: &str) -> String {
    let request = format!("GET {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{headers}\r\n");
    let mut answer = Vec::new();
    let _ = stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut answer));
    String::from_utf8_lossy(&answer).into_owned()
}

pub fn status(answer: &str) -> &str {
    answer.strip_prefix("HTTP/1.1 ").map_or("none", |rest| &rest[..3])
}

#[system_test]
fn a_token_guards_all_but_the_health_routes() {
    let simulated = Simulated::new(EARLY_EXIT);
    let config = format!("server.token_file = {:?}", simulated.file("token", format!("{TOKEN}\n")));
    let daemon = Piped::start(&simulated, &config).finish();
    let get = |path, credentials: &str| {
        exchange(connect(&daemon), path, &format!("Authorization: {credentials}\r\n"))
    };
    let right = format!("Bearer {TOKEN}");
    let wrong =
        ["Bearer", &right[..right.len() - 1], &format!("{right}0"), &right.replace('f', "F")];
    let paths = ["/", "/metrics", "/api/v1/events", "/api/v1/openapi.json"];
    for path in paths {
        assert_eq!(daemon.request(path).0, 401, "{path}");
        assert_eq!(wrong.map(|wrong| status(&get(path, wrong)).to_owned()), ["401"; 4], "{path}");
        assert_eq!(status(&get(path, &right)), "200", "{path}");
    }
    let refused = metric(&get("/metrics", &right), "lbt_sensor_http_refused_total", &["token"]);
    assert_eq!(refused, 20.0);
    assert_eq!(daemon.request("/healthz").0, 200);

    simulated.file("token", "second-0123456789abcdef");
    daemon.reload();
    assert_eq!(status(&get("/", &right)), "401");
    assert_eq!(status(&get("/", "bearer second-0123456789abcdef")), "200");
    simulated.file("token", "");
    assert!(daemon.reload().contains("server.token_file"));
    assert_eq!(status(&get("/", "Bearer ")), "401");
    assert_eq!(status(&get("/", "Bearer second-0123456789abcdef")), "200");
    assert!(!daemon.log().contains("0123456789"), "{}", daemon.log());
}

/// Writes a new certificate and its key, and returns the config for them.
fn write_certificate(simulated: &Simulated) -> (CertifiedKey<KeyPair>, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let config = format!(
        "server.tls_certificate_file = {:?}\nserver.tls_key_file = {:?}\n",
        simulated.file("certificate.pem", made.cert.pem()),
        simulated.file("key.pem", made.signing_key.serialize_pem())
    );
    (made, config)
}

#[expect(deprecated, reason = "ring, the provider built in, has no post-quantum key exchange")]
#[system_test]
fn tls_is_served_and_its_certificate_reloaded() {
    let simulated = Simulated::new(EARLY_EXIT);
    let (first, config) = write_certificate(&simulated);
    let piped = Piped::start(&simulated, &config);
    let daemon = &piped.daemon;
    let answers_as = |trusted: &CertifiedKey<KeyPair>| {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(trusted.cert.der().clone()).unwrap();
        let config = rustls::ClientConfig::builder().with_root_certificates(roots);
        let name = "localhost".try_into().unwrap();
        let client = rustls::ClientConnection::new(Arc::new(config.with_no_client_auth()), name);
        let stream = rustls::StreamOwned::new(client.unwrap(), connect(daemon));
        status(&exchange(stream, "/api/v1/report", "")) == "200"
    };
    assert!(daemon.url.starts_with("https://") && answers_as(&first));
    assert_eq!(status(&exchange(connect(daemon), "/healthz", "")), "none");

    let (second, _) = write_certificate(&simulated);
    daemon.reload();
    assert!(answers_as(&second) && !answers_as(&first));
    simulated.file("key.pem", first.signing_key.serialize_pem());
    assert!(daemon.reload().contains("server.tls_key_file"));
    assert!(answers_as(&second));
}

#[system_test]
fn check_config_names_the_fault_and_no_secret() {
    let simulated = Simulated::new(EARLY_EXIT);
    let check = |config: &str| {
        let mut command = sensor();
        command.arg("check-config").arg(simulated.file("config.toml", config));
        command
    };
    let token =
        |name, content| format!("server.token_file = {:?}\n", simulated.file(name, content));
    let everywhere = "server.listen = '0.0.0.0:19780'\n";
    let (_, tls) = write_certificate(&simulated);
    for valid in [
        include_str!("../../deploy/lbt-sensor.toml"),
        &format!("{everywhere}server.allow_unauthenticated = true"),
        &format!("{everywhere}{tls}{}", token("token", TOKEN)),
    ] {
        assert!(stdout(&mut check(valid)).contains("is valid"));
    }
    simulated.file("key.pem", "-----BEGIN PRIVATE KEY-----\nhush!\n");
    for (config, cause) in [
        (everywhere, "server.allow_unauthenticated"),
        (&token("short", "hush"), "16 to 1024"),
        ("server.token = 'hush'", "`token_file`"),
        ("server.token_file = 'absent'", "absent"),
        ("server.tls_key_file = 'key.pem'", "both"),
        (&tls, "no unencrypted private key"),
        ("inventory.file = 'absent.toml'", "absent.toml"),
        ("history.max_bytes = 1", "at least"),
    ] {
        let line = refusal(&mut check(config));
        assert!(line.contains(cause) && !line.contains("hush"), "{config}: {line}");
    }
    // No port is opened: the config check fails first, and the missing file would end the run too.
    let line = refusal(sensor().args(["run", "--read", "absent.pcap", "--listen", "0.0.0.0:0"]));
    assert!(line.contains("server.token_file"), "{line}");
}

#[system_test]
fn large_requests_are_refused() {
    let daemon = Piped::start(&Simulated::new(EARLY_EXIT), "").finish();
    let header = |bytes| format!("Cookie: {}\r\n", "a".repeat(bytes));
    for (headers, expected) in [
        (header(15_000), "200"),
        (header(17_000), "431"),
        ("Content-Length: 4097\r\n".to_owned(), "413"),
    ] {
        assert_eq!(status(&exchange(connect(&daemon), "/healthz", &headers)), expected);
    }
}

#[system_test]
fn idle_connections_are_closed() {
    let simulated = Simulated::new(EARLY_EXIT);
    let short_timeout = Piped::start(&simulated, "server.client_timeout = '1s'");
    let sent = ["", "GET / HTTP/1.1\r\nHo", "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"];
    let streams = sent.map(|text| {
        let mut stream = connect(&short_timeout.daemon);
        stream.write_all(text.as_bytes()).unwrap();
        stream
    });
    for mut stream in streams {
        stream.read_to_end(&mut Vec::new()).expect("the daemon closes it");
    }
}
