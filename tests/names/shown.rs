//! Names and labels in findings, tables and searches.

use serde_json::{Value, json};

use crate::pages::exports::rows;
use crate::support::*;

/// The first source exits and leaves losses at 10.2.1.10. The second has no entry of its own, and
/// 10.2.2.10 loses its packets. The third has no entry at all.
const SCENARIO: &str = r#"
    duration = "4s"
    sources = [
        { name = "eq", rate = 200, send_for = "2s", linger = "0s" },
        { name = "fx", rate = 200, first_host = "10.1.2.10" },
        { name = "other", rate = 20, first_host = "10.3.1.10" },
    ]
    receivers = [
        { sources = ["eq"], loss = [{ rate = 0.3 }] },
        { sources = ["fx"], first_host = "10.2.2.10", loss = [{ rate = 0.05 }] },
    ]
"#;
const INVENTORY: &str = r#"
    entries = [
        { address = "10.1.0.0/16", labels = { team = "market-data" } },
        { name = "equities-a", address = "10.1.1.10:14390", labels = { desk = "cash" } },
        { name = "currencies", topic = "fx*" },
        { name = "algo-1", address = "10.2.1.10", labels = { team = "trading" } },
        { address = "10.2.2.10", labels = { rack = "r7" } },
    ]
"#;

fn plant(inventory: &str) -> Simulated {
    let plant = Simulated::new(SCENARIO);
    plant.file("inventory.toml", inventory);
    plant.file("config.toml", "inventory.file = 'inventory.toml'");
    plant
}

fn analyzed(plant: &Simulated, flags: &str) -> String {
    stdout(&mut plant.sensor(&format!("analyze capture.pcap --config config.toml {flags}")))
}

fn daemon(plant: &Simulated) -> Daemon {
    Daemon::start(&mut plant.sensor("run --read capture.pcap --config config.toml")).ready()
}

/// The host in each source string.
fn hosts<'a>(sources: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut hosts =
        Vec::from_iter(sources.into_iter().map(|it| it.split(':').nth(1).unwrap().to_owned()));
    hosts.sort();
    hosts.dedup();
    hosts
}

#[system_test]
fn in_the_json_the_text_and_the_csv() {
    let plant = plant(INVENTORY);
    let equities =
        json!({ "names": ["equities-a"], "labels": { "desk": "cash", "team": "market-data" } });
    let algo = json!({ "names": ["algo-1"], "labels": { "team": "trading" } });
    let report: Value = serde_json::from_str(&analyzed(&plant, "--json")).unwrap();
    let sessions = &report["sessions"];
    assert_eq!(
        [&sessions[0]["inventory"], &sessions[0]["receivers"][0]["inventory"]],
        [&equities, &algo]
    );
    assert_eq!(sessions[1]["inventory"]["names"], json!(["currencies"]));
    assert_eq!(sessions[2]["inventory"], json!({ "names": [], "labels": {} }));
    for finding in
        list(&report["findings"]).iter().filter(|it| it["source"] == sessions[0]["source"])
    {
        assert_eq!(finding["source_inventory"], equities);
        let words = [text(&finding["summary"]), text(&finding["evidence"])].concat();
        assert!(words.contains("10.1.1.10:14390 [equities-a]"), "{finding}");
        if !finding["receiver"].is_null() {
            assert!(
                finding["receiver_inventory"] == algo && words.contains("[algo-1]"),
                "{finding}"
            );
        }
    }

    let summary = analyzed(&plant, "");
    assert!(summary.contains("Source 10.1.1.10:14390 [equities-a] exited"), "{summary}");
    for row in [
        ["10.1.2.10:14390", "currencies"],
        ["10.3.1.10:14390", "-"],
        ["10.2.1.10", "algo-1"],
        ["10.2.2.10", "rack=r7"],
    ] {
        assert!(
            summary.lines().any(|it| it.split_whitespace().take(2).eq(row)),
            "{row:?}: {summary}"
        );
    }

    let csv = analyzed(&plant, "--csv -");
    let header =
        "met_ncf,recovery_seconds,source_names,source_labels,receiver_names,receiver_labels";
    assert!(csv.lines().next().unwrap().ends_with(header));
    let cells = rows(&csv).into_iter().map(|row| {
        ["source_names", "source_labels", "receiver_names", "receiver_labels"]
            .map(|it| &*row[it])
            .join(",")
    });
    assert_eq!(
        Vec::from_iter(std::collections::BTreeSet::from_iter(cells)),
        [
            "currencies,team=market-data,,rack=r7",
            "equities-a,desk=cash|team=market-data,algo-1,team=trading"
        ]
    );
}

#[system_test]
fn the_api_and_the_session_search_select_by_them() {
    let plant = plant(INVENTORY);
    let daemon = daemon(&plant);
    let (equities, currencies) = (&["10.1.1.10"][..], &["10.1.2.10"][..]);
    for (query, expected) in [
        ("name=equities-a", equities),
        ("name=algo-1", equities),
        ("name=currencies", currencies),
        ("label=rack=r7", currencies),
        ("label=team=market-data", &["10.1.1.10", "10.1.2.10"]),
        ("label=team=market-data&name=algo-1", equities),
        ("label=rack=r7&name=algo-1", &[]),
        ("name=equities", &[]),
    ] {
        for route in ["sessions", "receivers", "findings"] {
            let found = daemon.list(&format!("/api/v1/{route}?{query}"), route);
            assert_eq!(
                hosts(found.iter().map(|it| text(&it["source"]))),
                expected,
                "{route}?{query}"
            );
        }
    }
    let (status, error) = daemon.request("/api/v1/sessions?label=trading");
    assert!(status == 400 && error.contains("team=trading"), "{error}");

    for (words, expected) in [
        ("EQUITIES", equities),
        ("team%3Dtrading", equities),
        ("market-data+r7", currencies),
        ("desk%3Dfx", &[]),
    ] {
        let page = daemon.text(&format!("/?q={words}"));
        let sessions = page.split("<tr data-key=\"").filter(|it| it.starts_with("LBTRM"));
        assert_eq!(hosts(sessions), expected, "{words}");
    }
    let source = text(&daemon.report()["sessions"][0]["source"]).to_owned();
    for path in ["/".to_owned(), format!("/sessions/{source}"), "/receivers/10.2.1.10".to_owned()] {
        let page = daemon.text(&path);
        assert!(page.contains(">equities-a<") && page.contains(">algo-1<"), "{path}");
    }
}

#[system_test]
fn a_reload_renames_sources_and_receivers() {
    let plant = Simulated::new(
        "duration = '5s'\nsources = [{ rate = 200 }]\nreceivers = [{ loss = [{ rate = 0.1 }] }]",
    );
    plant.file("inventory.toml", INVENTORY);
    let config = format!("inventory.file = {:?}", plant.path("inventory.toml"));
    let mut piped = Piped::start(&plant, &config);
    piped.send_until(2);
    let names = |daemon: &Daemon| {
        let session = &daemon.report()["sessions"][0];
        json!([session["inventory"]["names"], session["receivers"][0]["inventory"]["names"]])
    };
    wait_until("the first names", || names(&piped.daemon) == json!([["equities-a"], ["algo-1"]]));
    plant.file(
        "inventory.toml",
        INVENTORY.replace("equities-a", "cash-a").replace("algo-1", "algo-2"),
    );
    piped.daemon.reload();
    assert_eq!(names(&piped.finish()), json!([["cash-a"], ["algo-2"]]));
}

#[system_test]
fn an_odd_name_stays_text() {
    let name = format!(r"=1<u id=x>\u001b[2J\nsource x {}", "é".repeat(200));
    let plant = plant(&format!(r#"entries = [{{ name = "{name}", address = "10.0.0.0/8" }}]"#));
    let summary = analyzed(&plant, "");
    let is_plain = |line: &str| line.chars().count() <= 100 && !line.starts_with("source x");
    assert!(summary.contains("=1<u id") && !summary.contains('\x1b'), "{summary}");
    assert!(summary.lines().all(is_plain) && summary.lines().count() <= 40, "{summary}");
    assert!(
        rows(&analyzed(&plant, "--csv -"))[0]["source_names"]
            .starts_with(r"'=1<u id=x>\u{1b}[2J\n")
    );
    let page = analyzed(&plant, "--html -");
    assert!(page.contains("=1&lt;u id=x&gt;") && !page.contains("<u id=x>"));
    let report: Value = serde_json::from_str(&analyzed(&plant, "--json")).unwrap();
    assert!(list(&report["findings"]).iter().all(|it| !text(&it["remedy"]).contains("source x")));
}
