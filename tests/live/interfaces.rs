//! Several interfaces, and interfaces that come and go.

use super::forms::{assert_sample_session, sample_session};
use crate::support::*;

#[system_test(Root, IP)]
fn a_tap_with_one_interface_for_each_direction_is_merged() {
    with_mirror(|sources| {
        let receivers = add_pair("mirror2", "switch2");
        let daemon = Daemon::start(sensor().args(["run", "-i", MIRROR, "-i", "mirror2"])).ready();
        // All frames wait in the rings, so only a merge by time puts each NAK before its answer.
        stopped(&daemon, || {
            for frame in sample_session() {
                let is_nak = frame[30..34] == frames::SOURCE;
                if is_nak { &receivers } else { sources }.send(&frame);
            }
        });
        let report = report_after_exit(&daemon, sample_session().len());
        assert_sample_session(&report["sessions"][0], "two interfaces");
        assert_eq!(
            report["capture"]["links"],
            serde_json::json!({ MIRROR: true, "mirror2": true })
        );
    });
}

#[system_test(Root, IP)]
fn an_interface_given_twice_is_refused() {
    with_mirror(|_| {
        let message =
            refusal(sensor().args(["run", "--listen", "127.0.0.1:0", "-i", MIRROR, "-i", MIRROR]));
        assert!(message.contains("mirror is given twice"), "{message}");
    });
}

#[system_test(Root, IP)]
fn a_loss_whose_repair_fell_into_a_flap_is_uncertain() {
    for (flaps, uncertain) in [(false, 0), (true, 1)] {
        with_daemon("", |switch, daemon| {
            let nak = frames::nak(&[3]);
            switch.send(&frames::session_message(9, 0));
            switch.send(&nak);
            report_of(&daemon, 2);
            // The link goes down and up again while the daemon is stopped.
            stopped(&daemon, || {
                if flaps {
                    ip(&format!("link set {SWITCH} down"));
                    ip(&format!("link set {SWITCH} up"));
                    wait_until("the link", || details(SWITCH)["operstate"] == "UP");
                }
                // After this sleep, the daemon checks the link as soon as it resumes.
                std::thread::sleep(std::time::Duration::from_millis(60));
                switch.send(&frames::session_message(9, 5));
            });
            let report = report_when(&daemon, "the loss", |report| {
                report["sessions"][0]["unrecovered"] == 1
            });
            assert_eq!(report["sessions"][0]["uncertain"], uncertain);
            wait_for_link(&daemon, true);
        });
    }
}

#[system_test(Root, IP)]
fn an_interface_that_is_made_again_is_watched_again() {
    in_either_mode(|switch, daemon, mode| {
        switch.send(&frames::session_message(0, 0));
        report_of(&daemon, 1);
        for round in 1..=2 {
            let remove = || ip(&format!("link delete {MIRROR}"));
            let mut switch = None;
            if round == 1 {
                remove();
                wait_for_link(&daemon, false);
                switch = Some(add_pair(MIRROR, SWITCH));
            } else {
                stopped(&daemon, || {
                    remove();
                    switch = Some(add_pair(MIRROR, SWITCH));
                });
            }
            wait_until("the holds", || details(MIRROR)["promiscuity"] == 1);
            wait_for_link(&daemon, true);
            // A new session, then a malformed packet. The XDP program passes that packet to the
            // daemon only if the session is in the program's map.
            let renamed = |frame| frames::changed(frame, frames::PAYLOAD_AT + 4, &[round]);
            let (announcement, broken) = (frames::session_message(0, 0), frames::nak(&[]));
            let (switch, round) = (switch.unwrap(), u64::from(round));
            // The port has an active session, so a new one needs two SMs some time apart.
            switch.send(&renamed(&announcement));
            std::thread::sleep(std::time::Duration::from_millis(100));
            switch.send(&renamed(&announcement));
            report_of(&daemon, 3 * round);
            switch.send(&renamed(&broken));
            assert_eq!(report_of(&daemon, 3 * round + 1)["capture"]["malformed"], round, "{mode}");
        }
    });
}
