//! Sends frames over a veth to the daemon, which must account for every one.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

/// Sends originals 0 to 9, and waits until the daemon lists their session.
fn start_session(switch: &Port, daemon: &Daemon) {
    (0..10).for_each(|sqn| switch.send(&frames::original(sqn, &message(0, 0, 30))));
    assert_eq!(report_of(daemon, 10)["sessions"][0]["data"]["originals"], 10);
}

#[system_test(Root, IP)]
fn every_frame_counts_once_in_either_mode() {
    in_either_mode(|switch, daemon, mode| {
        start_session(switch, &daemon);
        let malformed = frames::nak(&[]);
        switch.send(&malformed);
        switch.send(&frames::changed(&malformed, frames::PAYLOAD_AT + 4, &[9]));
        switch.send(&frames::changed(&malformed, 12, &[0x88, 0xcc]));
        switch.send(&frames::tagged(&frames::original(10, &message(0, 0, 30)), 0x8100, 5));
        let capture = &report_of(&daemon, 14)["capture"];
        assert_eq!([&capture["lbtrm_frames"], &capture["malformed"]], [11, 1], "{mode}");
    });
}

#[system_test(Root, IP)]
fn a_jumbo_nak_arrives_whole() {
    in_either_mode(|switch, daemon, mode| {
        start_session(switch, &daemon);
        switch.send(&frames::session_message(3000, 0));
        switch.send(&frames::nak(&Vec::from_iter(10..2250)));
        let report = report_of(&daemon, 12);
        assert_eq!(report["sessions"][0]["receivers"][0]["lost"], 2240, "{mode}");
    });
}

#[system_test(Root, IP)]
fn a_batch_makes_topic_counts_lower_bounds() {
    with_daemon("", |switch, daemon| {
        let topic = |frames| {
            let topic = &report_of(&daemon, frames)["sessions"][0]["topics"][0];
            json!([topic["messages"], topic["lower_bound"]])
        };
        start_session(switch, &daemon);
        assert_eq!(topic(10), json!([10, false]));
        switch.send(&frames::original(10, &message(0, 0, 30).repeat(3)));
        assert_eq!(topic(11), json!([11, true]));
    });
}

#[system_test(Root, IP)]
fn only_the_packet_thread_is_pinned() {
    with_mirror(|_| {
        let cpus_of = |task: &std::path::Path| {
            let status = std::fs::read_to_string(task.join("status")).unwrap();
            let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
            (status.starts_with("Name:\tpackets-0"), list.unwrap().trim().to_owned())
        };
        let (cpu, (_, all)) = (nth_cpu(1), cpus_of("/proc/thread-self".as_ref()));
        let daemon = watch(MIRROR, &format!("capture.cpu = {cpu}"));
        let tasks = std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
        let found: BTreeSet<_> = tasks.map(|task| cpus_of(&task.unwrap().path())).collect();
        assert_eq!(found, BTreeSet::from([(false, all), (true, cpu.to_string())]));
    });
}

#[system_test(Root, IP)]
fn the_server_and_the_history_give_way_to_the_sensing() {
    with_mirror(|_| {
        let niceness_of = |task: &std::path::Path| {
            let stat = std::fs::read_to_string(task.join("stat")).ok()?;
            let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
            Some((name.to_owned(), fields.split(' ').nth(16)?.parse::<i32>().ok()?))
        };
        let (_, usual) = niceness_of("/proc/thread-self".as_ref()).unwrap();
        let daemon = watch(MIRROR, "");
        daemon.metrics();
        let nicer = (usual + 10).min(19);
        let expected = [("history", nicer), ("http", nicer), ("sensing", usual)];
        let expected = expected.map(|(name, niceness)| (name.to_owned(), niceness));
        eventually("the threads' priorities", || {
            let tasks = std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
            let mut found: BTreeSet<_> =
                tasks.filter_map(|task| niceness_of(&task.ok()?.path())).collect();
            found.retain(|(name, _)| expected.iter().any(|(wanted, _)| wanted == name));
            found.iter().eq(&expected).then_some(())
        });
    });
}

#[system_test(Root, IP)]
fn a_burst_on_one_cpu_has_the_memory_of_all() {
    with_daemon(&format!("capture.ring_bytes = {}", 1 << 20), |switch, daemon| {
        start_session(switch, &daemon);
        // 32 chunks of 511 packets. The second burst shows that the chunks move to another CPU.
        let (burst, mut sent) = (32 * 511, 10);
        for cpu in 0..2 {
            let send_one = |sqn| switch.send(&frames::original(sqn, &message(0, 0, 30)));
            stopped(&daemon, || on_cpu(cpu, || (sent..sent + burst).for_each(send_one)));
            sent += burst;
            let report = report_of(&daemon, sent.into());
            assert_eq!(report["capture"]["dropped"]["ring"], 0);
            assert_eq!(report["sessions"][0]["data"]["originals"], sent);
        }
    });
}

#[system_test(Root, IP)]
fn counts_stay_exact_through_a_stall() {
    with_daemon("capture.ring_bytes = 65536", |switch, daemon| {
        start_session(switch, &daemon);
        // More frames than the rings of all CPUs can hold.
        let burst = 1000 + u64::from(small_rings_capacity());
        let mut originals = 10;
        // The second stall shows that the drops of the first are not counted again.
        for stalls in 1..=2 {
            stopped(&daemon, || {
                for sqn in originals..originals + burst {
                    switch.send(&frames::original(sqn as u32, &message(0, 0, 30)));
                }
                originals += burst;
                switch.send(&frames::nak(&[originals as u32 - 2, originals as u32 - 1]));
                switch.send(&frames::ncf(1, &[originals as u32 - 1]));
            });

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
            assert!((1000 * stalls..=(burst - 1020) * stalls).contains(&dropped), "{dropped}");
        }
        let bytes = metric(&daemon.metrics(), "lbt_bytes_total", &["type=\"data\""]);
        assert_eq!(bytes, 50.0 * originals as f64);
        eventually("the alert", || daemon.firing("LbtSensorDropping").pop());
        assert!(daemon.log().contains("overflowed"), "{}", daemon.log());
    });
}

#[system_test(Root, IP)]
fn a_long_stall_invents_no_exit_and_no_certain_loss() {
    let config = "capture.ring_bytes = 65536\n[timers]\nactivity_timeout = '1s'\n\
                  nak_generation_interval = '1s'\nsm_maximum_interval = '200ms'";
    with_daemon(config, |switch, daemon| {
        let mut next = 0;
        let mut send = |count: u32| {
            let send_one = |sqn| switch.send(&frames::original(sqn, &message(0, 0, 30)));
            on_cpu(0, || (next..next + count).for_each(send_one));
            next += count;
            next
        };
        eventually("the session", || {
            send(5);
            daemon.report()["sessions"].get(0).map(drop)
        });
        stopped(&daemon, || {
            switch.send(&frames::nak(&[3]));
            send(1000 + small_rings_capacity());
            on_cpu(0, || switch.send(&frames::retransmission(3, &message(0, 0, 30))));
            // For three activity timeouts the source's ring stays full. Frames on another CPU's
            // ring advance the sensor's clock, so the source appears to be silent.
            let other_session = frames::advertisement([224, 9, 10, 11], "other");
            let other_session = frames::changed(&other_session, other_session.len() - 8, &[9]);
            for _ in 0..60 {
                send(1);
                on_cpu(1, || switch.send(&other_session));
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        // The source keeps sending, so any exit that the sensor reports is false.
        let resumed = u64::from(send(1));
        let report = eventually("the loss to settle", || {
            send(1);
            Some(daemon.report()).filter(|report| {
                let session = &report["sessions"][0];
                session["data"]["originals"].as_u64().unwrap() >= resumed && session["pending"] == 0
            })
        });
        let session = &report["sessions"][0];
        assert_eq!([&session["lost"], &session["data"]["retransmissions"]], [1, 1]);
        assert_eq!(session["uncertain"], session["unrecovered"]);
        assert_eq!(session["state"], "active");
        let events = daemon.text("/api/v1/events");
        assert!(!events.contains("source_exit") && !events.contains("source_silent"), "{events}");
    });
}
