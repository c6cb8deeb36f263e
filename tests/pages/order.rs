//! What comes first on a page, and what a sort does.

use serde_json::json;

use super::browser::PASTE;
use super::{Browser, sources, write_html};
use crate::support::*;

#[system_test(CHROMIUM)]
fn ties_have_the_worst_first_and_numbers_in_names_sort_by_value() {
    let simulated = Simulated::new(
        r#"
        duration = "9s"
        sources = [{ name = "topic", count = 11, rate = 20 }, { name = "z", first_host = "10.1.2.10", rate = 20 }]
        receivers = [{ sources = ["z"], loss = [{ rate = 0.1, during = { lasts = "2s" } }] }]
        "#,
    );
    let mut piped = Piped::start(&simulated, "");
    piped.send_until(8);
    let browser = Browser::start();
    let sort = |heading: &str, order: &str| {
        browser.click("#sessions th > *", heading);
        wait_until("the sort", || browser.texts(&format!("th[aria-sort={order}]")) == [heading]);
    };
    for url in
        [write_html(&simulated.capture, &simulated.path("report.html")), piped.daemon.url.clone()]
    {
        browser.open(&url);
        sort("Topics", "ascending");
        assert_eq!(browser.texts("#sessions td:nth-child(4)")[9..11], ["topic.9.0", "topic.10.0"]);
        for order in ["descending", "ascending"] {
            sort("Unrecovered", order);
            assert_eq!(sources(&browser)[0], "10.1.2.10:14390");
        }
    }
    browser.click("#pause", "Pause");
    sort("Source", "ascending");
    assert_eq!(browser.texts("#pause"), ["Paused: resume"]);
}

#[system_test(CHROMIUM)]
fn a_phone_shows_the_headlines_remedy_at_once_and_can_copy_it() {
    let browser = Browser::start();
    browser.emulate_phone();
    for (name, headline, code) in [
        ("exit", "exited", "source_exit_before_recovery"),
        ("small-window", "lost data", "window_too_small"),
        ("slow-receiver", "lost data", "unrecovered_loss"),
        ("nak-storm", "NAK storm", "nak_storm"),
    ] {
        let simulated = Simulated::from_flags(&format!("--no-loss-list --scenario {name}"));
        let daemon = simulated.daemon();
        browser.open(&daemon.url);
        let unfolded = browser
            .eval("[...document.querySelectorAll('.finding[open]')].map(it => it.dataset.key)");
        let shown = browser.texts("h1").concat();
        assert!(shown.contains(headline) && unfolded == json!([code]), "{shown}: {unfolded}");
        assert_eq!(
            browser.eval(
                "document.querySelector('[open] .remedy').getBoundingClientRect().top < innerHeight"
            ),
            true
        );

        browser.click("[open] .copy", "Copy");
        browser.press("#q", "", PASTE);
        assert_eq!(
            browser.eval("q.value").as_str().unwrap().trim(),
            browser.texts("[open] pre")[0].replace('\n', " ").trim()
        );
    }
}

#[system_test(CHROMIUM)]
fn a_phone_shows_the_manuals_chapters_first_and_its_tables_whole() {
    let (daemon, browser) = (sample::daemon(&[], ""), Browser::start());
    browser.emulate_phone();
    for chapter in ["docs/", "docs/performance.md/", "docs/metrics.md"] {
        browser.open(&format!("{}/{chapter}", daemon.url));
        let place = |selector, edge| {
            format!(
                "...[...document.querySelectorAll('{selector}')].map(it => it.getBoundingClientRect().{edge})"
            )
        };
        assert_eq!(
            browser.eval(&format!("Math.max({}) <= innerWidth", place("td", "right"))),
            true
        );
        assert_eq!(
            browser.eval(&format!(
                "Math.max({}) < Math.min({})",
                place(".manual nav a", "top"),
                place("article", "top")
            )),
            true
        );
        assert_eq!(browser.eval("document.querySelector('td').dataset.name == document.querySelector('th').textContent"), true);
    }
}

#[system_test(CHROMIUM)]
fn a_hosts_page_has_one_row_for_each_session_and_their_sum() {
    let simulated = Simulated::new(
        "duration = '5s'\nsources = [{ count = 2, rate = 100 }]\nreceivers = [{ count = 3, per_host = 3, shared_loss = [{ rate = 0.05 }] }]",
    );
    let (daemon, truth, browser) = (simulated.daemon(), simulated.truth(), Browser::start());
    browser.open(&format!("{}/receivers/10.2.1.10", daemon.url));
    let of_session = |it| list(it).iter().map(|it| it["lost"].as_u64().unwrap()).sum::<u64>();
    let mut lost =
        Vec::from_iter(list(&truth["sessions"]).iter().map(|it| of_session(&it["receivers"])));
    lost.sort_by(|a, b| b.cmp(a));
    lost.push(lost.iter().sum());
    assert_eq!(
        browser.texts("[data-key='Sessions'] td:nth-child(2)"),
        Vec::from_iter(lost.iter().map(u64::to_string))
    );
    let rows = browser.texts("[data-key='Worst losses'] tbody tr");
    assert_eq!(std::collections::BTreeSet::from_iter(&rows).len(), rows.len());
}
