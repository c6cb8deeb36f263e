//! The span of time, the charts, the search and the page of a topic.

use sensor_core::words::count;
use serde_json::json;

use super::browser::SELECT_ALL;
use super::{Browser, ENTER, sources, write_html};
use crate::past::{originals, true_losses};
use crate::support::*;

/// There is loss in the third minute only, and one pause in the 26th.
const PLANT: &str = r#"
    duration = "30m"
    sources = [
        { name = "EQ", rate = 10, topics = 2, idle = [{ from = "25m", lasts = "8s" }] },
        { name = "FX", first_host = "10.1.2.10", rate = 10 },
    ]
    receivers = [{ sources = ["FX"], loss = [{ rate = 0.3, during = { from = "125s", lasts = "40s" } }] }]
"#;

fn choose_span(browser: &Browser, since: &str, until: &str) {
    browser.click("#span summary", "");
    browser.press("#since", "", &format!("{SELECT_ALL}{since}"));
    browser.press("#until", "", &format!("{SELECT_ALL}{until}{ENTER}"));
}

#[system_test(CHROMIUM)]
fn one_span_holds_on_every_page() {
    let simulated = Simulated::new(PLANT);
    let lost = count(true_losses(&simulated.truth()).count() as u64);
    let mut piped = Piped::start(&simulated, "");
    piped.send_until(28 * 60);
    let browser = Browser::start();
    browser.open(&piped.daemon.url);
    assert_eq!(browser.texts("#span summary"), ["Last 15 min"]);
    assert_eq!(browser.texts(".value")[2], "0");

    choose_span(&browser, "14:32", "14:33");
    browser.wait_for("Figures cover 60.0 s from 2026-01-05 14:32:00 UTC");
    assert_eq!(browser.texts(".value")[1..3], ["1,200", &lost]);
    assert_eq!(browser.texts("#sessions tbody td:nth-child(7)"), [&lost, "0"]);
    for (selector, link, arrived) in [
        ("nav a", "Receivers", "Share of all lost"),
        ("td a", "10.2.1.10", "Receiver 10.2.1.10"),
        ("td a", "10.1.2.10", "In this span"),
    ] {
        browser.click(selector, link);
        browser.wait_for(arrived);
        assert_eq!(browser.eval("location.search"), "?since=14:32&until=14:33");
        assert!(browser.texts("td, .value").contains(&lost), "{link}");
    }
    browser.click("nav a", "History");
    browser.wait_for("sent its first NAK");
    assert!(
        browser
            .texts("#events td:first-child")
            .iter()
            .all(|it| it.starts_with("2026-01-05 14:32:"))
    );

    choose_span(&browser, "teatime", "x");
    browser.wait_for("Cannot read the time \"teatime\"");
}

#[system_test(CHROMIUM)]
fn a_chart_shows_values_and_incidents_and_a_drag_zooms() {
    let simulated = Simulated::new(PLANT);
    let daemon = simulated.daemon();
    let browser = Browser::start();
    browser.open(&daemon.url);
    assert_eq!(browser.texts("#span summary"), ["All time"]);
    browser.point(".strip.originals", &[0.5]);
    let readout = browser.texts("#readout").concat();
    assert!(
        readout.starts_with("2026-01-05 14:4") && readout.contains("Originals: 20 packets/s"),
        "{readout}"
    );
    let marked =
        browser.eval("parseFloat(document.querySelector('.lane a[href] rect').getAttribute('x'))");
    assert!((125.0..170.0).contains(&(marked.as_f64().unwrap() * 18.0)), "{marked}");

    browser.point(".strip.originals", &[0.35, 0.25]);
    wait_until("the zoom", || browser.texts("#span summary") != ["All time"]);
    let ends = browser.eval(
        "['since', 'until'].map(it => new URLSearchParams(location.search).get(it).slice(11, 16))",
    );
    assert_eq!(ends, json!(["14:37", "14:40"]));
    assert_eq!(browser.texts(".value")[2], "0");
    browser.assert_quiet_console();
}

#[system_test(CHROMIUM)]
fn the_search_leads_to_a_topic_and_to_why_it_was_stale() {
    let simulated = Simulated::new(PLANT);
    let (daemon, truth) = (simulated.daemon(), simulated.truth());
    let browser = Browser::start();
    browser.open(&format!("{}/history", daemon.url));
    let search = |text: &str| {
        browser.press("#q", "", &format!("{SELECT_ALL}{text}{ENTER}"));
        wait_until("the search", || browser.texts(".title p") == [text]);
    };
    let session = list(&truth["sessions"]).iter().find(|it| it["name"] == "FX").unwrap();
    search(&format!("BOS [{}[7]]", text(&session["source"])));
    assert_eq!(sources(&browser), ["10.1.2.10:14390"]);
    search("10.2.1.10");
    assert_eq!(browser.texts(".matched"), ["receiver 10.2.1.10:45000"]);
    assert_eq!(browser.texts("[data-key='Receiver hosts'] td a"), ["10.2.1.10"]);
    search("no such thing");
    browser.wait_for("Nothing matches");
    browser.back();
    wait_until("the earlier search", || {
        browser.texts(".title p") == ["10.2.1.10"] && browser.eval("q.value") == "10.2.1.10"
    });

    search("eq.0.1");
    assert_eq!(browser.texts(".matched"), ["topic EQ.0.1"]);
    browser.click("[data-key='Topics'] a", "EQ.0.1");
    browser.wait_for("1 stall, the longest of 8.");
    assert_eq!(
        browser.texts("[data-key='Stalls'] td")[2..4],
        ["every subscriber", "the source sent no message"]
    );
    browser.press("#at", "", &format!("14:55:04{ENTER}"));
    browser.wait_for("EQ.0.1 was stalled then");
    choose_span(&browser, "14:40", "14:50");
    browser.wait_for("No subscriber was seen to wait for more than 500 ms");
    browser.assert_quiet_console();
    assert_eq!(daemon.request("/topics?name=absent").0, 404);

    browser.open(&write_html(&simulated.capture, &simulated.path("report.html")));
    browser.click("nav a", "Receivers");
    browser.press("#q", "", "eq.0.1");
    assert_eq!(
        (sources(&browser), browser.texts(".found td:first-child")),
        (vec!["10.1.1.10:14390".to_owned()], vec!["EQ.0.1".to_owned()])
    );
    browser.click(".found a", "EQ.0.1");
    browser.wait_for("1 stall, the longest of 8.");
    browser.assert_quiet_console();
}

#[system_test(CHROMIUM)]
fn the_history_pages_both_ways() {
    let simulated =
        Simulated::new("duration = '2s'\nsources = [{ count = 60, rate = 5, stagger = '10ms' }]");
    let daemon = simulated.daemon();
    let browser = Browser::start();
    browser.open(&format!("{}/history/?from=14:30&to=14:31", daemon.url));
    let rows = || browser.texts("#events tbody tr");
    let turn = |to: &str| {
        let before = rows();
        browser.click("#events .pager a", to);
        eventually("another page", || Some(rows()).filter(|it| !it.is_empty() && *it != before))
    };
    let pages = [rows(), turn("Older"), turn("Older")];
    assert_eq!(pages.each_ref().map(Vec::len), [50, 50, 20]);
    assert_eq!(browser.texts("#events .pager a"), ["Newest", "Newer"]);
    assert_eq!([turn("Newer"), turn("Newer")], [pages[1].clone(), pages[0].clone()]);
    assert_eq!(browser.texts("#events .pager a"), ["Older"]);
}

#[system_test]
fn totals_count_the_sessions_that_aged_out() {
    let simulated = Simulated::from_flags("--scenario churn --duration 170s");
    let all = format!(">{}<", count(originals(&simulated.frames()).count() as u64));
    let config = "engine.session_retention = '10s'\nlimits.sessions = 128";
    let daemon = Daemon::reading_with(&simulated.capture, config);
    assert!(daemon.report()["sessions_omitted"].as_u64() > Some(20));
    simulated.file("config.toml", config);
    let truth = simulated.truth();
    let sessions =
        list(&truth["sessions"]).iter().filter(|it| it["data"]["originals"] != 0).count();
    for page in [
        daemon.text("/"),
        stdout(&mut simulated.sensor("analyze capture.pcap --config config.toml --html -")),
    ] {
        assert!(page.contains(&all), "{all}");
        assert!(page.contains(&format!("Sessions</dt><dd class=\"value\">{}<", sessions)));
    }
}
