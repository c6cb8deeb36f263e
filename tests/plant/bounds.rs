//! More topics and patterns than the map holds.

use super::*;

const RESOLVER: ([u8; 4], u16) = ([224, 9, 10, 11], 12965);

fn packet(millis: u32, header: [u8; 4], records: impl Iterator<Item = Vec<u8>>) -> Frame {
    let payload = Vec::from_iter(header.into_iter().chain(records.flatten()));
    at(u64::from(millis) * 1_000, frames::udp(([10, 2, 1, 10], 35000), RESOLVER, &payload))
}

/// Advertisements of TCP sources, fifty in a packet.
fn topics(count: u32) -> impl Iterator<Item = Frame> {
    let record = |nth| {
        [
            format!("T.{}.{nth}\0", nth % 20_000).as_bytes(),
            &[0, 6, 0, 60, 0, 0, 0, 1, 10, 1, 1, 1, 0, 1],
        ]
        .concat()
    };
    (0..count / 50)
        .map(move |nth| packet(100 + nth, [0x10, 0, 0, 50], (nth * 50..nth * 50 + 50).map(record)))
}

fn report(patterns: impl Iterator<Item = String>, count: u32, config: &str) -> Value {
    let patterns = patterns
        .map(|it| packet(0, [0x11, 1, 0, 0], [format!("\u{1}{it}\0").into_bytes()].into_iter()));
    let folder = Folder::new();
    pcap::write(folder.path("map.pcap"), &Vec::from_iter(patterns.chain(topics(count))));
    folder.file("config.toml", config);
    json(&mut folder.sensor("analyze map.pcap --json --config config.toml"))
}

#[system_test]
fn a_million_topics_and_ten_thousand_patterns_stay_within_the_limits() {
    let report = report((0..10_000).map(|nth| format!(r"^T\.{nth}\..*")), 1_000_000, "");
    let topics = list(&report["topics"]);
    assert_eq!([topics.len(), list(&report["patterns"]).len()], [262_144, 10_000]);
    assert_eq!([&report["map"]["omitted"], &report["map"]["unmatched"]], [1_000_000 - 262_144, 0]);
    for topic in topics {
        let has_pattern =
            text(&topic["name"]).split('.').nth(1).unwrap().parse::<u32>().unwrap() < 10_000;
        assert_eq!(list(&topic["queried_by"]).len(), usize::from(has_pattern), "{topic}");
    }
}

#[system_test]
fn patterns_that_cannot_be_compiled_or_held_are_listed_or_counted() {
    let patterns = ["(?<=a)b", "(a{999}){999}", "(", "(T*)*1$", "one too many"].map(str::to_owned);
    let report = report(patterns.into_iter(), 50, "limits.patterns = 4");
    let compiled = list(&report["patterns"]).iter().filter(|it| it["compiled"] == true);
    assert_eq!(Vec::from_iter(compiled.map(|it| &it["pattern"])), ["(T*)*1$"]);
    assert_eq!(report["map"]["omitted"], 1);
    assert!(map_warning(&report).contains("was full, and refused 1 addition"));
    assert_eq!(
        list(&report["topics"]).iter().filter(|it| !list(&it["queried_by"]).is_empty()).count(),
        5
    );
}
