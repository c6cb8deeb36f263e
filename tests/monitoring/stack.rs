//! Two sensors on one tap, through XDP, with Prometheus and Alertmanager behind them.

use std::time::Instant;

use super::dashboards::{self, list, metrics, text};
use super::servers::{ALERTMANAGER_URL, Server, WINDOW};
use crate::support::webhook::Hook;
use crate::support::*;

/// One source exits and leaves losses. The other stays, and its receiver loses a single burst.
const SCENARIO: &str = r#"
    duration = "9s"
    subscribers = [{ topics = ["staying.0.0"], groups = ["224.10.10.10"] }]
    sources = [
        { name = "leaving", rate = 200, send_for = "3s", linger = "0s" },
        { name = "staying", rate = 200, first_host = "10.1.1.20" },
    ]
    [[receivers]]
    sources = ["leaving"]
    loss = [{ rate = 0.3 }]
    [[receivers]]
    sources = ["staying"]
    first_host = "10.2.1.20"
    loss = [{ rate = 1.0, during = { from = "4s", lasts = "50ms" } }]
"#;
const LEAVING: [&str; 2] = ["10.1.1.10:14390", "10.2.1.10"];
const STAYING: [&str; 2] = ["10.1.1.20:14390", "10.2.1.20"];

#[system_test(Root, IP, Tool("prometheus"), ALERTMANAGER)]
fn an_exit_pages_once_and_every_query_has_data() {
    let folder = Simulated::new(SCENARIO);
    let (frames, truth) = (folder.frames(), folder.truth());
    let staying =
        list(&truth["sessions"]).iter().find(|it| text(&it["source"]).contains(STAYING[0]));
    let burst = staying.unwrap()["receivers"][0]["lost"].as_f64().unwrap();

    with_mirror(|switch| {
        let ports = [switch, &add_pair("mirror2", "switch2")];
        let hook = Hook::on(5001, None);
        let sensors = [MIRROR, "mirror2"].map(|interface| {
            let mut command = folder.run("alerts.hold = '4s'");
            command.args(["-i", interface, "--alertmanager", ALERTMANAGER_URL]);
            Daemon::start(command.arg("--state-dir").arg(folder.path(interface))).ready()
        });
        let instances = sensors.each_ref().map(|it| it.url.trim_start_matches("http://"));
        let prometheus = Server::prometheus(&folder, &instances);
        let scraped = format!("count(lbt_sensor_build_info offset {WINDOW}) == 2");
        eventually("a window of scrapes", || prometheus.values(&scraped).get(3).copied());
        let on_both = |what: &str, name: &str, holds: fn(f64) -> bool| {
            let holds = |sensor: &Daemon| holds(metric(&sensor.metrics(), name, &[]));
            wait_until(what, || sensors.iter().all(holds));
        };

        let _alertmanager = std::thread::scope(|scope| {
            scope.spawn(|| {
                let start = Instant::now();
                for frame in &frames {
                    std::thread::sleep(
                        (frame.time - frames[0].time).saturating_sub(start.elapsed()),
                    );
                    ports.iter().for_each(|port| port.send(&frame.bytes));
                }
            });
            for sensor in &sensors {
                eventually("the exit", || sensor.firing("LbtSourceExited").pop());
            }
            on_both("a failure", "lbt_sensor_notifications_failed_total", |count| count > 0.0);
            Server::alertmanager(&folder)
        });

        let pages = || {
            let pages = hook.messages("LbtSourceExited").into_iter().map(|page| {
                assert_eq!((&*page.path, list(&page.body["alerts"]).len()), ("/page", 1));
                assert_eq!(page.body["commonLabels"]["source"], LEAVING[0]);
                text(&page.body["status"]).to_owned()
            });
            pages.collect::<Vec<_>>()
        };
        eventually("two pages", || pages().get(1).cloned());
        on_both("deliveries", "lbt_sensor_notifications_sent_total", |count| count >= 2.0);
        on_both("empty queues", "lbt_sensor_notifications_queued", |count| count == 0.0);

        assert_dashboards_have_data(&prometheus, burst);
        assert_rules_have_data(&prometheus);
        assert_eq!(pages(), ["firing", "resolved"]);
    });
}

fn filled(expr: &str, [source, receiver]: [&str; 2]) -> String {
    let variables = [
        ("$job", ".+"),
        ("$instance", ".+"),
        ("$source", source),
        ("$receiver", receiver),
        ("$__rate_interval", "2s"),
        ("$__range", "2m"),
    ];
    variables.iter().fold(expr.to_owned(), |expr, (name, value)| expr.replace(name, value))
}

fn assert_dashboards_have_data(prometheus: &Server, burst: f64) {
    let mut showing_the_burst = 0;
    for dashboard in dashboards::all() {
        for variable in &list(&dashboard["templating"]["list"])[1..] {
            let query = text(&variable["query"]).strip_prefix("label_values(").unwrap();
            let (selector, label) = query.trim_end_matches(')').rsplit_once(", ").unwrap();
            let path = format!("/api/v1/label/{label}/values");
            let values = prometheus.get(&path, &[("match[]", &filled(selector, LEAVING))]).unwrap();
            assert!(!list(&values["data"]).is_empty(), "no data: {query}");
        }
        for panel in list(&dashboard["panels"]) {
            for expr in list(&panel["targets"]).iter().map(|target| text(&target["expr"])) {
                assert!(!prometheus.values(&filled(expr, LEAVING)).is_empty(), "no data: {expr}");
                let is_of_one = expr.contains("$source") || expr.contains("$receiver");
                if is_of_one && text(&panel["title"]).starts_with("Lost") {
                    let shown = prometheus.values(&filled(expr, STAYING));
                    let peak = shown.into_iter().fold(0.0, f64::max);
                    // The peak may be above the burst: a scrape may fall within it, and increase()
                    // extrapolates.
                    assert!((burst..burst * 1.5).contains(&peak), "{peak} of {burst}: {expr}");
                    showing_the_burst += 1;
                }
            }
        }
    }
    assert_eq!(showing_the_burst, 3);
}

/// An alert's query returns nothing until the alert fires, so this checks each metric in the query.
fn assert_rules_have_data(prometheus: &Server) {
    let answer = prometheus.get("/api/v1/rules", &[]).unwrap();
    let groups = list(&answer["data"]["groups"]);
    assert_eq!(groups.len(), 2);
    for rule in groups.iter().flat_map(|group| list(&group["rules"])) {
        assert_eq!(rule["health"], "ok", "{rule}");
        let recorded = (rule["type"] == "recording").then(|| text(&rule["name"]));
        for name in metrics(text(&rule["query"])).iter().map(|it| it.1).chain(recorded) {
            assert!(!prometheus.values(name).is_empty(), "no data: {name}");
        }
    }
}
