//! A topic name with markup or control characters in it must be shown as plain text.

use std::collections::BTreeSet;

use super::{Browser, exports, write_html};
use crate::support::*;

const MARKUP: &str = "=1\"'><u id=x>&lt;</script>";

fn plant() -> Simulated {
    Simulated::new(
        r#"
        duration = "3s"
        sources = [{ name = "=1\"'><u id=x>&lt;</script>\u001b[2J\r\n\u202e;@x", topics = 2, rate = 200, send_for = "2s", linger = "0s" }]
        receivers = [{ loss = [{ rate = 0.3 }] }]
        "#,
    )
}

fn has_controls(text: &str) -> bool {
    text.contains(['\x1b', '\r', '\u{202e}'])
}

/// Checks that the name has not changed the page's markup. Returns whether the page shows the name.
#[track_caller]
fn check(browser: &Browser) -> bool {
    assert_eq!(browser.eval("document.querySelectorAll('u, #x, [style]').length"), 0);
    assert_eq!(browser.eval("document.scripts.length"), 1);
    assert_eq!(
        browser.eval("document.documentElement.scrollWidth <= innerWidth"),
        true,
        "{}",
        browser.text()
    );
    let text = browser.texts("main").concat();
    assert!(!has_controls(&text), "{text:?}");
    browser.assert_quiet_console();
    text.contains(MARKUP)
}

/// Checks that the Content Security Policy blocks an injected script and an injected style.
#[track_caller]
fn assert_policy_holds(browser: &Browser) {
    browser.eval(
        "document.body.append(document.createRange().createContextualFragment(\
         '<script>window.ran = true</script><p id=styled style=\"order: 7\">'))",
    );
    assert_eq!(
        browser.eval("[window.ran, getComputedStyle(styled).order]"),
        serde_json::json!([null, "0"])
    );
    assert!(browser.console().iter().any(|line| line.contains("Content Security Policy")));
}

/// Follows one link of each kind, on a phone's screen.
#[system_test(CHROMIUM)]
fn on_every_page() {
    let simulated = plant();
    let daemon = simulated.daemon();
    let browser = Browser::start();
    browser.emulate_phone();
    let kind_of = |path: &str| {
        let path = path.replace("?name=", "/1").replace("&at=", "/1");
        let parts =
            path.split('/').map(|part| if part.contains(char::is_numeric) { "*" } else { part });
        parts.collect::<Vec<_>>().join("/")
    };
    let (mut waiting, mut seen, mut naming) = (vec!["/".to_owned()], BTreeSet::new(), Vec::new());
    while let Some(path) = waiting.pop() {
        if !seen.insert(kind_of(&path)) {
            continue;
        }
        let is_page =
            daemon.text(&path).starts_with("<!DOCTYPE html>") && !path.ends_with("download");
        if is_page && !path.starts_with("/docs/") {
            browser.open(&format!("{}{path}", daemon.url));
            naming.extend(check(&browser).then(|| kind_of(&path)));
            let links = browser.eval(
                "[...document.links].filter(it => it.origin == origin).map(it => it.pathname + (/^\\?name=[^&]*(&at=[^&]*)?$/.test(it.search) ? it.search : ''))",
            );
            waiting.extend(serde_json::from_value::<Vec<String>>(links).unwrap());
        }
    }
    naming.sort();
    let expected = [
        "/",
        "/alerts/*",
        "/groups/*",
        "/history",
        "/receivers/*",
        "/sessions/*",
        "/sessions/*/losses/*",
        "/sessions/*/losses/*/*",
        "/topics",
        "/topics/*",
        "/topics/*/*",
    ];
    assert_eq!(naming, expected);
    browser.open(&format!("{}/?q=%22%3E%3Cu%20id=x%3E", daemon.url));
    check(&browser);
    assert_policy_holds(&browser);

    let saved = simulated.file("alert.html", daemon.text("/history/alerts/1/download"));
    let report = write_html(&simulated.capture, &simulated.path("report.html"));
    for url in [format!("file://{}", saved.display()), report] {
        browser.open(&url);
        assert!(check(&browser), "{url}");
        super::assert_links_stay_inside(&browser);
        assert_policy_holds(&browser);
    }
}

#[system_test]
fn in_the_csv_and_the_terminal() {
    let simulated = plant();
    let out = simulated.path("losses.csv");
    let summary = stdout(sensor().arg("analyze").arg(&simulated.capture).arg("--csv").arg(&out));
    assert!(summary.contains("id=x>") && !has_controls(&summary), "{summary:?}");
    let index = &simulated.truth()["sessions"][0]["topics"][0]["index"];
    for flags in [
        format!("why --at 14:30:02.5 --topic {index}"),
        "why --at now --topic id=x".to_owned(),
        "summary".to_owned(),
    ] {
        let said = stdout(&mut simulated.sensor(&format!("{flags} capture.pcap")));
        assert!(
            !has_controls(&said) && (flags.contains("14:30") || said.contains("id=x>")),
            "{said:?}"
        );
    }
    let csv = std::fs::read_to_string(out).unwrap();
    let rows = exports::rows(&csv);
    assert!(!rows.is_empty() && !has_controls(&csv));
    assert_eq!(csv.lines().count(), rows.len() + 1);
    for topics in rows.iter().map(|row| &row["topics"]) {
        assert!(topics.starts_with(&format!("'{MARKUP}")) && topics.contains(";'@x"), "{topics}");
    }
}
