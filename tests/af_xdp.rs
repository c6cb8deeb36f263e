//! The daemon with `--capture af-xdp`, on a veth. Every sender here is paced.
//!
//! AF_XDP sockets have crashed kernels, so these tests run only in the QEMU guest.

pub mod queues;

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::live::forms::{assert_sample_session, sample_session};
use crate::live::replay;
use crate::recorder::assert_exit_is_recorded;
use crate::support::*;

#[system_test(Host, Root, Reference, Tool("qemu-system-x86_64"))]
fn all_pass_in_the_guest() {
    let mut guest = Command::new(env!("CARGO"));
    guest.args(["xtask", "vm", "--"]).arg(std::env::current_exe().unwrap());
    let console = stdout(guest.args(["af_xdp::", "--color=never", "--test-threads=1"]));
    let passed = format!("ok. {} passed; 0 failed; 0 ignored", guest_test_count());
    assert!(console.contains(&passed), "{console}");
}

fn watch(config: &str) -> Daemon {
    watch_with(MIRROR, "af-xdp", &format!("capture.umem_bytes = {}\n{config}", 2 << 20))
}

fn send(switch: &Port, frames: impl IntoIterator<Item = Vec<u8>>) {
    for frame in frames {
        switch.send(&frame);
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn originals(range: std::ops::Range<u32>) -> impl Iterator<Item = Vec<u8>> {
    range.map(|sqn| frames::original(sqn, &message(1, sqn, 30)))
}

/// Three messages of topic 1, and two of topic 2.
fn batch(sqn: u32, message_len: usize) -> Vec<u8> {
    let order = [(1, 3 * sqn), (2, 2 * sqn), (1, 3 * sqn + 1), (2, 2 * sqn + 1), (1, 3 * sqn + 2)];
    frames::original(sqn, &order.map(|(topic, sqn)| message(topic, sqn, message_len)).concat())
}

fn topics(report: &Value) -> Value {
    let topics = list(&report["sessions"][0]["topics"]).iter();
    topics.map(|it| json!([it["index"], it["messages"], it["lower_bound"]])).collect()
}

#[system_test(Guest, Root, IP, Reference, Tool("ethtool"))]
fn two_shards_on_two_queues_match_the_file() {
    crate::shards::assert_two_shards_and_two_queues_match_the_file("af-xdp");
}

#[system_test(Guest, Root, IP)]
fn ten_frames_are_taken_from_the_host_and_no_others() {
    with_mirror(|switch| {
        let (daemon, host) = (watch(""), Port::listen(MIRROR));
        assert!(daemon.log().contains("AF_XDP on mirror in copy mode"), "{}", daemon.log());
        send(switch, originals(0..10));
        assert_eq!(report_of(&daemon, 10)["sessions"][0]["data"]["originals"], 10);
        assert_eq!(host.received(), 0);

        let other = frames::udp((frames::SOURCE, 1), (frames::GROUP, 2), &[0xff; 2000]);
        send(switch, forms::fragments(&other, 1500, 1));
        assert_eq!(report_of(&daemon, 12)["capture"]["lbtrm_frames"], 10);
        assert_eq!(host.received(), 2);
        let log = daemon.log();
        assert_eq!(
            log.contains("stamped as they are read"),
            log.contains("kernel refuses"),
            "{log}"
        );
    });
}

#[system_test(Guest, Root, IP)]
fn batched_messages_count_exactly_in_either_mode() {
    for mode in ["driver", "generic"] {
        with_mirror(|switch| {
            let daemon = watch(&format!("capture.xdp_mode = '{mode}'"));
            send(switch, (0..70).map(|sqn| batch(sqn, 40)));
            for sqn in 70..80 {
                let pieces = forms::fragments(&batch(sqn, 700), 1500, sqn as u16);
                // The sensor waits only 10 ms for the rest of a datagram. So pause between
                // datagrams, and send the fragments of each without a pause.
                std::thread::sleep(Duration::from_millis(20));
                pieces.iter().for_each(|piece| switch.send(piece));
            }
            let report = report_of(&daemon, 100);
            assert_eq!(topics(&report), json!([[1, 240, false], [2, 160, false]]), "{mode}");
        });
    }
}

#[system_test(Guest, Root, IP)]
fn jumbo_frames_and_fragments_give_the_same_counts() {
    let split = |(frame, id): (Vec<u8>, _)| forms::fragments(&frame, 1500, id);
    let fragments = sample_session().into_iter().zip(1..).flat_map(split).collect();
    for (form, frames) in [("jumbo", sample_session()), ("fragments", fragments)] {
        with_mirror(|switch| {
            let daemon = watch("");
            send(switch, frames.clone());
            assert_sample_session(&report_after_exit(&daemon, frames.len())["sessions"][0], form);
            let must_bypass = form == "jumbo" && daemon.log().contains("need Linux 6.6");
            wait_until("the warning", || !must_bypass || daemon.log().contains("too long for"));
            let log = daemon.log();
            assert_eq!(log.contains("too long for AF_XDP"), must_bypass, "{log}");
        });
    }
}

#[system_test(Guest, Root, IP)]
fn an_interface_with_an_address_is_refused() {
    with_mirror(|_| {
        ip(&format!("address add 10.9.9.9/24 dev {MIRROR}"));
        let run = ["run", "-i", MIRROR, "--capture", "af-xdp", "--listen", "127.0.0.1:0"];
        let message = refusal(sensor().args(run));
        assert!(message.contains("10.9.9.9") && message.contains("allow_interface_address"));
        watch("capture.allow_interface_address = true");
    });
}

#[system_test(Guest, Root, IP, Reference, Tool("promtool"), Tool("tshark"))]
fn the_reference_capture_gives_its_answers_and_a_recording() {
    let folder = tempfile::tempdir().unwrap();
    let config = format!(
        "capture.umem_bytes = {}\n[recorder]\nenabled = true\nafter = '1s'\ndirectory = {:?}",
        8 << 20,
        folder.path()
    );
    with_mirror(|switch| {
        let daemon = watch_with(MIRROR, "af-xdp", &config);
        replay::assert_reference_answers(switch, &daemon);
        assert_exit_is_recorded(&daemon);
    });
}

#[system_test(Guest, Root, IP)]
fn a_full_socket_accounts_for_every_frame() {
    with_mirror(|switch| {
        let daemon = watch("");
        let (mut sent, mut dropped) = (0, 0);
        // The second round shows that all UMEM chunks were freed, and no drop is counted twice.
        for _ in 0..2 {
            stopped(&daemon, || send(switch, originals(sent..sent + 1024 + 100)));
            (sent, dropped) = (sent + 1024 + 100, dropped + 100);
            let report = report_of(&daemon, sent.into());
            assert_eq!(report["sessions"][0]["data"]["originals"], sent - dropped);
            let metrics = daemon.metrics();
            let counted = metric(&metrics, "lbt_sensor_dropped_total", &["stage=\"ring\""]);
            assert_eq!(counted, f64::from(dropped));
        }
        eventually("the alert", || daemon.firing("LbtSensorDropping").pop());
    });
}

#[system_test(Guest, Root, IP)]
fn an_interface_that_is_made_again_goes_on_with_plain_xdp() {
    with_mirror(|switch| {
        let daemon = watch("");
        send(switch, originals(0..10));
        report_of(&daemon, 10);
        ip(&format!("link delete {MIRROR}"));
        let switch = add_pair(MIRROR, SWITCH);
        wait_until("attaching", || daemon.log().matches("attached to").count() == 2);
        send(&switch, originals(10..20));
        assert_eq!(report_of(&daemon, 20)["sessions"][0]["data"]["originals"], 20);
        assert!(daemon.log().contains("restart for AF_XDP"), "{}", daemon.log());
    });
}

#[system_test(Guest, Root, IP, Tool("ethtool"))]
fn two_queues_give_what_one_does() {
    queues::assert_two_match_one("af-xdp");
}
