//! A session whose DATA and NAKs arrive on different queues and CPUs, as they do on a real NIC.

use std::process::Command;
use std::sync::Barrier;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

const PAIR: (&str, &str) = ("wide-mirror", "wide-switch");
/// The pause after each frame. It is long enough that the sensor does not take a NAK and a
/// retransmission to have crossed on the wire.
const PACE: Duration = Duration::from_millis(3);

const BACKOFF: std::time::Duration = std::time::Duration::from_millis(100);

/// Each frame with its sender: 0 is the source, and 1 the receiver. The receiver misses every
/// fourth retransmission and NAKs again. The sensor sees that only if it keeps the frames in order.
fn exchange() -> Vec<(usize, Vec<u8>)> {
    let original = |sqn| (0, frames::original(sqn, &message(1, sqn, 30)));
    let mut exchange: Vec<_> = (0..10).map(original).collect();
    for sqn in 10..30 {
        exchange.extend([original(sqn), (1, frames::nak(&[sqn - 1]))]);
        exchange.push((0, frames::retransmission(sqn - 1, &message(1, sqn - 1, 30))));
        exchange.extend((sqn % 4 == 1).then(|| (1, frames::nak(&[sqn - 1]))));
    }
    exchange.push((0, frames::unreachable(&frames::nak(&[28]), 44)));
    exchange
}

/// Sends the frames in order, from one thread for each sender. Each thread has one of `cpus`.
fn send_exchange(switch: &Port, exchange: &[(usize, Vec<u8>)], cpus: [usize; 2]) {
    let turn = &Barrier::new(2);
    let send_as = move |role: usize| {
        for (nth, (sender, frame)) in exchange.iter().enumerate() {
            if *sender == role {
                // A repeated NAK proves a missed retransmission only after a round trip.
                if nth >= 2 && exchange[nth - 2].1 == *frame {
                    std::thread::sleep(BACKOFF);
                }
                switch.send(frame);
                std::thread::sleep(PACE);
            }
            turn.wait();
        }
    };
    std::thread::scope(|scope| {
        for (role, cpu) in cpus.into_iter().enumerate() {
            scope.spawn(move || on_cpu(cpu, || send_as(role)));
        }
    });
}

/// The sensor's figures for the exchange, and the number of frames that each queue received.
fn outcome(capture: &str, cpus: [usize; 2]) -> (Value, Vec<u64>) {
    let (exchange, mut outcome) = (exchange(), None);
    with_mirror(|_| {
        let switch = add_pair_with_queues(PAIR.0, PAIR.1, &[nth_cpu(0), nth_cpu(1)]);
        let daemon = watch_with(PAIR.0, capture, &format!("capture.umem_bytes = {}", 4 << 20));
        // The daemon is stopped while the frames arrive, so it can order them only by timestamp.
        stopped(&daemon, || send_exchange(&switch, &exchange, cpus));
        let report = report_after_exit(&daemon, exchange.len());
        let (session, receiver) = (&report["sessions"][0], &report["sessions"][0]["receivers"][0]);
        let unrecovered = list(&receiver["unrecovered_losses"]).iter();
        let found = json!({
            "data": [session["data"]["originals"], session["data"]["retransmissions"]],
            "naks": session["naks"]["packets"],
            "lost": receiver["lost"],
            "lag": receiver["max_lag_packets"],
            "unrecovered": unrecovered.map(|loss| &loss["sqn"]).collect::<Vec<_>>(),
        });
        assert!(!daemon.log().contains("no socket"), "{}", daemon.log());
        let statistics = stdout(Command::new("ethtool").args(["-S", PAIR.0]));
        let counts = statistics.lines().filter_map(|line| line.split_once("_xdp_packets: "));
        outcome = Some((found, counts.map(|(_, count)| count.parse().unwrap()).collect()));
    });
    outcome.unwrap()
}

pub fn assert_two_match_one(capture: &str) {
    let ((one, together), (two, apart)) = (outcome(capture, [0, 0]), outcome(capture, [0, 1]));
    assert_eq!((together, apart), (vec![76, 0], vec![51, 25]));
    assert_eq!(two, one);
    assert_eq!(
        [&two["data"], &two["naks"], &two["lost"]],
        [&json!([30, 20]), &json!(25), &json!(20)]
    );
    assert_eq!(two["unrecovered"], json!([12, 16, 20, 24, 28]));
}
