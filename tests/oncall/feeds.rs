//! A frozen feed pages.

use super::scenarios::*;
use super::*;

#[system_test]
fn a_frozen_feed_pages_within_a_second_of_its_limit() {
    let shift = Shift::new(FROZEN, FROZEN_INVENTORY);
    let page = only(shift.above_info());
    assert_eq!((text(&page["labels"]["alertname"]), &only(shift.pages())), ("LbtFeedStale", &page));
    assert_between(&page["startsAt"], 24.5, 25.1);
    assert!(
        note(&page, "summary")
            .starts_with("Source 10.3.1.10:14390 [pricer] sent no message for 60.")
    );
    assert_eq!(shift.search("source=pricer").len(), 1);

    // The alert is there when the capture ends a second after the limit.
    let cut = Shift::new(
        &FROZEN.replace("100s", "26s").replace("rate = 5\n", "rate = 50\n"),
        FROZEN_INVENTORY,
    );
    assert_eq!(cut.daemon.firing("LbtFeedStale").len(), 1);
}

#[system_test]
fn a_pause_within_the_limit_or_outside_the_hours_is_no_alert() {
    assert_none(Shift::new(FROZEN, &FROZEN_INVENTORY.replace("5s", "62s")).above_info());
    let at_night =
        format!("plant = {{ time_zone = 'UTC', hours = '01:00-02:00' }}\n{FROZEN_INVENTORY}");
    assert_none(Shift::new(FROZEN, &at_night).above_info());
}

#[system_test]
fn a_topic_has_its_own_limit() {
    // Each of the 40 topics has a message about every 8 s, and the source about five a second.
    let scenario = "duration = '60s'\nsources = [{ rate = 5, topics = 40 }]";
    let limit = |key: &str| format!("entries = [{{ {key}, max_idle = '4s' }}]");
    let page = only(Shift::new(scenario, &limit("topic = 'prices.0.7'")).pages());
    assert!(note(&page, "summary").contains("no message on prices.0.7 "), "{page}");
    assert_none(Shift::new(scenario, &limit("address = '10.1.1.10'")).above_info());
}

#[system_test]
fn a_mirror_that_goes_away_makes_no_feed_stale() {
    let scenario = "duration = '60s'\nsources = [{ count = 2, rate = 20 }]\n\
                    mirror.loss = [{ rate = 1.0, during = { from = '20s', lasts = '15s' } }]";
    let shift = Shift::new(scenario, "entries = [{ address = '10.1.0.0/16', max_idle = '3s' }]");
    assert_none(shift.pages());
}

#[system_test]
fn analyze_reports_a_frozen_feed_with_its_times() {
    let simulated = Simulated::new(FROZEN);
    simulated.file("inventory.toml", FROZEN_INVENTORY);
    simulated.file("config.toml", "inventory.file = 'inventory.toml'");
    let report = json(simulated.analyze().args(["--json", "--config", "config.toml"]));
    let finding = only(list(&report["findings"]).to_vec());
    assert_eq!((text(&finding["code"]), text(&finding["severity"])), ("feed_stale", "critical"));
    assert_between(&finding["first_seen"], 19.5, 20.0);
    assert_between(&finding["last_seen"], 80.0, 80.5);
    let shown = stdout(simulated.analyze().args(["--config", "config.toml"]));
    assert!(shown.starts_with("Stale data: 1 source"), "{shown}");
    assert_none(list(&simulated.report()["findings"]).to_vec());
}

#[system_test(Tool("editcap"))]
fn a_source_that_batches_is_judged_as_a_whole_where_batches_are_cut() {
    let simulated =
        Simulated::new("duration = '20s'\nsources = [{ rate = 20, batch = 4, topics = 4 }]");
    // As plain XDP does, keep only the first message of each datagram.
    let mut editcap = std::process::Command::new("editcap");
    stdout(editcap.args(["-s", "130"]).arg(&simulated.capture).arg(simulated.path("cut.pcap")));
    simulated.file("inventory.toml", "entries = [{ topic = 'prices.*', max_idle = '2s' }]");
    let daemon = Daemon::start(
        simulated.run("inventory.file = 'inventory.toml'").args(["--read", "cut.pcap"]),
    )
    .ready();
    assert_none(daemon.firing("LbtFeedStale"));
    let report = daemon.report();
    assert!(
        list(&report["capture"]["warnings"]).iter().any(|it| it["code"] == "topic_idle_not_judged"),
        "{report}"
    );
}

#[system_test]
fn a_feed_that_freezes_again_pages_while_another_is_still_frozen() {
    let scenario = r#"
        duration = "420s"
        sources = [
            { rate = 10, idle = [{ from = "20s" }] },
            { name = "b", first_host = "10.1.1.11", rate = 10, idle = [{ from = "20s", lasts = "20s" }, { from = "400s" }] },
        ]
    "#;
    let shift = Shift::new(scenario, "entries = [{ address = '10.1.1.0/24', max_idle = '5s' }]");
    assert_eq!((shift.pages().len(), shift.named("LbtFeedStale").len()), (2, 3));
}

#[system_test]
fn a_feed_with_a_limit_that_never_starts_is_missing() {
    let shift = Shift::new("duration = '30s'\nsources = [{ rate = 10 }]", FROZEN_INVENTORY);
    assert_eq!(only(shift.pages())["labels"]["entry"], "pricer");
    let shown = stdout(shift.simulated.analyze().args(["--config", "config.toml"]));
    assert!(shown.contains("CRITICAL  Missing: the inventory expects pricer"), "{shown}");
}
