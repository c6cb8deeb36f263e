//! Checks the dashboards by the rules of Grafana's dashboard linter, which Debian does not package.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{deployed, deployed_text};

const UNITS: [&str; 8] = ["s", "pps", "bytes", "ops", "percentunit", "bps", "short", "none"];

pub fn all() -> Vec<Value> {
    let files = std::fs::read_dir(deployed("grafana/dashboards")).unwrap();
    let read = |file: std::fs::DirEntry| std::fs::read(file.path()).unwrap();
    files.map(|file| serde_json::from_slice(&read(file.unwrap())).unwrap()).collect()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Each metric name in `expr`, as (the text before it, the name, the text after it).
pub fn metrics(expr: &str) -> Vec<(&str, &str, &str)> {
    let is_name = |letter: char| letter.is_ascii_alphanumeric() || "_:".contains(letter);
    let names = expr.split(|letter| !is_name(letter));
    let names = names.filter(|name| name.contains("lbt_") || *name == "up");
    let start = |name: &str| name.as_ptr().addr() - expr.as_ptr().addr();
    names.map(|name| (&expr[..start(name)], name, &expr[start(name) + name.len()..])).collect()
}

#[system_test]
fn dashboards_keep_the_linters_rules() {
    let dashboards = all();
    let uids: BTreeSet<_> = dashboards.iter().map(|dashboard| text(&dashboard["uid"])).collect();
    assert_eq!(uids.len(), 5);
    let datasource = json!({ "type": "prometheus", "uid": "${datasource}" });
    for dashboard in &dashboards {
        assert!((8..=40).contains(&text(&dashboard["uid"]).len()) && dashboard["id"].is_null());
        assert!(dashboard["editable"] == false && dashboard["schemaVersion"] == 36);
        let variables = list(&dashboard["templating"]["list"]);
        let first = json!({
            "name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus",
        });
        assert_eq!(variables[0], first);
        for (variable, label) in variables[1..].iter().zip(["Job", "Instance"]) {
            assert!(variable["label"] == label && variable["name"] == label.to_lowercase());
            assert!(variable["multi"] == true && variable["allValue"] == ".+");
        }
        assert!(
            variables[1..].iter().all(|it| it["datasource"] == datasource && it["refresh"] == 2)
        );

        let mut ids = BTreeSet::new();
        for panel in list(&dashboard["panels"]) {
            let (title, defaults) = (text(&panel["title"]), &panel["fieldConfig"]["defaults"]);
            assert!(ids.insert(panel["id"].as_u64().unwrap()), "{title}");
            assert!(!title.is_empty() && !text(&panel["description"]).is_empty(), "{title}");
            assert!(UNITS.contains(&text(&defaults["unit"])), "{title}");
            assert!(panel["datasource"] == datasource && !list(&panel["targets"]).is_empty());
            for link in list(&defaults["links"]) {
                assert!(uids.contains(text(&link["url"]).split(['/', '?']).nth(2).unwrap()));
            }
            list(&panel["targets"]).iter().for_each(|target| lint(text(&target["expr"])));
        }
    }
}

fn lint(expr: &str) {
    assert!(!metrics(expr).is_empty(), "{expr}");
    for (before, name, after) in metrics(expr) {
        assert!(after.starts_with(r#"{job=~"$job", instance=~"$instance""#), "{expr}");
        let is_rate = before.ends_with("rate(");
        assert!(!name.ends_with("_total") || is_rate || before.ends_with("increase("), "{expr}");
        let range = after.split_once('}').unwrap().1;
        assert!(!is_rate || range.starts_with("[$__rate_interval]"), "{expr}");
    }
}

#[system_test]
fn provisioning_agrees_with_the_scrape_job() {
    let yaml = |path| serde_yaml_ng::from_str::<Value>(&deployed_text(path)).unwrap();
    let source = &yaml("grafana/provisioning/datasources/lbt-sensor.yml")["datasources"][0];
    let job = &yaml("prometheus/prometheus.yml")["scrape_configs"][0];
    assert_eq!(source["jsonData"]["timeInterval"], job["scrape_interval"].as_str().unwrap());
    let provider = &yaml("grafana/provisioning/dashboards/lbt-sensor.yml")["providers"][0];
    let installed = text(&provider["options"]["path"]).strip_prefix("/usr/share/lbt-sensor/");
    assert!(deployed(installed.unwrap()).join("fleet.json").is_file());
}
