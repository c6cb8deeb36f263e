//! The figures of `summary`.

use serde_json::{Value, json};

use super::*;
use crate::pages::exports::rows;

const PLANT: &str = r#"
    duration = "6m"
    [[sources]]
    name = "eq"
    count = 3
    rate = 60
    bursts = { rate = 600, during = { from = "59s", lasts = "2s", every = "1m" } }
    [[sources]]
    name = "fx"
    first_host = "10.1.2.10"
    rate = 100
    send_for = "100s"
    linger = "0s"
    restart = { after = "10s", new_port = true }
    [[receivers]]
    loss = [{ rate = 0.02, during = { lasts = "340s" } }, { rate = 0.5, during = { from = "99s", lasts = "1s" } }]
"#;
const INVENTORY: &str = r#"
    [[entries]]
    address = "10.1.1.0/24"
    labels = { desk = "equities" }
    [[entries]]
    address = "10.1.2.0/24"
    labels = { desk = "=fx" }
"#;

fn plant() -> Simulated {
    let simulated = Simulated::new(PLANT);
    simulated.file("plant.toml", INVENTORY);
    simulated.file("config.toml", "inventory.file = 'plant.toml'");
    simulated
}

/// `subnet` is the third byte of the sources' addresses. A loss counts in its first NAK's minute.
#[track_caller]
fn assert_true(
    found: &Value,
    (truth, frames): (&Value, &[Frame]),
    minutes: std::ops::Range<u32>,
    subnet: Option<u8>,
) {
    let is_in = |seconds: f64| minutes.contains(&((seconds / 60.0) as u32));
    let is_of = |session: &Value| {
        subnet.is_none_or(|it| text(&session["source"]).starts_with(&format!("LBTRM:10.1.{it}.")))
    };
    let losses = true_losses(truth)
        .filter(|[session, _, loss]| is_of(session) && is_in(number(&loss["naks"][0])));
    let losses = Vec::from_iter(losses.map(|[.., loss]| loss));
    let sent = originals(frames)
        .filter(|it| subnet.is_none_or(|subnet| it.0 == subnet) && is_in(it.1))
        .count();
    let unrecovered = losses.iter().filter(|it| it["outcome"] == "unrecovered").count();
    let mut latencies = Vec::from_iter(losses.iter().filter_map(|it| it["latency"].as_f64()));
    latencies.sort_by(f64::total_cmp);
    let recovery = &found["recovery_seconds"];
    assert_eq!(
        json!([found["originals"], found["lost"], found["unrecovered"], recovery["count"]]),
        json!([sent, losses.len(), unrecovered, latencies.len()]),
        "{minutes:?}"
    );
    for (name, percent) in [("p50", 50), ("p99", 99), ("max", 100)] {
        let exact = latencies[(latencies.len() * percent).div_ceil(100) - 1];
        assert!(
            (number(&recovery[name]) / exact - 1.0).abs() < 0.05,
            "{minutes:?} {name}: {recovery}, not {exact}"
        );
    }
}

#[system_test]
fn any_whole_minutes_equal_the_truth_from_the_file_and_from_the_daemon() {
    let simulated = plant();
    let (truth, frames) = (simulated.truth(), simulated.frames());
    assert!(true_losses(&truth).any(|[.., loss]| loss["outcome"] == "unrecovered"));
    let daemon = Daemon::start(
        &mut simulated.sensor("run --read capture.pcap --config config.toml --threads 3"),
    )
    .ready();
    for (first, end) in (0..6).flat_map(|first| (first + 1..=6).map(move |end| (first, end))) {
        let [since, until] = [first, end].map(|it| time(f64::from(it) * 60.0));
        let found = daemon.json(&format!("/api/v1/summary?since={since}&until={until}&by=desk"));
        assert_true(&found, (&truth, &frames), first..end, None);
        for (desk, subnet) in [("equities", 1), ("=fx", 2)] {
            let row = list(&found["rows"]).iter().find(|it| it["value"] == desk).unwrap();
            assert_true(row, (&truth, &frames), first..end, Some(subnet));
        }
        if first == 1 || end == 1 {
            let flags = format!("--json --since {since} --until {until} --by desk");
            let of_file = json(
                &mut simulated
                    .sensor(&format!("summary capture.pcap --config config.toml {flags}")),
            );
            sample::assert_same(&of_file, &found, &["incidents"], &flags);
            assert_eq!(
                json(&mut simulated.sensor(&format!("summary {} {flags}", daemon.url))),
                found
            );
        }
    }
}

#[system_test]
fn the_minute_under_way_counts_before_it_is_stored() {
    let simulated = plant();
    let mut piped = Piped::start(&simulated, "");
    piped.send_until(90);
    let sent = |until| originals(&simulated.frames()).filter(|it| it.1 < until).count() as u64;
    let (least, most) = (sent(87.0), sent(91.0));
    let summary = eventually("the counts", || {
        Some(piped.daemon.json("/api/v1/summary"))
            .filter(|it| it["originals"].as_u64() >= Some(least))
    });
    assert!(
        summary["originals"].as_u64() <= Some(most) && summary["blind_seconds"] == 0.0,
        "{summary}"
    );
}

#[system_test]
fn a_file_that_is_read_twice_counts_once_and_a_gap_is_blind() {
    let simulated = plant();
    let frames = simulated.frames();
    let during = |seconds: std::ops::Range<u64>| {
        frames.iter().filter(move |it| seconds.contains(&(it.time.as_secs() - START)))
    };
    pcap::write(simulated.path("a.pcap"), during(0..120));
    pcap::write(simulated.path("b.pcap"), during(180..u64::MAX));
    let read = |file| {
        Daemon::start(&mut simulated.sensor(&format!("run --read {file} --state-dir state")))
            .ready()
    };
    ["a.pcap", "a.pcap"].into_iter().for_each(|file| drop(read(file)));
    let summary = read("b.pcap").json("/api/v1/summary");
    assert_eq!(
        summary["originals"],
        originals(&frames).filter(|it| !(120.0..180.0).contains(&it.1)).count()
    );
    assert!((number(&summary["blind_seconds"]) - 60.0).abs() < 0.5, "{summary}");
    assert_eq!(summary["blind"][0]["view"], "not_running");
}

#[system_test]
fn it_checks_an_objective_compares_and_writes_each_format() {
    let simulated = plant();
    let summary = |flags: &str| {
        simulated.sensor(&format!("summary capture.pcap --config config.toml {flags}"))
    };
    let judged = |flags| {
        summary(flags)
            .output()
            .map(|it| (it.status.code(), String::from_utf8(it.stdout).unwrap()))
            .unwrap()
    };
    let (status, said) = judged("--since 14:31 --until 14:32 --max-unrecovered 0");
    assert!(
        status == Some(1) && said.starts_with("The objective was missed. Unrecovered"),
        "{said}"
    );
    let (status, said) = judged("--since 14:31 --until 14:32 --max-p99 1h");
    assert!(status == Some(1) && said.contains("never recovered"), "{said}");
    let (status, said) = judged("--since 14:30 --until 14:31 --max-unrecovered 0 --max-p99 20s");
    assert!(status == Some(0) && said.starts_with("The objective was met"), "{said}");
    let (status, said) = judged("--since 12:00 --until 13:00 --max-unrecovered 0");
    assert!(
        status == Some(1) && said.contains("saw no traffic") && said.contains("blind for 60 min"),
        "{said}"
    );

    let compared = json(&mut summary(
        "--since 14:34 --until 14:35 --compare 3m --by desk --json --csv out.csv --html out.html",
    ));
    assert_true(&compared["earlier"], (&simulated.truth(), &simulated.frames()), 1..2, None);
    let csv = rows(&std::fs::read_to_string(simulated.path("out.csv")).unwrap());
    assert_eq!(
        [&csv[0]["lost"], &csv[1]["lost"]],
        [&compared["lost"].to_string(), &compared["earlier"]["lost"].to_string()]
    );
    assert!(csv.len() == 4 && csv.iter().any(|row| row["value"] == "'=fx"));
    for column in csv[0].keys() {
        assert!(include_str!("../../docs/past.md").contains(&format!("`{column}`")), "{column}");
    }
    let page = std::fs::read_to_string(simulated.path("out.html")).unwrap();
    assert!(page.contains("By desk") && page.contains("3m earlier"));
    let gravest = text(&compared["incidents"][0]["severity"]);
    assert!(page.contains(&format!(r#"class="verdict" data-is="{gravest}""#)));
    assert!(
        refusal(&mut summary("--since 14:33 --until 2026-01-05T14:31:00Z"))
            .contains("the span is empty")
    );
    assert!(refusal(&mut summary("--compare 90s")).contains("whole minutes"));
}

/// Do not make the fixture again: it shows that the files of older releases still open.
#[system_test]
fn a_history_of_format_2_opens() {
    let simulated = Simulated::new(include_str!("../fixtures/history-format-2.toml"));
    simulated.file("history.sqlite", include_bytes!("../fixtures/history-format-2.sqlite"));
    let mut command = simulated.reading(&[], "history.retention = '100years'");
    let daemon = Daemon::start(command.args(["--state-dir", "."])).ready();
    assert_true(
        &daemon.json("/api/v1/summary"),
        (&simulated.truth(), &simulated.frames()),
        0..2,
        None,
    );
    let why = daemon.json(&format!("/api/v1/stalls?topic=prices.0.0&at={}", time(66.0)));
    assert_eq!(why["stalls"][0]["cause"], "source_idle");
}
