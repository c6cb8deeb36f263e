//! Made-up frames over a veth into the daemon, with every one accounted for.

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use serde_json::json;

use super::{IP, frames, report_of, report_when, watch};
use crate::support::daemon::{Daemon, eventually, metric};
use crate::support::needs::{Need::Root, trials};
use crate::support::network::{MIRROR, Port, with_mirror};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        every_frame_counts_once_in_either_mode: [Root, IP],
        a_jumbo_nak_arrives_whole: [Root, IP],
        counts_stay_exact_through_a_stall: [Root, IP],
    ]
}

/// Sends originals 0 to 9, and waits for their session.
fn start_session(switch: &Port, daemon: &Daemon) {
    (0..10).for_each(|sqn| switch.send(&frames::original(sqn, &[0; 30])));
    assert_eq!(report_of(daemon, 10)["sessions"][0]["data"]["originals"], 10);
}

fn every_frame_counts_once_in_either_mode() {
    for mode in ["driver", "generic"] {
        with_mirror(|switch| {
            let daemon = watch(MIRROR, &format!("capture.xdp_mode = '{mode}'"));
            start_session(switch, &daemon);
            let malformed = frames::nak(&[]);
            switch.send(&malformed);
            switch.send(&frames::changed(&malformed, frames::PAYLOAD_AT + 4, &[9]));
            switch.send(&frames::changed(&malformed, 12, &[0x88, 0xcc]));
            switch.send(&frames::tagged(&frames::original(10, &[0; 30]), 0x8100, 5));
            let capture = &report_of(&daemon, 14)["capture"];
            assert_eq!([&capture["lbtrm_frames"], &capture["malformed"]], [11, 1], "{mode}");
        });
    }
}

fn a_jumbo_nak_arrives_whole() {
    for mode in ["driver", "generic"] {
        with_mirror(|switch| {
            let daemon = watch(MIRROR, &format!("capture.xdp_mode = '{mode}'"));
            start_session(switch, &daemon);
            switch.send(&frames::session_message(3000, 0));
            switch.send(&frames::nak(&Vec::from_iter(10..2250)));
            let report = report_of(&daemon, 12);
            assert_eq!(report["sessions"][0]["receivers"][0]["lost"], 2240, "{mode}");
        });
    }
}

fn counts_stay_exact_through_a_stall() {
    with_mirror(|switch| {
        let daemon = watch(MIRROR, "capture.ring_bytes = 65536");
        let pid = Pid::from_raw(daemon.child.id() as i32);
        start_session(switch, &daemon);
        // More than the rings of all CPUs hold.
        let burst = 1000 + 512 * aya::util::online_cpus().unwrap().len() as u64;
        let mut originals = 10;
        // The second stall shows that only the increase is reported.
        for stalls in 1..=2 {
            kill(pid, Signal::SIGSTOP).unwrap();
            waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
            for sqn in originals..originals + burst {
                switch.send(&frames::original(sqn as u32, &[0; 30]));
            }
            originals += burst;
            switch.send(&frames::nak(&[originals as u32 - 2, originals as u32 - 1]));
            switch.send(&frames::ncf(1, &[originals as u32 - 1]));
            kill(pid, Signal::SIGCONT).unwrap();

            let sent = originals + 2 * stalls;
            report_when(&daemon, "the missed packets", |report| {
                report["capture"]["lbtrm_frames"].as_u64().unwrap() >= sent
            });
            let report = report_of(&daemon, sent);
            let session = &report["sessions"][0];
            assert_eq!(session["data"]["originals"], originals);
            assert_eq!(
                session["naks"],
                json!({ "packets": stalls, "sequence_numbers": 2 * stalls })
            );
            assert_eq!(session["ncfs"]["by_reason"]["ignored"], stalls);
            let dropped = report["capture"]["dropped"]["ring"].as_u64().unwrap();
            assert!((1000 * stalls..=(burst - 510) * stalls).contains(&dropped), "{dropped}");
        }
        let bytes = metric(&daemon.text("/metrics"), "lbt_bytes_total", &["type=\"data\""]);
        assert_eq!(bytes, 50.0 * originals as f64);
        eventually("the alert", || daemon.firing("LbtSensorDropping").pop());
        assert!(daemon.log().contains("overflowed"), "{}", daemon.log());
    });
}
