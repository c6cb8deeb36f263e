use std::time::Duration;

use sensor_core::diagnosis::alerts::{AlertName, Alerts};
use sensor_core::engine::testing::Wire;
use sensor_core::inventory::Subject;
use sensor_core::report::Severity;
use sensor_core::time::WallTime;

use super::*;

const EXAMPLE: &str = include_str!("../../../deploy/inventory.toml");

fn at(time: &str) -> WallTime {
    WallTime(time.parse::<jiff::Timestamp>().unwrap().as_nanosecond().try_into().unwrap())
}

fn source<'a>(endpoint: &str, group: &str, topics: &[&'a str]) -> Subject<'a> {
    let (endpoint, group) = (endpoint.parse().ok(), group.parse().ok());
    Subject { endpoint, host: None, group, topics: topics.to_vec() }
}

#[test]
fn the_most_specific_entry_wins_whatever_the_order() {
    let ladder = [
        "address = '10.0.0.0/8'",
        "address = '10.1.1.0/24'",
        "group = '239.1.0.0/16'",
        "topic = '*'",
        "topic = 'md.*.fx'",
        "address = '10.1.1.1'",
        "group = '239.1.1.1'",
        "group = '239.1.1.1:14400'",
        "topic = 'md.eu.fx'",
        "address = '10.1.1.1:7'",
        "address = '10.1.1.1:7', topic = 'md*'",
    ];
    let subject = source("10.1.1.1:7", "239.1.1.1:14400", &["é", "md.eu.fx"]);
    for top in 0..ladder.len() {
        let entry =
            |n: usize| format!("{{ {}, labels = {{ rung = '{n}', l{n} = 'x' }} }}", ladder[n]);
        let mut entries: Vec<_> = (0..=top).map(entry).collect();
        fastrand::Rng::with_seed(top as u64).shuffle(&mut entries);
        let inventory = parse(&format!("entries = [{}]", entries.join(","))).unwrap();
        let labels = inventory.labels_for(&subject);
        assert_eq!((labels["rung"].clone(), labels.len()), (top.to_string(), top + 2));
        assert!(inventory.labels_for(&source("11.1.1.1:7", "239.2.1.1:14400", &[])).is_empty());
    }
}

#[test]
fn a_star_stands_for_any_text() {
    for (pattern, topic, matches) in [
        ("a", "ab", false),
        ("a*", "a", true),
        ("*.fx", "md.fx.eu", false),
        ("a*a", "a", false),
        ("a*b*b", "ab", false),
        ("a*b*b", "abxb", true),
    ] {
        let found = TopicPattern(pattern.to_owned()).matches(topic);
        assert_eq!(found, matches, "{pattern} {topic}");
    }
}

#[test]
fn the_plant_keeps_local_hours() {
    let inventory = parse(EXAMPLE).unwrap();
    for (time, is_open) in [
        ("2026-03-06T14:29:59Z", false),
        ("2026-03-06T14:30:00Z", true),
        ("2026-03-06T20:57:59Z", true),
        ("2026-03-06T20:58:00Z", false), // the margin
        ("2026-03-07T16:00:00Z", false), // Saturday
        ("2026-03-09T13:30:00Z", true),  // daylight saving has begun
        ("2026-03-09T20:30:00Z", false),
        ("2027-12-24T16:00:00Z", false), // a holiday
        ("2027-11-26T17:00:00Z", true),  // an early close
        ("2027-11-26T18:30:00Z", false),
    ] {
        assert_eq!(!inventory.plant_is_closed(at(time)), is_open, "{time}");
    }
    assert_eq!(inventory.open_for(at("2026-03-09T13:31:00Z")).as_secs(), 60);
    assert_eq!(Inventory::default().open_for(WallTime(0)), Duration::MAX);
}

#[test]
fn overnight_hours_belong_to_the_day_they_begin() {
    let inventory = parse(EXAMPLE).unwrap();
    let futures = source("10.9.9.9:1", "239.1.1.1:1", &["futures.es"]);
    for (time, is_up) in [
        ("2026-03-08T21:59:00Z", false),
        ("2026-03-08T22:00:00Z", true),
        ("2026-03-13T20:00:00Z", true),
        ("2026-03-13T23:00:00Z", false),
    ] {
        assert_eq!(inventory.should_be_up(&futures, at(time)), is_up, "{time}");
    }
    let exempt = source("10.9.9.9:1", "239.101.9.1:1", &["test"]);
    assert!(!inventory.should_be_up(&exempt, at("2026-03-09T15:00:00Z")));
}

#[test]
fn whole_days_join_up_without_a_margin_at_midnight() {
    let text = "plant = { time_zone = 'UTC', days = 'mon-fri', hours = '00:00-24:00', \
                holidays = [2026-03-12] }";
    let inventory = parse(text).unwrap();
    assert_eq!(inventory.open_for(at("2026-03-10T23:59:00Z")).as_secs(), 2 * 86_400 - 60);
    assert!(inventory.plant_is_closed(at("2026-03-11T23:59:00Z")));
}

#[test]
fn a_source_is_missing_after_its_grace_with_its_subnets_labels() {
    let inventory = parse(EXAMPLE).unwrap();
    let futures = || source("10.9.9.9:1", "239.1.1.1:1", &["futures.es"]);
    assert!(inventory.missing(at("2026-03-09T13:31:59Z"), [futures()]).is_empty());
    let now = at("2026-03-09T13:32:00Z");
    let [missing] = inventory.missing(now, [futures()])[..] else { panic!("not one") };
    assert_eq!(
        (&*missing.entry.name, missing.since),
        ("equities-feed", at("2026-03-09T13:30:00Z"))
    );
    assert_eq!(missing.entry.labels_when_missing["team"], "market-data");
    assert!(inventory.missing(now, [futures(), source("10.1.1.10:14390", "", &[])]).is_empty());
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, complaint) in [
        ("[[entries]]\nname = 'x'", "line 2: the entry applies to nothing"),
        ("[[entries]]\naddress = '10.1.1'", "line 3: \"10.1.1\" is no address"),
        ("[[entries]]\naddress = '239.1.1.1'", "write it as `group`"),
        ("[[entries]]\ntopic = 'a'\nlabels.severity = 'x'", "is the sensor's own"),
        ("[[entries]]\ntopic = 'a'\nlabels.a-b = 'x'", "is no label name"),
        ("[[entries]]\ntopic = 'a'\nup = 'plant'", "add a [plant] section"),
        ("entries = [{topic='a', up='always'}, {topic='a', up='always'}]", "rename one"),
        ("[[entries]]\ntopic = 'a'\num_application = ''", "um_application is empty"),
        ("[[entries]]\ntopic =\u{a0}'a'", "plain quotes and spaces"),
        ("[[entries]]\ntopic = 'a'\nmax_idle = '10ms'", "at least 500ms"),
        ("[[entries]]\ntopic = 'a'\npair = 'p'", "a leg needs both keys"),
        ("[[entries]]\ntopic = 'a'\npair = 'p'\nleg = 'A'", "has only one leg"),
        ("```toml", "remove the Markdown fence"),
        ("[plant]\ntime_zone = 'Mars'", "line 3: unknown time zone"),
        ("[plant]\nhours = '9-17'", "are no hours"),
        ("[plant]\nholidays = ['2026-02-30']", "is no date"),
    ] {
        let error = format!("{:#}", parse(&format!("\n{text}")).unwrap_err());
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn a_quiet_mirror_pages_out_of_hours_if_a_source_should_be_up() {
    // The test's packets are dated on a Tuesday night, outside these hours.
    let closed = "[plant]\ntime_zone = 'UTC'\nhours = '09:00-17:00'\n";
    let always = "[[entries]]\nname = 'gateway'\naddress = '10.0.0.1'\nup = 'always'\n";
    for (inventory, severity) in
        [(closed.to_owned(), Severity::Info), (format!("{closed}{always}"), Severity::Critical)]
    {
        let inventory = parse(&inventory).unwrap().into();
        let config = sensor_core::config::CoreConfig { inventory, ..Default::default() };
        let mut alerts = Alerts::new(&config);
        let fired =
            alerts.evaluate(&Wire::new(&config).originals(0..3).skip_to(100_000.0).report());
        assert_eq!(
            (fired[0].labels.name, fired[0].labels.severity),
            (AlertName::MirrorQuiet, severity)
        );
    }
}
