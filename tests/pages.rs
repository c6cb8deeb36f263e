//! The pages, the one-file report and the CSV.

mod alerts;
mod browser;
pub mod exports;
mod ladders;
mod live;
mod order;
mod time;
mod wire_text;

use std::path::Path;

use crate::support::reference::{EXITED_SOURCE, UNRECOVERED};
use crate::support::*;
use browser::{Browser, ENTER};

/// Returns the file's URL.
fn write_html(capture: &Path, out: &Path) -> String {
    stdout(sensor().arg("analyze").arg(capture).arg("--html").arg(out));
    format!("file://{}", out.display())
}

fn sources(browser: &Browser) -> Vec<String> {
    browser.texts("#sessions tbody td:first-child a")
}

/// Clicks from the overview of the reference capture to the ladder diagram of one loss. The
/// expected frame numbers come from tshark.
fn click_to_the_ladder_diagram(browser: &Browser) {
    assert!(browser.texts(".finding summary")[0].contains("exited before recovery"));
    assert_eq!(sources(browser), ["10.29.4.121:12091", "10.29.4.121:12090"]);
    browser.click("#sessions th > *", "NCF ratio");
    assert_eq!(sources(browser), ["10.29.4.121:12090", "10.29.4.121:12091"]);
    browser.press("#q", "", &format!("MULTI.1 exited{ENTER}"));
    wait_until("the search", || sources(browser) == ["10.29.4.121:12091"]);

    browser.press("#sessions a", "10.29.4.121:12091", ENTER);
    browser.wait_for(EXITED_SOURCE);
    assert_eq!(browser.texts(".value")[..5], ["5,000", "514", "6", "8.0%", "72 ms"]);
    assert_eq!(browser.texts("svg.strip").len(), 4);
    let bars = browser.texts(".bars td:nth-child(n + 3)");
    assert_eq!(bars.iter().map(|it| it.parse::<u32>().unwrap()).sum::<u32>(), 508);
    assert_eq!(
        browser.texts("[data-key='Worst losses'] td:first-child")[..6],
        UNRECOVERED.map(|it| it.to_string())
    );
    assert!(browser.texts("[data-key='Events'] td").contains(&"source exit".to_owned()));

    browser.click("a", "4894");
    browser.wait_for("Sequence number 4894");
    let rungs = [
        "Original, lost",
        "Next packet",
        "NAK",
        "Retransmission, lost",
        "NAK",
        "NCF (ignored)",
        "Source gone",
    ];
    assert_eq!(browser.texts(".ladder .name")[2..], rungs);
    assert_eq!(browser.texts("td.n")[2..], ["11758", "11759", "11871", "11872", "11926"]);
    assert!(browser.text().contains("29west.example.multi.0 misses 53 messages"));

    browser.click("a", "10.29.4.101");
    browser.wait_for("Receiver 10.29.4.101");
    assert_eq!(browser.texts(".value")[..3], ["1,001", "995", "6"]);
    browser.click("a", "stranded_messages");
    browser.wait_for("delivery_control_loss_check_interval");
    assert_eq!(browser.texts(":is(h1, h2):target, :target h1"), ["stranded_messages"]);
    browser.assert_quiet_console();
}

#[system_test(CHROMIUM, Reference)]
fn the_overview_leads_to_the_ladder() {
    let daemon = Daemon::reading(reference_capture());
    let browser = Browser::start();
    browser.open(&daemon.url);
    assert!(browser.texts("h1")[0].starts_with("Source 10.29.4.121:12091 exited"));
    click_to_the_ladder_diagram(&browser);
}

#[system_test(CHROMIUM, Reference)]
fn the_file_does_so_with_no_network() {
    let folder = tempfile::tempdir().unwrap();
    let url = write_html(&reference_capture(), &folder.path().join("report.html"));
    let browser = Browser::start();
    browser.go_offline();
    browser.open(&url);
    assert_eq!(browser.texts("h1"), ["Receivers never recovered 6 of 1,001 lost packets"]);
    click_to_the_ladder_diagram(&browser);
    assert_eq!(browser.eval("performance.getEntriesByType('resource').length"), 0);
    assert_links_stay_inside(&browser);
}

#[track_caller]
fn assert_links_stay_inside(browser: &Browser) {
    let broken_links = "[...document.links].map(it => it.getAttribute('href')).filter(it => !document.getElementById(it.slice(1)))";
    assert_eq!(browser.eval(broken_links), serde_json::json!([]));
}
