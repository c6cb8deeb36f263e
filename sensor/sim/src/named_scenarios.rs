//! The named scenarios.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::clock::{Interval, millis, secs};
use super::scenario::{
    Bursts, Capacity, Copies, Firewall, Loss, Period, Querier, ReceiverRestart, Receivers, Reorder,
    Restart, Scenario, Sources, Subscribers, Tsni,
};

/// A name, a summary, and the function that builds the scenario.
pub type NamedScenario = (&'static str, &'static str, fn() -> Scenario);

#[rustfmt::skip]
pub const SCENARIOS: &[NamedScenario] = &[
    ("healthy", "Two sources, three receivers, no loss", healthy),
    ("lossy", "Three receivers that each lose 5% at random", lossy),
    ("burst", "Receivers lose 50 packets in a row", burst),
    ("tail-loss", "The last 20 packets are lost, and only a session message shows it", tail_loss),
    ("lost-naks", "A fifth of NAKs are lost before the mirror, and a fifth after it", lost_naks),
    ("late-naks", "The mirror stamps NAKs 200 µs late, after their retransmissions", late_naks),
    ("wrap", "Sequence numbers wrap around during loss", wrap),
    ("restart", "A source exits and is back at once with a new session id", restart),
    ("exit", "A source exits with losses unanswered, and its host sends ICMP errors", exit),
    ("exit-silent", "The same exit with no ICMP", exit_silent),
    ("small-window", "The transmission window holds 0.3 s, so it passes losses by", small_window),
    ("rate-limited", "A loss too large for the retransmit rate limit and its queue", rate_limited),
    ("slow-receiver", "One receiver in six cannot keep up with bursts", slow_receiver),
    ("nak-storm", "After one burst, retransmissions keep receivers overloaded", nak_storm),
    ("host-loss", "All receivers on one host lose the same packets of many sessions", host_loss),
    ("upstream-loss", "Packets are lost between the source and the mirror", upstream_loss),
    ("mirror-loss", "The mirror drops 2% of frames, and receivers lose nothing", mirror_loss),
    ("cut-off", "The sources of one subnet are cut off together", cut_off),
    ("fragments", "Batched messages, UM fragments and IP fragments, with loss", fragments),
    ("far-receiver", "A receiver 150 ms away loses 2%, and its NAKs cross the repairs", far_receiver),
    ("deaf-receiver", "A receiver notices a gap, then hears no more multicast and NAKs on", deaf_receiver),
    ("missed-repairs", "A receiver misses 20 datagrams and every retransmission", missed_repairs),
    ("long-pause", "A source stops for 12 s, and answers NAKs after the receiver gave up", long_pause),
    ("paused-receiver", "A receiver stops for 2 s, and its socket buffer overflows", paused_receiver),
    ("receiver-restart", "A lossy receiver exits and comes back on a new port", receiver_restart),
    ("firewall", "A firewall rejects NAKs from its own address while the source sends on", firewall),
    ("burst-loss", "2,000 messages in a row are lost, repaired and then discarded", burst_loss),
    ("lost-tsni", "A receiver misses only the last TSNI before the source exits", lost_tsni),
    ("stray-sm", "One SM with another session id comes from a live source's port", stray_sm),
    ("two-vlans", "Two sources in separate VLANs have the same address and port", two_vlans),
    ("no-naks", "Packets are lost before the mirror, and receivers never NAK", no_naks),
    ("mirror-copies", "The mirror sees each packet twice, with a new IP id", mirror_copies),
    ("reordered", "One original in ten reaches the mirror up to 24 ms late", reordered),
    ("quiet-hours", "A source is idle for three hours, and then receivers lose 5%", quiet_hours),
    ("deaf-subscribers", "A misspelt topic, a wrong resolver, a pruned group and a lapsed member", deaf_subscribers),
    ("churn", "Twenty sources whose sessions come and go for ten minutes", churn),
    ("scale", "Five million 99-byte frames over 10,000 sessions", scale),
    ("demo", "A small plant for ten minutes, with a lossy receiver and a source that exits", demo),
];

fn once(from: Interval, lasts: Interval) -> Period {
    Period { from, lasts: Some(lasts), every: None }
}

fn repeating(from: Interval, lasts: Interval, every: Interval) -> Period {
    Period { every: Some(every), ..once(from, lasts) }
}

fn loss_during(rate: f64, period: Period) -> Vec<Loss> {
    vec![Loss { during: Some(period), ..Loss::random(rate) }]
}

/// One source sends for 5 s to three receivers that lose 5%. `change` then adjusts both groups.
fn lossy_with(change: impl FnOnce(&mut Sources, &mut Receivers)) -> Scenario {
    let mut sources = Sources { topics: 2, send_for: Some(secs(5)), ..Sources::default() };
    let mut receivers =
        Receivers { count: 3, loss: vec![Loss::random(0.05)], ..Receivers::default() };
    change(&mut sources, &mut receivers);
    Scenario { sources: vec![sources], receivers: vec![receivers], ..Scenario::default() }
}

fn lossless_with(change: impl FnOnce(&mut Sources, &mut Receivers)) -> Scenario {
    lossy_with(|sources, receivers| {
        receivers.loss.clear();
        change(sources, receivers);
    })
}

fn healthy() -> Scenario {
    lossless_with(|sources, _| {
        sources.count = 2;
        sources.send_for = None;
    })
}

fn lossy() -> Scenario {
    lossy_with(|_, _| {})
}

fn burst() -> Scenario {
    lossy_with(|_, receivers| receivers.loss[0].burst = 50)
}

fn tail_loss() -> Scenario {
    lossless_with(|_, receivers| receivers.tail_loss = 20)
}

fn lost_naks() -> Scenario {
    lossy_with(|_, receivers| {
        receivers.nak_loss_before_mirror = 0.2;
        receivers.nak_loss_after_mirror = 0.2;
    })
}

fn late_naks() -> Scenario {
    let mut scenario = lossy();
    scenario.mirror.nak_stamp_delay = Interval(Duration::from_micros(200));
    scenario
}

fn wrap() -> Scenario {
    lossy_with(|sources, _| sources.first_sqn = u32::MAX - 999)
}

fn restart() -> Scenario {
    lossy_with(|sources, receivers| {
        sources.linger = Some(secs(0));
        sources.restart = Some(Restart { times: Some(1), then_stay: true, ..Restart::default() });
        receivers.loss[0].rate = 0.1;
    })
}

fn exit() -> Scenario {
    lossy_with(|sources, receivers| {
        sources.linger = Some(secs(0));
        receivers.loss[0].rate = 0.1;
    })
}

fn exit_silent() -> Scenario {
    let mut scenario = exit();
    scenario.sources[0].icmp = false;
    // With no ICMP, only the activity timeout of 60 s shows the exit.
    scenario.duration = secs(70);
    scenario
}

fn small_window() -> Scenario {
    lossy_with(|sources, receivers| {
        sources.window_bytes = 300 * 57;
        receivers.loss[0].rate = 0.1;
    })
}

fn rate_limited() -> Scenario {
    lossless_with(|sources, receivers| {
        sources.retransmit_rate_limit = 100_000;
        sources.retransmit_queue = 200;
        receivers.shared_loss = loss_during(1.0, once(secs(2), millis(500)));
    })
}

fn slow_receiver() -> Scenario {
    let mut scenario = lossless_with(|sources, receivers| {
        sources.send_for = None;
        sources.bursts =
            Some(Bursts { rate: 10_000.0, during: repeating(secs(2), millis(500), secs(2)) });
        receivers.count = 5;
    });
    scenario.receivers.push(Receivers {
        first_host: Ipv4Addr::new(10, 2, 2, 10),
        capacity: Some(Capacity { rate: 3500.0, buffer: 100 }),
        ..Receivers::default()
    });
    scenario.duration = secs(20);
    scenario
}

fn nak_storm() -> Scenario {
    let mut scenario = lossless_with(|sources, receivers| {
        sources.send_for = None;
        sources.ignore_interval = millis(50);
        sources.bursts = Some(Bursts { rate: 5000.0, during: once(secs(10), millis(500)) });
        receivers.count = 5;
        receivers.loss = vec![Loss::random(0.001)];
        receivers.capacity = Some(Capacity { rate: 1200.0, buffer: 20 });
    });
    scenario.duration = secs(30);
    scenario
}

fn host_loss() -> Scenario {
    lossless_with(|sources, receivers| {
        sources.count = 8;
        sources.rate = 200.0;
        sources.send_for = None;
        receivers.per_host = 3;
        receivers.shared_loss = vec![Loss { burst: 10, ..Loss::random(0.05) }];
    })
}

fn upstream_loss() -> Scenario {
    lossless_with(|sources, _| sources.upstream_loss = vec![Loss::random(0.02)])
}

fn mirror_loss() -> Scenario {
    let mut scenario = healthy();
    scenario.mirror.loss = vec![Loss::random(0.02)];
    scenario
}

fn cut_off() -> Scenario {
    let mut scenario = healthy();
    scenario.sources.push(Sources {
        name: "orders".into(),
        count: 4,
        first_host: Ipv4Addr::new(10, 1, 2, 10),
        rate: 200.0,
        cut_off: Some(onwards(secs(10))),
        ..Sources::default()
    });
    scenario
}

fn fragments() -> Scenario {
    let mut scenario = lossy_with(|sources, receivers| {
        sources.batch = 5;
        sources.topics = 3;
        sources.rate = 200.0;
        receivers.loss[0].rate = 0.01;
    });
    scenario.sources.push(Sources {
        name: "snapshots".into(),
        first_host: Ipv4Addr::new(10, 1, 2, 10),
        rate: 60.0,
        message_bytes: 20_000,
        send_for: Some(secs(5)),
        ..Sources::default()
    });
    scenario
}

/// One receiver misses all that is sent from 2 s on, for the time `lasts`.
fn one_gap_with(lasts: Interval, change: impl FnOnce(&mut Sources, &mut Receivers)) -> Scenario {
    lossy_with(|sources, receivers| {
        receivers.count = 1;
        receivers.loss = loss_during(1.0, once(secs(2), lasts));
        change(sources, receivers);
    })
}

fn onwards(from: Interval) -> Period {
    Period { from, ..Period::default() }
}

fn far_receiver() -> Scenario {
    lossy_with(|_, receivers| {
        receivers.count = 1;
        receivers.delay = millis(150);
        receivers.loss[0].rate = 0.02;
    })
}

fn deaf_receiver() -> Scenario {
    one_gap_with(millis(5), |_, receivers| {
        receivers.loss.extend(loss_during(1.0, onwards(millis(2010))));
    })
}

fn missed_repairs() -> Scenario {
    one_gap_with(millis(20), |sources, receivers| {
        sources.ignore_interval = millis(200);
        receivers.nak_backoff_interval = millis(400);
        receivers.retransmission_loss = vec![Loss::random(1.0)];
    })
}

fn long_pause() -> Scenario {
    let scenario = one_gap_with(millis(6), |sources, _| {
        sources.pause = vec![once(millis(2010), secs(12))];
        sources.send_for = Some(secs(17));
    });
    Scenario { duration: secs(30), ..scenario }
}

fn paused_receiver() -> Scenario {
    lossless_with(|_, receivers| {
        receivers.count = 1;
        receivers.pause = vec![once(secs(1), secs(2))];
        receivers.capacity = Some(Capacity { rate: 100_000.0, buffer: 1500 });
    })
}

fn receiver_restart() -> Scenario {
    lossy_with(|_, receivers| {
        receivers.count = 1;
        receivers.restart = Some(ReceiverRestart { at: secs(2), after: secs(1) });
    })
}

fn firewall() -> Scenario {
    one_gap_with(millis(4), |sources, _| {
        let address = Some(Ipv4Addr::new(10, 1, 1, 1));
        sources.firewall = vec![Firewall { address, ..Firewall::default() }];
        sources.send_for = None;
    })
}

fn burst_loss() -> Scenario {
    one_gap_with(secs(2), |sources, _| sources.topics = 1)
}

fn lost_tsni() -> Scenario {
    let scenario = lossless_with(|sources, receivers| {
        sources.tsni = Some(Tsni::default());
        // Long enough for the SM that shows the gap, and too short for the NAK.
        sources.linger = Some(millis(20_210));
        receivers.count = 1;
        receivers.loss = loss_during(1.0, once(millis(24_900), millis(200)));
    });
    Scenario { duration: secs(40), ..scenario }
}

fn stray_sm() -> Scenario {
    lossy_with(|sources, _| sources.stray_sm = vec![secs(1)])
}

fn two_vlans() -> Scenario {
    let mut scenario = lossy_with(|sources, _| sources.vlan = Some(10));
    let twin = Sources { name: "orders".into(), vlan: Some(20), ..scenario.sources[0].clone() };
    scenario.sources.push(twin);
    scenario
}

fn no_naks() -> Scenario {
    let mut scenario = upstream_loss();
    scenario.receivers[0].send_naks = false;
    scenario
}

fn mirror_copies() -> Scenario {
    let mut scenario = lossy();
    scenario.mirror.copies =
        Some(Copies { delay: Interval(Duration::from_micros(40)), new_ip_id: true });
    scenario
}

fn reordered() -> Scenario {
    let mut scenario = lossless_with(|_, _| {});
    scenario.mirror.reorder = Some(Reorder { rate: 0.1, delay: millis(24) });
    scenario
}

fn quiet_hours() -> Scenario {
    const QUIET_SECONDS: u64 = 3 * 3600;
    let quiet = secs(QUIET_SECONDS);
    let scenario = lossy_with(|sources, receivers| {
        sources.idle = vec![once(secs(1), quiet)];
        sources.send_for = Some(secs(QUIET_SECONDS + 5));
        receivers.loss = loss_during(0.05, onwards(quiet));
    });
    Scenario { duration: secs(QUIET_SECONDS + 20), ..scenario }
}

fn churn() -> Scenario {
    let mut scenario = lossy_with(|sources, receivers| {
        sources.count = 20;
        sources.rate = 50.0;
        sources.stagger = secs(1);
        sources.send_for = Some(secs(15));
        sources.linger = Some(secs(2));
        sources.restart = Some(Restart { after: secs(3), new_port: true, ..Restart::default() });
        receivers.loss[0].rate = 0.01;
    });
    scenario.duration = secs(600);
    scenario
}

fn scale() -> Scenario {
    let mut scenario = lossy_with(|sources, receivers| {
        *sources = Sources {
            count: 10_000,
            per_host: 10,
            groups: 200,
            rate: 50.0,
            advertise: false,
            ..Sources::default()
        };
        receivers.count = 1;
        receivers.loss[0].rate = 0.001;
    });
    scenario.duration = secs(10);
    scenario
}

pub fn demo() -> Scenario {
    let sources = |name: &str, subnet, count, rate| Sources {
        name: name.into(),
        count,
        first_host: Ipv4Addr::new(10, 1, subnet, 10),
        first_group: Ipv4Addr::new(239, 10, subnet, 1),
        rate,
        message_bytes: 80,
        ..Sources::default()
    };
    let receivers = |subnet, count, names: &[&str], loss| Receivers {
        count,
        first_host: Ipv4Addr::new(10, 2, subnet, 10),
        sources: names.iter().map(|&name| name.into()).collect(),
        loss,
        ..Receivers::default()
    };
    let equities = Sources {
        per_host: 2,
        topics: 4,
        batch: 3,
        bursts: Some(Bursts { rate: 2000.0, during: repeating(secs(20), millis(300), secs(30)) }),
        ..sources("equities", 1, 4, 400.0)
    };
    let futures = Sources { topics: 2, ..sources("futures", 2, 2, 500.0) };
    // A job that publishes for a while, and exits without waiting for its receivers.
    let risk = Sources {
        topics: 2,
        start: secs(1),
        send_for: Some(secs(9)),
        linger: Some(secs(0)),
        restart: Some(Restart { after: secs(171), ..Restart::default() }),
        ..sources("risk", 3, 1, 500.0)
    };
    let just_before_exit = loss_during(1.0, repeating(millis(9980), millis(8), secs(180)));
    let reference = Sources { message_bytes: 900, ..sources("reference", 4, 1, 0.2) };
    Scenario {
        duration: secs(600),
        sources: vec![equities, futures, risk, reference],
        receivers: vec![
            Receivers { per_host: 2, ..receivers(1, 6, &[], vec![Loss::random(0.00005)]) },
            receivers(
                2,
                1,
                &["futures"],
                loss_during(0.12, repeating(secs(2), secs(40), secs(120))),
            ),
            receivers(3, 1, &["risk"], [vec![Loss::random(0.1)], just_before_exit].concat()),
        ],
        ..Scenario::default()
    }
}

fn deaf_subscribers() -> Scenario {
    let prices = Sources { count: 2, topics: 2, rate: 20.0, ..Sources::default() };
    let news = Sources {
        name: "news".into(),
        first_host: Ipv4Addr::new(10, 1, 2, 10),
        first_group: Ipv4Addr::new(224, 10, 20, 10),
        rate: 20.0,
        pruned: Some(Period { from: secs(10), ..Period::default() }),
        ..Sources::default()
    };
    let host = |last, topic: &str, group| Subscribers {
        first_host: Ipv4Addr::new(10, 2, 1, last),
        topics: vec![topic.into()],
        groups: Vec::from_iter::<Option<_>>(group),
        query_for: secs(100),
        ..Subscribers::default()
    };
    let (group, other_resolver) = (Some(prices.first_group), Ipv4Addr::new(224, 9, 10, 12));
    let subscribers = vec![
        Subscribers {
            prefixes: vec!["prices.0.".into()],
            count: 2,
            ..host(10, "prices.0.0", group)
        },
        host(20, "pirces.0.0", None),
        Subscribers {
            resolver: std::net::SocketAddrV4::new(other_resolver, 12965),
            ..host(21, "prices.1.0", None)
        },
        host(22, "news.0.0", Some(news.first_group)),
        Subscribers {
            ignore_queries: Some(Period { from: secs(35), ..Period::default() }),
            ..host(23, "prices.0.1", group)
        },
    ];
    let queriers = vec![Querier { interval: secs(20), ..Querier::default() }];
    Scenario {
        duration: secs(100),
        sources: vec![prices, news],
        receivers: Vec::new(),
        subscribers,
        queriers,
        ..Scenario::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scenario_is_valid_and_survives_toml() {
        for (name, _, build) in SCENARIOS {
            let scenario = build();
            scenario.validate().expect(name);
            let printed = toml::to_string(&scenario).unwrap();
            assert_eq!(toml::from_str::<Scenario>(&printed).unwrap(), scenario, "{name}");
        }
    }
}
