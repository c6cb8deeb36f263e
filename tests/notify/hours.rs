//! The inventory, on captures moved to chosen times. New York's clocks go forward on Sunday
//! 2026-03-08, so its 09:30 is 14:30 UTC before and 13:30 UTC after.

use serde_json::{Value, json};

use crate::support::pcap::moved;
use crate::support::*;

const CONFIG: &str = "inventory.file = 'inventory.toml'\nalerts.keep_resolved = '30days'";
const PLANT: &str = r#"
    [plant]
    time_zone = "America/New_York"
    days = "mon-fri"
    hours = "09:30-16:00"
    start_grace = "30s"

    [[entries]]
    address = "10.1.0.0/16"
    labels = { team = "market-data" }
"#;

/// Every alert that fired, in two lists: warning or critical, and info.
fn alerts(folder: &Folder, entries: &str, frames: &[Frame]) -> (Vec<Value>, Vec<Value>) {
    folder.file("inventory.toml", format!("{PLANT}{entries}"));
    let daemon = Daemon::start(&mut folder.reading(frames, CONFIG)).ready();
    let alerts = daemon.list("/api/v1/alerts", "alerts");
    alerts.into_iter().partition(|alert| alert["labels"]["severity"] != "info")
}

fn named<'a>(alerts: &'a [Value], name: &str) -> Vec<&'a Value> {
    alerts.iter().map(|alert| &alert["labels"]).filter(|it| it["alertname"] == name).collect()
}

#[system_test]
fn an_exit_pages_its_team_within_hours_only() {
    let folder = Folder::new();
    let frames = Simulated::new(
        "duration = '80s'\nsources = [{ rate = 10, send_for = '10s', linger = '1s' }]",
    )
    .frames();
    let entry = "[[entries]]\ntopic = 'prices*'\nlabels.application = 'pricer'\nup = 'plant'";
    let labels = |severity: &str| {
        json!({
            "alertname": "LbtSourceExited", "severity": severity,
            "source": "10.1.1.10:14390", "group": "224.10.10.10:14400",
            "team": "market-data", "application": "pricer",
        })
    };

    let (pages, _) = alerts(&folder, entry, &moved(frames.clone(), "2026-03-09T13:45:00Z"));
    assert_eq!(named(&pages, "LbtSourceExited"), [&labels("critical")]);
    assert_eq!(named(&pages, "LbtSourceSilent").len(), 1);

    let (pages, rest) = alerts(&folder, entry, &moved(frames, "2026-03-06T13:45:00Z"));
    assert_eq!(pages, [] as [Value; 0]);
    assert_eq!(named(&rest, "LbtSourceExited"), [&labels("info")]);
}

#[system_test]
fn a_source_that_does_not_start_is_missed() {
    let folder = Folder::new();
    let frames = Simulated::new("duration = '100s'\nsources = [{ rate = 10 }]").frames();
    let entries = "[[entries]]\nname = 'running'\naddress = '10.1.1.10'\nup = 'plant'\n\
                   [[entries]]\nname = 'absent'\naddress = '10.1.1.11'\nup = 'plant'";
    let (pages, _) = alerts(&folder, entries, &moved(frames, "2026-03-09T13:29:30Z"));
    let [page] = &pages[..] else { panic!("{pages:#?}") };
    let expected = json!({
        "alertname": "LbtSourceMissing", "severity": "critical",
        "entry": "absent", "team": "market-data",
    });
    assert_eq!(page["labels"], expected);
    assert!(text(&page["startsAt"]).starts_with("2026-03-09T13:30:3"), "{page}");
}

/// Publishers leave a minute before Friday's close, and are back on new ports just before Monday's
/// open. No frame comes in between.
fn weekend(publishers: u32, stp_interval: &str) -> (Vec<Value>, Vec<Value>) {
    let folder = Folder::new();
    let day = |life: &str, start: &str| {
        let sources = format!("count = {publishers}, per_host = 5, rate = 0.2, stagger = '10ms'");
        let mirror = format!("duration = '130s'\nmirror.stp_interval = '{stp_interval}'");
        moved(
            Simulated::new(&format!("{mirror}\nsources = [{{ {sources}, {life} }}]")).frames(),
            start,
        )
    };
    let entry = |host| format!("[[entries]]\naddress = '10.1.1.{}'\nup = 'plant'\n", 10 + host);
    let entries: String = (0..publishers / 5).map(entry).collect();
    let friday = day("send_for = '50s', linger = '0s'", "2026-03-06T20:58:10Z");
    let monday = day("first_port = 15000", "2026-03-09T13:29:50Z");
    alerts(&folder, &entries, &[friday, monday].concat())
}

#[system_test]
fn the_close_and_a_weekend_with_a_clock_change_page_nobody() {
    let (pages, rest) = weekend(500, "2s");
    assert_eq!(pages, [] as [Value; 0]);
    assert_eq!(named(&rest, "LbtMirrorQuiet").len(), 1);
    assert_eq!(named(&rest, "LbtSourcesUnreachable").len(), 1);
}

/// No frame follows Friday's last packet, so the sensor never marks those sessions as exited.
#[system_test]
fn fridays_sessions_do_not_page_at_mondays_open() {
    assert_eq!(weekend(20, "0s").0, [] as [Value; 0]);
}

#[system_test]
fn a_plant_that_keeps_to_winter_time_pages() {
    let folder = Folder::new();
    let brief = Simulated::new("duration = '3s'\nsources = [{ rate = 10 }]").frames();
    let days = ["2026-03-06T20:59:00Z", "2026-03-09T14:29:50Z"].map(|at| moved(brief.clone(), at));
    let (pages, _) = alerts(&folder, "", &days.concat());
    let [page] = &pages[..] else { panic!("{pages:#?}") };
    assert_eq!(page["labels"]["alertname"], "LbtMirrorQuiet");
    assert!(text(&page["startsAt"]).starts_with("2026-03-09T13:3"), "{page}");
}

#[system_test(Root, IP)]
fn a_link_that_is_down_pages_on_a_holiday() {
    let folder = Folder::new();
    let today = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
    let holidays = format!("holidays = [{today}, {}]", today.tomorrow().unwrap());
    folder.file(
        "inventory.toml",
        format!("[plant]\ntime_zone = 'UTC'\nhours = '00:00-24:00'\n{holidays}"),
    );
    with_mirror(|_| {
        let mut command = folder.run(&format!("{CONFIG}\nalerts.mirror_quiet = '500ms'"));
        let daemon = Daemon::start(command.args(["-i", MIRROR])).ready();
        let has = |severity: &str| {
            daemon.firing("LbtMirrorQuiet").iter().any(|it| it["labels"]["severity"] == severity)
        };
        wait_until("the quiet mirror", || has("info"));
        assert!(!has("critical"));
        ip(&format!("link set {SWITCH} down"));
        wait_until("the page", || has("critical"));
    });
}
