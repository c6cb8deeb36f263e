//! Targets that work, fail, hang and ask for credentials.

use std::net::TcpListener;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;

use crate::support::webhook::{Hook, Request};
use crate::support::*;

/// A source that exits. With `alerts.hold` at 5 s, its alerts resolve before the capture ends.
const EXIT: &str = r#"
    duration = "25s"
    sources = [{ rate = 200, send_for = "2s", linger = "0s" }]
    receivers = [{ tail_loss = 3, loss = [{ rate = 0.3 }] }]
"#;

fn start(folder: &Folder, notify: &str) -> Daemon {
    let config = format!("alerts.hold = '5s'\n[notify]\n{notify}");
    let mut command = folder.reading(&Simulated::new(EXIT).frames(), &config);
    // The sensor must ignore this proxy. Nothing listens there, so a request through it would fail.
    command.env("ALL_PROXY", "http://127.0.0.1:1").env_remove("NO_PROXY").env_remove("no_proxy");
    Daemon::start(&mut command).ready()
}

fn count(daemon: &Daemon, what: &str, target: &str) -> f64 {
    let name = format!("lbt_sensor_notifications_{what}");
    metric(&daemon.metrics(), &name, &[&format!("target=\"{target}\"")])
}

/// Waits for the firing and the resolved notification of the source's exit.
fn firing_and_resolved(hook: &Hook) -> [Request; 2] {
    eventually("the exit's two messages", || {
        let mut messages = hook.messages("LbtSourceExited");
        messages.retain(|it| it.body["commonLabels"]["severity"] == "critical");
        messages.try_into().ok()
    })
}

#[system_test]
fn a_webhook_that_was_down_hears_of_the_firing_and_the_end() {
    let (folder, hook) = (Folder::new(), Hook::start());
    hook.answer(503);
    let settings = "external_url = 'https://sensor.example/'\nlabels.tap = 'ny4'";
    let daemon = start(&folder, &format!("webhooks = ['{}']\n{settings}", hook.url));
    assert!(daemon.firing("LbtSourceExited").is_empty());
    wait_until("a failure", || count(&daemon, "failed_total", &hook.url) > 0.0);
    assert!(count(&daemon, "queued", &hook.url) > 0.0);
    hook.answer(200);

    let [firing, resolved] = firing_and_resolved(&hook).map(|request| request.body);
    for (message, status) in [(&firing, "firing"), (&resolved, "resolved")] {
        let alert = &message["alerts"][0];
        assert_eq!([&message["status"], &alert["status"]], [status; 2]);
        assert_eq!((&message["version"], &message["truncatedAlerts"]), (&"4".into(), &0.into()));
        assert_eq!(alert["labels"]["source"], "10.1.1.10:14390");
        assert_eq!(alert["labels"]["tap"], "ny4");
        let [fingerprint, start] = ["fingerprint", "startsAt"].map(|name| text(&alert[name]));
        let link = format!("https://sensor.example/alerts/{fingerprint}?start={start}");
        assert_eq!(alert["generatorURL"], link);
        let runbook = text(&alert["annotations"]["runbook_url"]);
        assert!(runbook.starts_with("https://sensor.example/docs/alerts.md#lbt"), "{runbook}");
    }
    assert_eq!(firing["groupKey"], resolved["groupKey"]);
    assert_eq!(firing["alerts"][0]["endsAt"], "0001-01-01T00:00:00Z");
    assert!(text(&resolved["alerts"][0]["endsAt"]).starts_with("2026-01-05T14:30:"));
    wait_until("an empty queue", || count(&daemon, "queued", &hook.url) == 0.0);
}

#[system_test]
fn a_hanging_webhook_holds_up_nothing_else() {
    let (folder, hook) = (Folder::new(), Hook::start());
    let unresponsive = TcpListener::bind("127.0.0.1:0").unwrap();
    let hanging = format!("http://{}", unresponsive.local_addr().unwrap());
    let targets = format!("webhooks = ['{hanging}', '{}']", hook.url);

    let mut daemon = start(&folder, &format!("timeout = '1h'\n{targets}"));
    firing_and_resolved(&hook);
    assert_eq!(count(&daemon, "failed_total", &hanging), 0.0);
    assert!(count(&daemon, "queued", &hanging) > 1.0);
    assert_eq!(daemon.end_with(nix::sys::signal::Signal::SIGTERM), Some(0));

    let daemon =
        start(&folder, &format!("timeout = '200ms'\nbacklog = 1\nwebhooks = ['{hanging}']"));
    wait_until("a timeout", || count(&daemon, "failed_total", &hanging) > 0.0);
    assert!(count(&daemon, "dropped_total", &hanging) > 0.0);
}

/// A TLS config whose certificate is signed by a new CA. The CA's own is written to `ca_file`.
fn private_tls(folder: &Folder, ca_file: &str) -> Arc<rustls::ServerConfig> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, ca_file);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    folder.file(ca_file, authority.pem());
    let key = KeyPair::generate().unwrap();
    let server = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let chain = vec![server.signed_by(&key, &authority).unwrap().der().clone()];
    #[expect(deprecated, reason = "ring is the sensor's own provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    Arc::new(config.unwrap())
}

#[system_test]
fn tls_and_credentials_work_and_stay_secret() {
    let folder = Folder::new();
    let tls = private_tls(&folder, "ca.pem");
    let [bearer, basic, in_url] = [(); 3].map(|()| Hook::on(0, Some(tls.clone())));
    let untrusted = Hook::on(0, Some(private_tls(&folder, "other.pem")));
    folder.file("secret", "hush\n");
    folder.file("url", format!("{}/hush?key=hush", in_url.url.replace("//", "//me:h%75sh@")));
    let targets = [
        format!("url = '{}', bearer_token_file = 'secret'", bearer.url),
        format!("url = '{}', username = 'me', password_file = 'secret'", basic.url),
        "url_file = 'url'".to_owned(),
        format!("url = '{}/hush', bearer_token_file = 'secret'", untrusted.url),
    ];
    let targets = targets.map(|target| format!("{{ {target}, ca_file = 'ca.pem' }}")).join(",");
    let daemon = start(&folder, &format!("webhooks = [{targets}]"));

    let me_hush = "Basic bWU6aHVzaA==";
    for (hook, path, expected) in [
        (&bearer, "/", "Bearer hush"),
        (&basic, "/", me_hush),
        (&in_url, "/hush?key=hush", me_hush),
    ] {
        let [request, _] = firing_and_resolved(hook);
        assert_eq!((&*request.path, request.authorization.as_deref()), (path, Some(expected)));
        assert!(!request.body.to_string().contains("hush"));
    }
    wait_until("the complaint", || daemon.log().contains("certificate"));
    assert!(untrusted.requests().is_empty());
    assert!(!(daemon.log() + &daemon.metrics()).contains("hush"));
}

#[system_test]
fn a_redirect_is_not_followed_and_a_refusal_not_repeated() {
    let (folder, moved, refusing) = (Folder::new(), Hook::start(), Hook::start());
    moved.answer(307);
    refusing.answer(400);
    let daemon = start(&folder, &format!("webhooks = ['{}', '{}']", moved.url, refusing.url));
    wait_until("two tries", || count(&daemon, "failed_total", &moved.url) >= 2.0);
    assert!(moved.requests().iter().all(|request| request.path == "/"));

    wait_until("the refusals", || count(&daemon, "queued", &refusing.url) == 0.0);
    assert!(count(&daemon, "dropped_total", &refusing.url) >= 2.0);
    let bodies: Vec<_> = refusing.requests().iter().map(|it| it.body.to_string()).collect();
    assert_eq!(bodies.iter().collect::<std::collections::HashSet<_>>().len(), bodies.len());
}

#[system_test]
fn a_missing_or_wrong_file_is_refused_at_the_start() {
    let folder = Folder::new();
    folder.file("two-lines", "hush\nhush");
    for (keys, complaint) in [
        ("ca_file = 'absent'", "cannot read the CA file absent"),
        ("ca_file = 'two-lines'", "holds no certificate"),
        ("bearer_token_file = 'two-lines'", "one line"),
    ] {
        let scheme = if keys.starts_with("ca_file") { "https" } else { "http" };
        let config =
            format!("notify.webhooks = [{{ url = '{scheme}://127.0.0.1:1/hush', {keys} }}]");
        let message = refusal(folder.reading(&[], &config).args(["--listen", "127.0.0.1:0"]));
        assert!(message.contains(complaint) && !message.contains("hush"), "{message}");
    }
}
