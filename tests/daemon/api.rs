//! The routes under `/api/v1`.

use serde_json::{Value, json};

use crate::support::reference::{EXITED_SOURCE, RECEIVER, SILENT_SOURCE};
use crate::support::*;

#[system_test(Reference)]
fn the_report_is_that_of_analyze() {
    let report = Daemon::reading(reference_capture()).report();
    reference::assert_counts_and_losses(&report);
    reference::assert_latencies(&report);
    reference::assert_exits(&report);
    assert_eq!(report, analyze(reference_capture()));
}

#[system_test(Reference)]
fn alerts_are_listed_and_logged() {
    let daemon = Daemon::reading(reference_capture());
    for name in ["LbtSourceExited", "LbtHighNcfRatio", "LbtUnrecoveredLoss"] {
        let firing = daemon.firing(name);
        assert!(
            firing.iter().any(|a| a["labels"]["source"] == "10.29.4.121:12091"),
            "{name}: {firing:?}"
        );
        assert!(daemon.log().contains(&format!("{name} firing")), "{}", daemon.log());
    }
    let exited = daemon.firing("LbtSourceExited");
    let exit = exited.iter().find(|alert| alert["labels"]["severity"] == "critical").unwrap();
    assert_eq!(exit["startsAt"], "2022-05-23T20:11:27.433689Z", "the first ICMP error");

    let all = daemon.json("/api/v1/alerts");
    for status in ["firing", "resolved"] {
        let expected: Vec<_> =
            all["alerts"].as_array().unwrap().iter().filter(|a| a["status"] == status).collect();
        assert_eq!(
            daemon.json(&format!("/api/v1/alerts?status={status}")),
            json!({ "alerts": expected, "alerts_omitted": 0 })
        );
    }
}

#[system_test(Reference)]
fn lists_are_filtered_and_paged() {
    let daemon = Daemon::reading(reference_capture());
    let (silent, exited) = (SILENT_SOURCE, EXITED_SOURCE);
    for (list, query, sources, total) in [
        ("sessions", "", &[silent, exited][..], 2),
        ("sessions", "limit=1", &[silent], 2),
        ("sessions", "limit=1&offset=1", &[exited], 2),
        ("sessions", "limit=0", &[], 2),
        ("sessions", "offset=18446744073709551615", &[], 2),
        ("sessions", "state=exited", &[exited], 1),
        ("sessions", "source=f9d74f3e", &[silent], 1),
        ("sessions", "source=f9d74f3e&state=exited", &[], 0),
        ("sessions", "receiver=10.29.4.101", &[silent, exited], 2),
        ("sessions", "receiver=10.29.4.10", &[], 0),
        ("receivers", "", &[exited, silent], 2),
        ("receivers", "offset=1", &[silent], 2),
        ("receivers", "source=10.29.4.121:12090", &[silent], 1),
        ("receivers", "receiver=10.29.4.101:45241", &[exited, silent], 2),
        ("receivers", "receiver=10.29.4.101:45242", &[], 0),
    ] {
        let page = daemon.json(&format!("/api/v1/{list}?{query}"));
        let found: Vec<_> =
            page[list].as_array().unwrap().iter().map(|row| &row["source"]).collect();
        assert_eq!(json!([found, page["total"]]), json!([sources, total]), "{list}?{query}");
    }
    let worst = &daemon.json("/api/v1/receivers")["receivers"][0];
    assert_eq!(
        json!([worst["address"], worst["lost"], worst["unrecovered"]]),
        json!([RECEIVER, 514, 6])
    );
}

#[system_test(Reference)]
fn errors_are_json_and_name_the_cause() {
    let daemon = Daemon::reading(reference_capture());
    for (path, expected_status, cause) in [
        ("/api/v1/session", 404, "no such route"),
        ("/api/v1/sessions?state=dead", 400, "active, idle, silent, exited"),
        ("/api/v1/sessions?sorce=10", 400, "sorce"),
        ("/api/v1/sessions?limit=-1", 400, "limit"),
        ("/api/v1/receivers?limit=10001", 400, "at most 10000"),
        ("/api/v1/receivers?receiver=host", 400, "IPv4"),
        ("/api/v1/alerts?status=on", 400, "firing"),
        ("/api/v1/events?kind=exit", 400, "source_exit"),
        ("/api/v1/events?since=yesterday", 400, "since"),
        ("/api/v1/history/alerts?kind=Exit", 400, "LbtSourceExited"),
        ("/api/v1/history/alerts/999", 404, "no such alert"),
        ("/api/v1/history/alerts/one", 404, "no such alert"),
        ("/api/v1/report?limit=1", 400, "limit"),
    ] {
        let (status, body) = daemon.request(path);
        let error: Value = serde_json::from_str(&body).unwrap();
        assert_eq!(status, expected_status, "{path}");
        assert!(text(&error["error"]).contains(cause), "{path}: {body}");
    }
}

#[system_test(Reference)]
fn the_manual_names_every_field() {
    fn check(value: &Value) {
        value.as_array().into_iter().flatten().for_each(check);
        for (name, field) in value.as_object().into_iter().flatten() {
            let manual = include_str!("../../docs/report.md");
            let mut quoted = manual.split('`').skip(1).step_by(2);
            let named = quoted.any(|path| path.split('.').any(|part| part == name));
            assert!(named, "docs/report.md lacks `{name}`");
            check(field);
        }
    }
    check(&Daemon::reading(reference_capture()).report());
}

#[system_test(Reference)]
fn findings_are_those_of_analyze() {
    let daemon = Daemon::reading(reference_capture());
    let expected = analyze(reference_capture())["findings"].clone();
    assert_eq!(daemon.json("/api/v1/findings")["findings"], expected);
    let exit = "/api/v1/findings?code=source_exit_before_recovery";
    assert_eq!(daemon.list(exit, "findings")[0]["source"], EXITED_SOURCE);
    assert_eq!(daemon.json(&format!("{exit}&source=f9d74f3e"))["total"], 0);
}

#[system_test(Reference)]
fn openapi_has_every_route_and_every_schema() {
    let daemon = Daemon::reading(reference_capture());
    let document = daemon.json("/api/v1/openapi.json");
    let described: Vec<_> = document["paths"].as_object().unwrap().keys().collect();
    let rows = include_str!("../../docs/api.md").lines().filter_map(|row| row.strip_prefix("| `"));
    let routes = rows.filter_map(|row| row.split('`').next());
    let mut routes: Vec<_> = routes.filter(|it| it.starts_with('/') && *it != "/").collect();
    routes.sort();
    assert_eq!(described, routes);
    let blocks = format!("/blocks?source={}&first=0&count=1&block=1", reference::SILENT_SOURCE);
    // A download needs a recording, and is tested with the recorder.
    for path in described.into_iter().filter(|path| !path.ends_with("{file}")) {
        let asked = path.replace("{id}", "1").replace("/stalls", "/stalls?topic=a&at=now");
        let body = daemon.text(&asked.replace("/blocks", &blocks));
        let schema = "/get/responses/200/content/application~1json/schema/$ref";
        let Some(name) = document["paths"][path].pointer(schema) else { continue };
        let schema = document.pointer(&name.as_str().unwrap()[1..]).unwrap();
        if let Some(fields) = schema["properties"].as_object() {
            let body: Value = serde_json::from_str(&body).unwrap();
            assert!(body.as_object().unwrap().keys().eq(fields.keys()), "{path}");
        }
    }
    for rest in document.to_string().split(r##""$ref":"#"##).skip(1) {
        let reference = rest.split('"').next().unwrap();
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
}
