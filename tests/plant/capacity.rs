//! Bits a second for groups, sources and hosts, against sums over the capture's frames.

use std::collections::BTreeMap;

use super::*;

const PLANT: &str = r#"
    duration = "8s"
    receivers = []
    sources = [{ count = 3, groups = 2, rate = 300, message_bytes = 400, bursts = { rate = 20000, during = { from = "4s", lasts = "30ms" } } }]
    subscribers = [{ groups = ["224.10.10.10", "224.10.10.11"] }, { first_host = "10.2.2.10", groups = ["224.10.10.11"] }]
"#;

#[system_test]
fn the_loads_are_the_sums_of_the_frames() {
    let simulated = Simulated::new(PLANT);
    let (frames, report) = (simulated.frames(), simulated.report());
    let data =
        Vec::from_iter(frames.iter().filter(|it| it.bytes[36..38] == 14400_u16.to_be_bytes()));
    // Seconds count from the first packet: of the session, or else of any.
    let from = |first: &Frame, is_counted: &dyn Fn(&[u8]) -> bool| {
        [1, 1_000].map(|millis| {
            let mut bits = BTreeMap::<u128, u128>::new();
            for frame in data.iter().filter(|it| is_counted(&it.bytes)) {
                let period = (frame.time.as_millis() - first.time.as_millis()) / millis;
                // The frame check sequence, the preamble and the gap are not captured.
                *bits.entry(period).or_default() += 8 * (frame.bytes.len() as u128 + 24);
            }
            (bits.into_values().max().unwrap() * 1_000 / millis) as u64
        })
    };
    let expected = |is_counted: &dyn Fn(&[u8]) -> bool| from(data[0], is_counted);
    let load = |rows: &str, nth: usize| {
        ["busiest_millisecond", "busiest_second"]
            .map(|it| report[rows][nth]["load"][it].as_u64().unwrap())
    };
    assert_eq!(load("groups", 0), expected(&|frame| frame[33] == 10));
    assert_eq!(
        load("sessions", 2),
        from(data.iter().find(|it| it.bytes[29] == 12).unwrap(), &|frame| frame[29] == 12)
    );
    assert_eq!(load("subscribers", 0), expected(&|_| true));
    assert_eq!(load("subscribers", 1), expected(&|frame| frame[33] == 11));
}

#[system_test]
fn a_lone_packet_is_no_peak() {
    let report = Simulated::new("sources = [{ rate = 8 }]").report();
    let (group, load) = (&report["groups"][0], &report["sessions"][0]["load"]);
    assert_eq!(group["peak_packets_per_second"], 8);
    assert_eq!(
        [&group["load"]["busiest_millisecond"], &load["busiest_millisecond"]],
        [8 * 8 * (99 + 24); 2]
    );
}

#[system_test]
fn the_inventory_says_what_may_be_carried() {
    let simulated = Simulated::new(PLANT);
    simulated.file("config.toml", "inventory.file = 'inventory.toml'");
    for (entry, severity) in [
        ("address = '10.2.1.10', link_speed = '10G'", None),
        ("address = '10.2.1.10', link_speed = '100M'", Some("info")),
        ("address = '10.2.1.10', link_speed = '10M'", Some("warning")),
        ("address = '10.1.1.10', link_speed = 4000000", Some("warning")),
        ("address = '10.1.1.10', rate_limit = '1 Mbit/s'", Some("warning")),
        ("address = '10.1.1.10', rate_limit = '100mbps', link_speed = '10GbE'", None),
        ("group = '224.10.10.11', rate_limit = '2.5M'", Some("warning")),
    ] {
        simulated.file("inventory.toml", format!("entries = [{{ {entry} }}]"));
        let report = json(simulated.analyze().args(["--json", "--config", "config.toml"]));
        assert_eq!(
            finding(&report, "over_capacity").map(|it| text(&it["severity"])),
            severity,
            "{entry}"
        );
    }
    simulated.file("inventory.toml", "entries = [{ address = '10.2.1.10', link_speed = '10GB' }]");
    assert!(refusal(&mut simulated.sensor("check-config config.toml")).contains("is no rate"));
}

#[system_test]
fn losses_that_cluster_in_microbursts_are_named() {
    let source = "duration = '10s'\nsources = [{ bursts = { rate = 50000, during = { from = '1s', lasts = '4ms', every = '1s' } } }]";
    for (receiver, is_found) in
        [("capacity = { rate = 5000, buffer = 50 }", true), ("loss = [{ rate = 0.05 }]", false)]
    {
        let report = Simulated::new(&format!("{source}\nreceivers = [{{ {receiver} }}]")).report();
        assert_eq!(finding(&report, "microburst_loss").is_some(), is_found, "{receiver}");
    }
}

#[system_test]
fn a_saturated_rate_limiter_is_a_hint() {
    // Twelve datagrams of 1,032 bytes in each 10 ms are 9.9 Mbit/s.
    let in_bursts = |lasts| {
        format!(
            "rate = 0.01, bursts = {{ rate = 100000, during = {{ lasts = '{lasts}us', every = '10ms' }} }}"
        )
    };
    for (keys, is_found) in
        [(in_bursts(105), true), (in_bursts(55), false), ("rate = 1200".to_owned(), false)]
    {
        let report = Simulated::new(&format!(
            "duration = '3s'\nsources = [{{ message_bytes = 1000, {keys} }}]"
        ))
        .report();
        assert_eq!(finding(&report, "rate_limiter_saturated").is_some(), is_found, "{keys}");
    }
}
