//! Features that only the daemon's pages have: refreshing, signing in, and the history.

use serde_json::json;

use super::{Browser, ENTER};
use crate::support::*;

const TOKEN: &str = "token-0123456789abcdef";

#[system_test(CHROMIUM)]
fn a_refresh_keeps_focus_text_and_place() {
    let simulated = Simulated::new(
        r#"
        duration = "12s"
        sources = [{ count = 30, rate = 10 }, { name = "late", first_host = "10.9.9.9", start = "3s", rate = 10 }]
        "#,
    );
    let mut piped = Piped::start(&simulated, "");
    piped.send_until(3);
    let browser = Browser::start();
    browser.open(&piped.daemon.url);
    browser.press("#q", "", "half typed");
    browser.eval("scrollTo(0, 120)");
    assert!(!browser.text().contains("10.9.9.9"));
    piped.send_until(7);
    browser.wait_for("10.9.9.9");
    assert_eq!(
        browser.eval("[document.activeElement.id, q.value, scrollY > 0]"),
        json!(["q", "half typed", true])
    );
    browser.assert_quiet_console();

    // While paused, the page must fetch nothing. The script speeds up its timer and counts both.
    browser.click("#pause", "Pause");
    browser.eval(
        "(window.turns = window.fetches = 0, window.fetch = () => Promise.reject(fetches++),
         window.later = setTimeout, window.setTimeout = it => (turns++, later(it, 20)))",
    );
    let fetches_at = |turn: u32| {
        eventually("the timer", || {
            browser.eval(&format!("turns >= {turn} ? fetches : null")).as_u64()
        })
    };
    assert_eq!(fetches_at(3), 0);
    browser.click("#pause", "resume");
    browser.wait_for("The sensor does not answer");
}

#[system_test(CHROMIUM)]
fn a_browser_signs_in_and_may_only_read() {
    let simulated = Simulated::new(EARLY_EXIT);
    let config = format!("server.token_file = {:?}", simulated.file("token", TOKEN));
    let daemon = Daemon::reading_with(&simulated.capture, &config);
    let browser = Browser::start();
    let runbook = format!("{}/docs/alerts.md#lbtsourceexited", daemon.url);
    browser.open(&runbook);
    browser.press("#token", "", &format!("wrong{ENTER}"));
    browser.wait_for("That is not the token");
    assert!(browser.cookies().is_empty());
    browser.press("#token", "", &format!("{TOKEN}{ENTER}"));
    browser.wait_for("LbtSourceExited");
    assert_eq!(browser.eval("location.href"), runbook);

    let cookie = &browser.cookies()[0];
    assert_eq!((&cookie["httpOnly"], &cookie["sameSite"]), (&json!(true), &json!("Lax")));
    assert!(!cookie.to_string().contains(TOKEN) && !daemon.log().contains(TOKEN));
    let status = |method| {
        browser.eval(&format!(
            "fetch('/api/v1/alerts', {{ method: '{method}' }}).then(it => it.status)"
        ))
    };
    assert_eq!([status("GET"), status("POST")], [200, 401]);
    browser.click("button", "Sign out");
    browser.wait_for("This sensor takes a token");
    assert_eq!(status("GET"), 401);

    let sign_in = |site| {
        let request = ureq::post(format!("{}/sign-in", daemon.url)).header("Sec-Fetch-Site", site);
        let request = request.config().max_redirects(0).http_status_as_error(false).build();
        request.send_form([("token", TOKEN), ("next", "//elsewhere.invalid")]).unwrap()
    };
    assert_eq!(sign_in("cross-site").status(), 403);
    assert!(sign_in("same-origin").headers()["location"].as_bytes().starts_with(b"./"));
}

#[system_test]
fn an_alerts_links_outlive_it() {
    let simulated = Simulated::new(&EARLY_EXIT.replace("\"3s\"", "\"30s\""));
    let config = simulated.file("config.toml", "[alerts]\nhold = \"2s\"\nkeep_resolved = \"1s\"");
    let start = |capture| {
        let mut command = reading(capture);
        command.arg("--config").arg(&config).arg("--state-dir").arg(simulated.path("state"));
        Daemon::start(&mut command).ready()
    };
    start(simulated.capture.clone()).end_with(nix::sys::signal::Signal::SIGTERM);
    let daemon = start(simulated.file("empty.pcap", pcap::encode([])));
    assert!(!daemon.text("/api/v1/alerts").contains("LbtSourceExited"));
    let alert = &daemon.list("/api/v1/history/alerts?kind=LbtSourceExited", "alerts")[0];
    let [summary, source, runbook] =
        ["summary", "session", "runbook_url"].map(|it| text(&alert["annotations"][it]));

    let page = daemon.text(&format!("/alerts/{}", text(&alert["fingerprint"])));
    for part in
        [summary, "Resolved", "Check the publisher", "class=\"strip naks\"", "class=\"ladder\""]
    {
        assert!(page.contains(part), "{part}");
    }
    assert!(daemon.text(&format!("/sessions/{source}")).contains("summary from the history"));
    let (chapter, anchor) = runbook.split_once('#').unwrap();
    assert!(daemon.text(&format!("/{chapter}")).contains(&format!("id=\"{anchor}\"")));
}

#[system_test]
fn evidence_of_format_1_opens() {
    let folder = Folder::new();
    folder.file("history.sqlite", include_bytes!("../fixtures/history-format-1.sqlite"));
    let mut command = folder.reading(&[], "history.retention = '100years'");
    let daemon = Daemon::start(command.arg("--state-dir").arg(folder.path(""))).ready();
    let id = &daemon.list("/api/v1/history/alerts?kind=LbtSourceExited", "alerts")[0]["id"];
    let stored = &daemon.json(&format!("/api/v1/history/alerts/{id}"))["evidence"]["sessions"][0];
    let page = daemon.text(&format!("/history/alerts/{id}/download"));
    let ladder = format!("Sequence number {}<", stored["worst_losses"][0]["sqn"]);
    for part in [text(&stored["source"]), &ladder, "class=\"strip naks\""] {
        assert!(page.contains(part), "{part}");
    }
}

#[system_test]
fn an_empty_page_says_why() {
    let daemon = sample::daemon(&[], "");
    for (path, status, why) in [
        ("/", 200, "No frame has arrived"),
        ("/receivers", 200, "No NAK has been seen"),
        ("/alerts", 200, "No alert is firing"),
        ("/history", 200, "No alert has fired"),
        ("/?page=last", 400, "cannot be read (page: invalid digit"),
        ("/sessions/none", 404, "has not seen it"),
        ("/receivers/10.0.0.1", 404, "No NAK has come from this host"),
        ("/alerts/0123456789abcdef", 404, "without --state-dir"),
        ("/history/alerts/one/download", 404, "No such alert"),
        ("/docs/none.md", 404, "no chapter of that name"),
    ] {
        let (answer, page) = daemon.request(path);
        assert!(answer == status && page.contains(why), "{path}: {answer}");
    }
}

#[system_test(CHROMIUM)]
fn a_phone_shows_each_event_whole_and_a_wrong_address_as_a_page() {
    let simulated = Simulated::new(EARLY_EXIT);
    let daemon = simulated.daemon();
    let browser = Browser::start();
    browser.emulate_phone();
    browser.open(&format!("{}/history", daemon.url));
    browser.wait_for("sent its first NAK");
    assert!(browser.texts("td:first-child").iter().rev().is_sorted());
    let cells = "[...document.querySelectorAll('td')]";
    let rightmost = format!("Math.max(...{cells}.map(it => it.getBoundingClientRect().right))");
    assert_eq!(browser.eval(&format!("{rightmost} <= innerWidth")), true);

    browser.open(&format!("{}/no/such/page", daemon.url));
    browser.wait_for("No such page");
    browser.click("nav a", "Overview");
    browser.wait_for("Firing alerts");
}
