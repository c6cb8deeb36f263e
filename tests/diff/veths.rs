//! Two daemons on two veths, with the test as the network between them.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};

use super::{diff, numbers, outcome};
use crate::support::*;

const MIRROR_B: &str = "mirror-b";
const SOURCE: Source = Source(1);

fn lead(daemon: &Daemon) -> u64 {
    daemon.json("/api/v1/digests")["sessions"][0]["range"][1].as_u64().unwrap_or_default()
}

fn wait_for(daemon: &Daemon, sqn: u64) {
    wait_until("the originals", || lead(daemon) >= sqn);
}

fn range(session: &Value) -> [u32; 2] {
    serde_json::from_value(session["range"].clone()).unwrap()
}

/// Sets the flag even if the test fails, so that the sender ends.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[system_test(Root, IP)]
fn the_lost_are_reported_and_none_in_flight() {
    let is_lost = |sqn: u32| [17, 50, 51, 52].contains(&(sqn % 100));
    // These reach B late, so at any moment B has gaps that are about to be filled.
    let is_slow = |sqn: u32| sqn % 10 == 3;
    with_mirror(|to_a| {
        let to_b = add_pair(MIRROR_B, "switch-b");
        let (a, b) = (watch(MIRROR, ""), watch(MIRROR_B, ""));
        let (stop, sent) = (AtomicBool::new(false), AtomicU32::new(0));
        let send = || {
            let mut detour = VecDeque::new();
            for sqn in (0..).take_while(|_| !stop.load(Relaxed)) {
                to_a.send(&SOURCE.original(sqn));
                if is_slow(sqn) {
                    detour.push_back(sqn);
                } else if !is_lost(sqn) {
                    to_b.send(&SOURCE.original(sqn));
                }
                if let Some(late) = detour.pop_front_if(|late| *late + 30 <= sqn) {
                    to_b.send(&SOURCE.original(late));
                }
                if let Some(lost) = sqn.checked_sub(5).filter(|&earlier| is_lost(earlier)) {
                    for port in [&to_b, to_a] {
                        port.send(&SOURCE.nak(1, &[lost]));
                        port.send(&SOURCE.retransmission(lost));
                    }
                }
                sent.store(sqn, Relaxed);
                std::thread::sleep(Duration::from_millis(2));
            }
        };
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            let _stop = Stop(&stop);
            scope.spawn(send);
            let mut next = 0;
            for _ in 0..2 {
                wait_for(&b, u64::from(next) + 100);
                let mut command = diff(&a.url, &b.url);
                let found = outcome(command.arg("--checkpoint").arg(folder.path().join("it")), 1);
                let session = &found["sessions"][0];
                let [first, last] = range(session);
                assert!(
                    first == next && last >= next + 100 && last < sent.load(Relaxed),
                    "{session}"
                );
                let lost: BTreeSet<_> = (first..=last).filter(|&sqn| is_lost(sqn)).collect();
                assert_eq!(numbers(&session["missing_from_b"]), lost);
                for list in ["missing_from_a", "mismatched", "unknown"] {
                    assert_eq!(session[list], json!([]), "{list}");
                }
                let between = &session["losses"]["between"];
                assert_eq!([&between["naked"], &between["resent_to_b"]], [lost.len(); 2]);
                assert!(text(&found["conclusion"]).starts_with("It is the network: every"));
                next = last + 1;
            }
        });
    });
}

#[system_test(Root, IP)]
fn a_sensors_own_drops_are_unknown_and_a_cut_is_not() {
    with_mirror(|to_a| {
        let to_b = add_pair(MIRROR_B, "switch-b");
        let (a, b) = (watch(MIRROR, ""), watch(MIRROR_B, "capture.ring_bytes = 65536"));
        let send = |sqns: std::ops::Range<u32>, ports: &[&Port]| {
            for sqn in sqns {
                ports.iter().for_each(|port| port.send(&SOURCE.original(sqn)));
                if sqn % 100 == 0 {
                    std::thread::sleep(Duration::from_millis(2));
                }
            }
        };
        send(0..10, &[to_a, &to_b]);
        wait_for(&b, 9);
        // More frames than B's rings can hold.
        let mut end = 1000 + small_rings_capacity();
        stopped(&b, || send(10..end, &[to_a, &to_b]));
        let dropped = || b.report()["capture"]["dropped"]["ring"].as_u64().unwrap();
        wait_until("the drops", || dropped() > 0);
        send(end..end + 10, &[to_a, &to_b]);
        end += 10;
        [&a, &b].into_iter().for_each(|daemon| wait_for(daemon, u64::from(end) - 1));

        let compare = |status| outcome(diff(&a.url, &b.url).arg("--settle=1s"), status);
        let session = &compare(0)["sessions"][0];
        assert_eq!(range(session), [0, end - 1]);
        assert_eq!(session["counts"]["unknown"], dropped());

        send(end..end + 10, &[to_a]);
        wait_for(&a, u64::from(end) + 9);
        assert_eq!(compare(1)["sessions"][0]["cut_off_at"], "b");
    });
}
