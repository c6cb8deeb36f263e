//! The alert's page: its lasting link, its incident, its recording, and errors in a browser.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// The status, the `Refresh` header and the page that a browser gets.
#[track_caller]
fn browse(daemon: &Daemon, method: &str, path: &str) -> (u16, bool, String) {
    let request =
        ureq::http::Request::builder().method(method).uri(format!("{}{path}", daemon.url));
    let request = request.header("Accept", "text/html,*/*;q=0.8").body("").unwrap();
    let agent = ureq::Agent::config_builder().http_status_as_error(false).build().new_agent();
    let mut response = agent.run(request).unwrap();
    let page = response.body_mut().read_to_string().unwrap();
    assert!(page.starts_with("<!DOCTYPE html>"), "{path}: {page}");
    assert_eq!(response.headers()["content-type"], "text/html; charset=utf-8");
    (response.status().as_u16(), response.headers().contains_key("refresh"), page)
}

/// Where the link with this text leads, on a page one level down.
#[track_caller]
fn target(page: &str, link_text: &str) -> String {
    let (before, _) = page.split_once(&format!("\">{link_text}</a>")).expect(link_text);
    before.rsplit_once("href=\"..").unwrap().1.to_owned()
}

fn with_state(folder: &Folder, frames: &[Frame], config: &str) -> Daemon {
    Daemon::start(folder.reading(frames, config).args(["--state-dir", "state"])).ready()
}

fn link_of(alert: &Value) -> String {
    format!("/alerts/{}?start={}", text(&alert["fingerprint"]), text(&alert["startsAt"]))
}

#[system_test]
fn a_browser_gets_each_error_as_a_page() {
    let daemon = sample::daemon(&[], "");
    for (method, path, status, why) in [
        ("GET", "/api/v1/nothing", 404, "no such route"),
        ("GET", "/api/v1/sessions?%3Cu%3E=1", 400, "&lt;u&gt;"),
        ("GET", "/api/v1/history/alerts/9", 404, "no such alert"),
        ("GET", "/alerts/0123456789abcdef?start=noon", 400, "cannot be read (start"),
        ("GET", "/sessions/%ff", 400, "UTF-8"),
        ("GET", "/sign-out", 405, "does not take that method"),
        ("POST", "/history", 405, "does not take that method"),
        ("POST", "/sign-in", 415, "Content-Type"),
        ("POST", "/api/v1/recordings", 403, "server.token_file"),
    ] {
        let (answer, _, page) = browse(&daemon, method, path);
        assert!(answer == status && page.contains(why), "{method} {path}: {answer}");
    }
    let token = temp_file("token-0123456789abcdef");
    let guarded = sample::daemon(&[], &format!("server.token_file = {:?}", token.path()));
    assert_eq!(browse(&guarded, "POST", "/api/v1/recordings").0, 401);
}

#[system_test]
fn the_recording_button_always_leads_somewhere() {
    let simulated = Simulated::new(&EARLY_EXIT.replace("\"3s\"", "\"8s\"").replace(
        "sources = [",
        "sources = [{ name = 'steady', first_host = '10.9.9.9', rate = 10 }, ",
    ));
    let config = "notify.external_url = 'https://ops.example/lbt'\nrecorder.enabled = true";
    let start = || {
        let command = simulated.sensor("run --read - --state-dir state");
        let mut piped = Piped::start_with(command, &simulated, config);
        piped.send_until(6);
        let alert = eventually("the alert", || piped.daemon.firing("LbtSourceExited").pop());
        let button = target(&piped.daemon.text(&link_of(&alert)), "Packet recording");
        assert_eq!(alert["annotations"]["recording"], format!("https://ops.example/lbt{button}"));
        (piped, button)
    };
    let (mut piped, button) = start();
    let (status, asks_again, page) = browse(&piped.daemon, "GET", &button);
    assert!(status == 409 && asks_again && page.contains("The recording is under way"));

    piped.daemon.end_with(Signal::SIGKILL);
    let restarted = with_state(&simulated, &[], config);
    let (status, asks_again, page) = browse(&restarted, "GET", &button);
    assert!(status == 404 && !asks_again && page.contains("stopped before it had saved"));
    drop(restarted);

    std::fs::remove_dir_all(simulated.path("state")).unwrap();
    let (piped, button) = start();
    let daemon = piped.finish();
    let file = ureq::get(format!("{}{button}", daemon.url)).header("Accept", "text/html").call();
    assert_eq!(file.unwrap().headers()["content-type"], "application/x-pcapng");
}

#[system_test]
fn each_firing_keeps_its_link_and_its_receivers() {
    let folder = Folder::new();
    let config = "alerts.hold = '2s'";
    // The same publisher exits twice, an hour apart. Each run has a session id of its own.
    let runs = [1, 2].map(|seed| {
        let scenario = EARLY_EXIT.replace("\"3s\"", "\"30s\"");
        let mut frames = Simulated::with_flags(&scenario, &format!("--seed {seed}")).frames();
        frames.iter_mut().for_each(|it| it.time += std::time::Duration::from_hours(seed));
        frames
    });
    let mut daemon = with_state(&folder, &runs.concat(), config);
    let exits = daemon.list("/api/v1/history/alerts?kind=LbtSourceExited&order=oldest", "alerts");
    let [first, second] = &exits[..] else { panic!("{exits:?}") };
    assert_eq!(first["fingerprint"], second["fingerprint"]);
    for route in ["/api/v1/alerts", "/api/v1/history/alerts"] {
        let listed = daemon.list(route, "alerts");
        assert!(!listed.is_empty() && listed.iter().all(|it| it["url"] == link_of(it)), "{route}");
    }

    let check = |daemon: &Daemon| {
        let latest = format!("/alerts/{}", text(&first["fingerprint"]));
        for (path, alert) in [(link_of(first), first), (link_of(second), second), (latest, second)]
        {
            let page = daemon.text(&path);
            let own = format!("/history/alerts/{}/download", alert["id"]);
            assert_eq!(target(&page, "Save as one file"), own);
            let session = text(&alert["annotations"]["session"]);
            assert!(page.contains(&format!("id=\"sessions/{session}\"")), "{path}");
            assert!(
                daemon.text("/history").contains(&format!("href=\"{}\"", &link_of(alert)[1..]))
            );
        }
        let never = link_of(first).replace("start=20", "start=21");
        assert_eq!(daemon.request(&never).0, 404);
    };
    check(&daemon);
    daemon.end_with(Signal::SIGTERM);
    let daemon = with_state(&folder, &[], config);
    check(&daemon);

    let stored = daemon.json(&format!("/api/v1/history/alerts/{}", first["id"]));
    let evidence = &stored["evidence"];
    let page = daemon.text(&link_of(first));
    let taken = text(&evidence["time"])[..19].replace('T', " ");
    assert!(page.contains(&format!("Up to {taken} UTC, when the evidence was stored")));
    let receiver = target(&page, text(&evidence["sessions"][0]["receivers"][0]["address"]));
    assert!(daemon.text(&receiver).contains(&link_of(first)), "{receiver}");
}

/// A daemon whose history has these alerts. Each is a name, a severity, and its annotations. The
/// nth begins at 14:30:0n and lasts for a minute.
fn with_stored_alerts(folder: &Folder, alerts: &[(&str, &str, Value)]) -> Daemon {
    with_state(folder, &[], "").end_with(Signal::SIGTERM);
    let database = rusqlite::Connection::open(folder.path("state/history.sqlite")).unwrap();
    for (nth, (name, severity, annotations)) in alerts.iter().enumerate() {
        let labels = json!({ "alertname": name, "severity": severity, "receiver": "10.1.100.10" });
        let [start, end] = [30, 31].map(|minute| format!("2026-01-05T14:{minute}:0{nth}.000000Z"));
        let micros = |time: &str| time.parse::<jiff::Timestamp>().unwrap().as_microsecond();
        let alert = json!({
            "status": "resolved", "labels": labels, "annotations": annotations,
            "startsAt": start, "endsAt": end,
        });
        // A round trip adds the fingerprint.
        let alert: sensor_core::diagnosis::alerts::Alert = serde_json::from_value(alert).unwrap();
        let insert = "INSERT INTO alerts
            (written, began, ended, labels, kind, source, receivers, topics, document)
            VALUES (unixepoch() * 1000000, ?, ?, ?, ?, ?, '[]', '[]', ?)";
        let (key, document) = (annotations["incident"].as_str(), json!(alert).to_string());
        let values = (micros(&start), micros(&end), labels.to_string(), name, key, document);
        database.execute(insert, values).unwrap();
    }
    drop(database);
    with_state(folder, &[], "")
}

#[system_test]
fn an_alert_shows_its_incident_and_how_it_ended() {
    let onward = "/alerts/0123456789abcdef?start=2026-01-05T14:31:00.000000Z";
    let alerts = [
        (
            "LbtReceiverHostLoss",
            "warning",
            json!({
                "summary": "First", "incident": "ab12", "continued": "worse", "continued_url": onward,
            }),
        ),
        (
            "LbtNakStorm",
            "warning",
            json!({
                "summary": "Second", "incident": "ab12", "continued": "covered", "continued_url": onward,
            }),
        ),
        (
            "LbtSourceExited",
            "critical",
            json!({
                "summary": "Third", "incident": "ab12", "withdrawn": "The source sent again.",
            }),
        ),
        (
            "LbtUnrecoveredLoss",
            "critical",
            json!({
                "summary": "Fourth", "incident": "ab123", "names": "<eq-a>, algo-7",
            }),
        ),
    ];
    let folder = Folder::new();
    let daemon = with_stored_alerts(&folder, &alerts);
    let stored = daemon.list("/api/v1/history/alerts?order=oldest", "alerts");
    let pages: Vec<_> = stored.iter().map(|it| daemon.text(&link_of(it))).collect();
    let history = daemon.text("/history");
    for (nth, (state, parts)) in [
        ("worse", &["It got worse"][..]),
        ("covered", &["It is covered by"]),
        ("withdrawn", &["The source sent again."]),
        ("resolved", &["&lt;eq-a&gt;, algo-7"]),
    ]
    .into_iter()
    .enumerate()
    {
        let page = &pages[nth];
        assert!(page.contains(&format!("class=\"verdict\" data-is=\"{state}\"")), "{state}");
        assert_eq!(page.contains("<span>Resolved "), state == "resolved");
        let own = page.split("Other alerts of this incident").next().unwrap();
        assert!(parts.iter().all(|part| own.contains(part) && history.contains(part)), "{state}");
        // The first three are one incident. The key of the fourth only begins like theirs.
        for (other, alert) in stored.iter().enumerate() {
            let is_listed = page.contains(&format!("href=\"..{}\"", link_of(alert)));
            assert_eq!(is_listed, other != nth && other.max(nth) < 3, "{other} on {nth}");
        }
    }
    assert_eq!(target(&pages[0], "a more severe alert"), onward);
    assert_eq!(target(&pages[1], "another alert"), onward);
    assert_eq!(target(&pages[0], "ab12"), "/history?source=ab12");
}
