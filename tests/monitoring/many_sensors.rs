//! The dashboards count a source once, however many sensors see it. `promtool` runs their queries
//! on the shipped rules, and on what real sensors export.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::{dashboards, deployed};
use crate::support::*;

/// Two feeds, each with a source that stays and one that exits. One host takes both, and loses
/// packets from the third second on.
const SCENARIO: &str = r#"
    duration = "12s"
    sources = [
        { name = "a", rate = 100, first_host = "10.1.1.10", first_group = "239.1.1.1" },
        { name = "a-exit", rate = 100, first_host = "10.1.1.11", first_group = "239.1.1.2", send_for = "6s", linger = "0s" },
        { name = "b", rate = 150, first_host = "10.1.2.10", first_group = "239.1.2.1" },
        { name = "b-exit", rate = 150, first_host = "10.1.2.11", first_group = "239.1.2.2", send_for = "6s", linger = "0s" },
    ]
    receivers = [{ loss = [{ rate = 0.3, during = { from = "3s", lasts = "3s" } }] }]
"#;
/// A sensor's metrics are those of the capture up to these times, each for this many scrapes.
const STAGES: [(Duration, usize); 3] =
    [(Duration::from_secs(2), 8), (Duration::from_secs(4), 1), (Duration::MAX, 20)];
/// While the losses are in the last minute, and long after.
const DURING: &str = "2m30s";
const AFTER: &str = "5m";

/// Each series with its values, one for each scrape. `_` is a scrape that lacks the series.
type Series = BTreeMap<String, Vec<String>>;

fn scraped(frames: &[Frame], start: Duration) -> Series {
    let all_scrapes = STAGES.iter().map(|(_, scrapes)| scrapes).sum();
    let (mut series, mut done) = (Series::new(), 0);
    for (until, scrapes) in STAGES {
        let file = temp_file(pcap::encode(frames.iter().filter(|it| it.time - start < until)));
        let metrics = Daemon::reading(file.path()).metrics();
        for line in metrics.lines().filter(|line| line.starts_with("lbt_")) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            let values =
                series.entry(name.to_owned()).or_insert_with(|| vec!["_".to_owned(); all_scrapes]);
            values[done..done + scrapes].fill(value.to_owned());
        }
        done += scrapes;
    }
    series.insert("up".to_owned(), vec!["1".to_owned(); all_scrapes]);
    series
}

/// Each sensor has its own `tap`, as those on different mirrors do.
fn input(sensor: &str, series: &Series) -> Vec<Value> {
    let own = format!(r#"job="lbt-sensor",instance="{sensor}",tap="{sensor}""#);
    let labelled = series.iter().map(|(name, values)| {
        let (name, labels) = name.split_once('{').unwrap_or((name, "}"));
        json!({ "series": format!("{name}{{{own},{labels}"), "values": values.join(" ") })
    });
    labelled.collect()
}

fn filled(expr: &str, sensors: &str) -> String {
    let variables = [
        ("$job", ".+"),
        ("$instance", sensors),
        ("$source", "10.1.1.11:14390"),
        ("$receiver", "10.2.1.10"),
        ("$__rate_interval", "1m"),
        ("$__range", "1h"),
    ];
    variables.iter().fold(expr.to_owned(), |expr, (name, value)| expr.replace(name, value))
}

fn case(expr: String, time: &str, value: u64) -> Value {
    json!({ "expr": expr, "eval_time": time, "exp_samples": [{ "labels": "{}", "value": value }] })
}

/// Holds if the query gives something, and gives the same for both sets of sensors.
fn same_figures(expr: &str, sensors: [&str; 2]) -> Value {
    let [a, b] = sensors.map(|sensors| format!("({})", filled(expr, sensors)));
    case(format!("count(abs({a} - {b}) < 1e-9) / count({a} or {b})"), DURING, 1)
}

/// The queries of the traffic, with their dashboard and panel. Those with a line for each sensor
/// are left out.
fn queries() -> Vec<(String, String)> {
    let mut queries = Vec::new();
    for dashboard in dashboards::all().iter().filter(|it| !text(&it["title"]).contains("health")) {
        for panel in list(&dashboard["panels"]) {
            let title = format!("{}: {}", text(&dashboard["uid"]), text(&panel["title"]));
            let targets = list(&panel["targets"]).iter();
            let summed = targets.filter(|it| !text(&it["legendFormat"]).contains("{{instance}}"));
            queries.extend(summed.map(|it| (title.clone(), text(&it["expr"]).to_owned())));
        }
    }
    queries
}

#[system_test(Tool("promtool"))]
fn four_sensors_on_one_feed_count_it_once_and_different_feeds_add_up() {
    let simulated = Simulated::new(SCENARIO);
    let (frames, truth) = (simulated.frames(), simulated.truth());
    let of_subnet = |subnet: u8| {
        // The IP source is at byte 26, and the destination at byte 30.
        let has_it =
            |it: &&Frame| [26, 30].iter().any(|&at| it.bytes[at..at + 3] == [10, 1, subnet]);
        scraped(&Vec::from_iter(frames.iter().filter(has_it).cloned()), frames[0].time)
    };
    let (both, a, b) = (scraped(&frames, frames[0].time), of_subnet(1), of_subnet(2));
    // As if `limits.metric_series` left this sensor only its totals.
    let mut totals = both.clone();
    totals.retain(|name, _| !name.contains("source=\""));
    let sensors = [
        ("1", &both),
        ("2", &both),
        ("3", &both),
        ("4", &both),
        ("a", &a),
        ("b", &b),
        ("totals", &totals),
    ];

    let queries = queries();
    assert!(queries.len() >= 25, "{}", queries.len());
    let mut cases = Vec::new();
    for (_, expr) in &queries {
        cases.extend(["1|2|3|4", "a|b", "1|a|b"].map(|sensors| same_figures(expr, ["1", sensors])));
    }
    let receivers = || list(&truth["sessions"]).iter().flat_map(|it| list(&it["receivers"]));
    let really = |count: &str| receivers().map(|it| it[count].as_u64().unwrap()).sum::<u64>();
    assert!(really("unrecovered") > 0);
    for (panel, value) in
        [("Lost", really("lost")), ("Never recovered", really("unrecovered")), ("Live sessions", 2)]
    {
        let (_, expr) =
            queries.iter().find(|(title, _)| *title == format!("lbt-fleet: {panel}")).unwrap();
        cases.extend(
            ["1|2|3|4", "a|b", "totals"].map(|sensors| case(filled(expr, sensors), AFTER, value)),
        );
    }

    let series = Vec::from_iter(sensors.iter().flat_map(|(name, series)| input(name, series)));
    let tests = json!({
        "rule_files": [deployed("prometheus/lbt-sensor.rules.yml")],
        "evaluation_interval": "15s",
        "tests": [{ "interval": "15s", "input_series": series, "promql_expr_test": cases }],
    });
    let file = simulated.file("cases.yml", serde_yaml_ng::to_string(&tests).unwrap());
    stdout(Command::new("promtool").args(["test", "rules"]).arg(file));
}
