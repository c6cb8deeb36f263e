//! Topics age out, and what is left stays true.

use std::ops::Range;

use sensor_ebpf::{Kind, SessionKey};

use crate::engine::Engine;
use crate::engine::testing::{SOURCE, Wire, config};
use crate::report::{Report, SourceName, WarningCode};

const MINUTE: f64 = 60_000.0;
const HOUR: f64 = 60.0 * MINUTE;
const OTHER: SessionKey = SessionKey::new(0x0a00_0002, 14390, 0x1234);
/// Real indexes use all 32 bits.
const HIGH: u32 = 0xf000_0000;

fn daemon(toml: &str) -> Wire {
    Wire::new(&config(toml))
}

fn analysis(toml: &str) -> Wire {
    let mut wire = daemon(toml);
    wire.engine = Engine::keeping_ended(&config(toml));
    wire
}

fn message(wire: &mut Wire, sqn: u32, topic: u32, topic_sqn: u32) {
    wire.send(Kind::Original, sqn, [12, topic, topic_sqn].map(u32::to_be_bytes).as_flattened());
}

/// One message to each topic, in the datagram of the same number.
fn publish(wire: &mut Wire, topics: Range<u32>) {
    topics.for_each(|topic| message(wire, topic, topic, 0));
}

fn advertise(wire: &mut Wire, index: u32, name: &str) {
    let SessionKey { address, port, id, .. } = wire.session;
    let endpoint = std::net::SocketAddrV4::new(address.into(), port);
    let source = SourceName { endpoint, id, group: "239.1.1.1:14400".parse().unwrap() };
    wire.engine.shard().learn_topic(source, index, name);
}

/// The source stays alive, and sends no message.
fn idle(wire: &mut Wire, minutes: Range<u32>, lead: u32) {
    for half in minutes.start * 2 + 1..=minutes.end * 2 {
        wire.until(f64::from(half) * MINUTE / 2.0).sm(lead);
    }
}

fn topics(report: &Report, session: usize) -> Vec<String> {
    report.sessions[session].topics.iter().map(|topic| topic.id.to_string()).collect()
}

#[test]
fn a_message_or_an_advertisement_keeps_a_topic() {
    let mut wire = daemon("engine.topic_retention = '3m'");
    publish(&mut wire, 0..30);
    idle(&mut wire, 0..2, 29);
    message(&mut wire, 30, 21, 1);
    advertise(&mut wire, 5, "quiet");
    assert_eq!(topics(&wire.report(), 0).len(), 30);
    idle(&mut wire, 2..4, 30);
    message(&mut wire, 31, 21, 2);
    let report = wire.report();
    assert_eq!(topics(&report, 0), ["21", "quiet"]);
    let session = &report.sessions[0];
    assert_eq!((session.messages, session.topics[0].share), (32, 3.0 / 32.0));
    assert_eq!(wire.engine.shard().shared.quotas.topics.used(), 2);
}

#[test]
fn an_analysis_keeps_idle_topics_until_their_room_is_needed() {
    let mut wire = analysis("limits.topics = 40");
    publish(&mut wire, 0..30);
    wire.skip_to(50.0 * HOUR);
    publish(&mut wire, 30..40);
    assert_eq!(topics(&wire.until(50.0 * HOUR + MINUTE).report(), 0).len(), 40);
    publish(&mut wire, 40..65);
    let report = wire.until(50.0 * HOUR + MINUTE + 200.0).report();
    assert_eq!(topics(&report, 0), Vec::from_iter((30..65).map(|it| it.to_string())));
    assert_eq!((report.sessions[0].messages, report.capture.dropped.limits), (65, 0));
}

#[test]
fn the_idle_topics_of_an_ended_session_make_room_for_another() {
    let mut wire = daemon("limits.topics = 20");
    publish(&mut wire, 0..20);
    wire.until(6.0 * MINUTE).session = OTHER;
    publish(&mut wire, 0..23);
    let report = wire.until(6.0 * MINUTE + 200.0).report();
    assert_eq!([0, 1].map(|session| topics(&report, session).len()), [0, 20]);
    assert_eq!([0, 1].map(|session| report.sessions[session].messages), [20, 23]);
    assert_eq!(report.capture.dropped.limits, 3);
}

#[test]
fn an_old_loss_never_takes_the_name_of_a_newer_topic() {
    let mut wire = daemon("engine.topic_retention = '1m'\ntimers.nak_generation_interval = '3m'");
    advertise(&mut wire, HIGH, "old");
    (0..3).for_each(|sqn| message(&mut wire, sqn, HIGH, sqn));
    wire.nak([0]);
    idle(&mut wire, 0..2, 2);
    advertise(&mut wire, 9, "new");
    (3..9).for_each(|sqn| message(&mut wire, sqn, 9, sqn));
    let report = wire.nak([1, 5]).icmp().until(2.0 * MINUTE + 1_000.0).report();
    let receiver = &report.sessions[0].receivers[0];
    let named = receiver.unrecovered_losses.iter().map(|loss| loss.topics.concat());
    assert_eq!(Vec::from_iter(named), [HIGH.to_string(), HIGH.to_string(), "new".to_owned()]);

    let report = wire.until(10.0 * MINUTE).nak([6]).until(11.0 * MINUTE).report();
    let stranded = report.sessions[0].receivers[0].stranded.iter();
    assert_eq!(
        Vec::from_iter(stranded.map(|it| (it.topic.clone(), it.messages, it.lower_bound))),
        [("new".to_owned(), 4, false), (HIGH.to_string(), 1, true)]
    );
}

#[test]
fn stranded_messages_are_counted_across_the_wrap_of_their_numbers() {
    for first in [u32::MAX - 2, u32::MAX / 2 - 2] {
        let mut wire = daemon("");
        (0..8).for_each(|sqn| message(&mut wire, sqn, HIGH, first.wrapping_add(sqn)));
        let report = wire.until(50.0).nak([1]).icmp().until(1_000.0).report();
        assert_eq!(report.sessions[0].receivers[0].stranded[0].messages, 7);
    }
}

#[test]
fn names_for_a_session_that_is_never_seen_age_out() {
    let mut wire = daemon("engine.topic_retention = '3m'");
    for session in [SOURCE, OTHER] {
        wire.session = session;
        advertise(&mut wire, 1, "prices");
    }
    assert!(wire.until(2.0 * MINUTE).engine.shard().advertised.has(SOURCE));
    advertise(&mut wire, 1, "prices");
    wire.until(4.0 * MINUTE);
    assert_eq!([SOURCE, OTHER].map(|key| wire.engine.shard().advertised.has(key)), [false, true]);
}

#[test]
fn the_warning_of_a_full_table_ends_in_the_daemon_alone() {
    let warning = |wire: &mut Wire| {
        let capture = wire.report().capture;
        let found = capture.warnings.into_iter().find(|it| it.code == WarningCode::LimitReached);
        (found.map(|it| it.message), capture.dropped.limits)
    };
    let (mut live, mut file) = (daemon("limits.topics = 4"), analysis("limits.topics = 4"));
    for wire in [&mut live, &mut file] {
        publish(wire, 0..7);
        assert!(warning(wire.until(4.9 * MINUTE)).0.unwrap().contains("and 3 messages"));
        wire.until(5.1 * MINUTE);
    }
    assert_eq!(warning(&mut live), (None, 3));
    assert!(warning(&mut file).0.is_some());
    // By now the four topics are idle, and make room for four of the six.
    publish(live.until(6.0 * MINUTE), 7..13);
    let (message, total) = warning(&mut live);
    assert!(message.unwrap().contains("and 2 messages"));
    assert_eq!(total, 5);
}
