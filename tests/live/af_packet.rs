//! The daemon with `--capture af-packet`, on a veth.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;

use super::attach::with_capabilities;
use super::forms::{assert_sample_session, sample_session};
use super::replay::assert_reference_answers;
use crate::recorder::assert_exit_is_recorded;
use crate::support::*;

const RUN: [&str; 5] = ["run", "--capture", "af-packet", "-i", MIRROR];

fn watch(config: &str) -> Daemon {
    watch_with(MIRROR, "af-packet", config)
}

fn send_originals(port: &Port, sqns: Range<u32>) {
    sqns.for_each(|sqn| port.send(&frames::original(sqn, &message(0, sqn, 30))));
}

#[system_test(Root, IP, Tool("setpriv"))]
fn ten_frames_need_one_capability_and_still_reach_the_host() {
    with_mirror(|switch| {
        let message =
            refusal(with_capabilities("+bpf").args(RUN).args(["--listen", "127.0.0.1:0"]));
        assert!(
            message.contains("(CAP_NET_RAW)") && message.contains("cap_net_raw=ep"),
            "{message}"
        );

        let config = temp_file("capture.verdict = 'drop'");
        let mut command = with_capabilities("+net_raw");
        let daemon = Daemon::start(command.args(RUN).arg("--config").arg(config.path())).ready();
        assert!(details(MIRROR)["xdp"].is_null());
        assert_eq!(details(MIRROR)["promiscuity"], 1);
        let host = Port::listen(MIRROR);
        // What the host sends is not the mirror's traffic.
        send_originals(&host, 50..53);
        send_originals(switch, 0..10);
        assert_eq!(report_of(&daemon, 10)["sessions"][0]["data"]["originals"], 10);
        assert_eq!(host.received(), 10);
        assert!(daemon.log().contains("\"drop\" has no effect"), "{}", daemon.log());
    });
}

#[system_test(Root, IP, Reference, Tool("promtool"), Tool("tshark"))]
fn the_reference_capture_gives_its_answers_and_a_recording() {
    let folder = tempfile::tempdir().unwrap();
    let config =
        format!("[recorder]\nenabled = true\nafter = '1s'\ndirectory = {:?}", folder.path());
    with_mirror(|switch| {
        let daemon = watch(&config);
        assert_reference_answers(switch, &daemon);
        assert_exit_is_recorded(&daemon);
    });
}

#[system_test(Root, IP, Reference)]
fn two_threads_give_the_reference_counts_and_losses() {
    with_mirror(|switch| {
        let daemon = Daemon::start(sensor().args(RUN).args(["--threads", "2"])).ready();
        assert!(daemon.log().contains("packet threads: 2"), "{}", daemon.log());
        switch.replay(&pcap::read(reference_capture()));
        report_of(&daemon, 12_058);
        reference::assert_counts_and_losses(&report_when(&daemon, "no pending loss", |report| {
            list(&report["sessions"]).iter().all(|session| session["pending"] == 0)
        }));
    });
}

#[system_test(Root, IP)]
fn a_full_ring_accounts_for_every_frame() {
    with_mirror(|switch| {
        // Each frame takes more than 150 bytes, so the ring holds fewer than 3,500.
        let (daemon, burst) = (watch("capture.ring_bytes = 524288"), 4_000);
        // The second round shows that the blocks were given back, and no drop counts twice.
        let mut kept_before = 0;
        for round in 1..=2 {
            stopped(&daemon, || send_originals(switch, (round - 1) * burst..round * burst));
            let sent = u64::from(round * burst);
            let report = report_of(&daemon, sent);
            let kept = report["sessions"][0]["data"]["originals"].as_u64().unwrap();
            assert!((1..3_500).contains(&(kept - kept_before)), "{kept}");
            assert_eq!(report["capture"]["dropped"]["ring"], sent - kept);
            kept_before = kept;
        }
        eventually("the alert", || daemon.firing("LbtSensorDropping").pop());
    });
}

#[system_test(Root, IP)]
fn a_stall_of_one_activity_timeout_invents_no_exit() {
    let config = "capture.ring_bytes = 65536\n[timers]\nactivity_timeout = '3s'\n\
                  nak_generation_interval = '1s'\nsm_maximum_interval = '200ms'";
    with_mirror(|switch| {
        let (daemon, mut next) = (watch(config), 0);
        let mut send = || {
            send_originals(switch, next..next + 1);
            next += 1;
            u64::from(next)
        };
        eventually("the session", || {
            send();
            daemon.report()["sessions"].get(0).map(drop)
        });
        // The ring is full after four frames. Drops delay an exit by one more timeout at most.
        stopped(&daemon, || {
            for _ in 0..70 {
                send();
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let resumed = send();
        let report = eventually("the present", || {
            send();
            Some(daemon.report()).filter(|it| it["capture"]["frames"].as_u64() > Some(resumed + 5))
        });
        assert_ne!(report["capture"]["dropped"]["ring"], 0);
        let events = daemon.text("/api/v1/events");
        assert!(!events.contains("source_exit") && !events.contains("source_silent"), "{events}");
    });
}

#[system_test(Root, IP)]
fn it_works_while_another_program_holds_the_hook() {
    with_daemon("", |switch, holder| {
        let (hook, mut daemon) = (details(MIRROR)["xdp"].take(), watch(""));
        sample_session().iter().for_each(|frame| switch.send(frame));
        for daemon in [&daemon, &holder] {
            let report = report_after_exit(daemon, sample_session().len());
            assert_sample_session(&report["sessions"][0], "beside XDP");
        }
        daemon.end_with(Signal::SIGKILL);
        assert_eq!(details(MIRROR)["xdp"], hook);
        wait_until("promiscuous mode to end", || details(MIRROR)["promiscuity"] == 1);
    });
}

#[system_test(Root, IP)]
fn tags_that_the_kernel_took_out_are_put_back_and_filters_apply() {
    with_mirror(|switch| {
        let daemon = watch("capture.exclude_sources = ['10.9.9.9']");
        for sqn in 0..10 {
            let frame = frames::original(sqn, &message(0, sqn, 30));
            switch.send(&frames::tagged(&frame, 0x8100, 77));
            switch.send(&frames::changed(&frame, 26, &[10, 9, 9, 9]));
        }
        let report = report_of(&daemon, 20);
        assert_eq!(list(&report["sessions"]).len(), 1);
        assert_eq!(report["sessions"][0]["vlan"], 77);
    });
}

#[system_test(Root, IP)]
fn a_switchs_trailers_are_read_behind_a_tag() {
    with_mirror(|switch| {
        let (daemon, now) =
            (watch("capture.timestamps = 'metamako'"), SystemTime::UNIX_EPOCH.elapsed());
        let start = now.unwrap();
        for sqn in 0..10 {
            let frame = frames::tagged(&frames::original(sqn, &message(0, sqn, 30)), 0x8100, 5);
            switch.send(&stamps::metamako(&frame, start + Duration::from_micros(sqn.into())));
        }
        let report = report_of(&daemon, 10);
        assert_eq!(report["capture"]["timestamps"]["stamped"], 10);
        assert_eq!(report["capture"]["timestamps"]["unstamped"], 0);
    });
}

#[system_test(Root, IP)]
fn a_tap_with_one_interface_for_each_direction_is_merged() {
    with_mirror(|sources| {
        let receivers = add_pair("mirror2", "switch2");
        let daemon = Daemon::start(sensor().args(RUN).args(["-i", "mirror2"])).ready();
        // The two rings hand over their blocks at different times.
        for frame in sample_session() {
            let is_nak = frame[30..34] == frames::SOURCE;
            if is_nak { &receivers } else { sources }.send(&frame);
        }
        let report = report_after_exit(&daemon, sample_session().len());
        assert_sample_session(&report["sessions"][0], "two interfaces");
    });
}

#[system_test(Root, IP)]
fn an_interface_that_goes_down_or_is_made_again_is_watched_again() {
    with_mirror(|switch| {
        let daemon = watch("");
        wait_for_link(&daemon, true);
        ip(&format!("link set {MIRROR} down"));
        wait_for_link(&daemon, false);
        ip(&format!("link set {MIRROR} up"));
        wait_for_link(&daemon, true);
        wait_until("the link", || details(SWITCH)["operstate"] == "UP");
        send_originals(switch, 0..10);
        report_of(&daemon, 10);

        // The new interface has the old one's index, so only the socket shows the change.
        let index = details(MIRROR)["ifindex"].take();
        stopped(&daemon, || {
            ip(&format!("link delete {MIRROR}"));
            ip(&format!("link add {MIRROR} index {index} up type veth peer name {SWITCH}"));
            ip(&format!("link set {SWITCH} up"));
        });
        wait_until("promiscuous mode", || details(MIRROR)["promiscuity"] == 1);
        wait_until("the link", || details(SWITCH)["operstate"] == "UP");
        send_originals(&Port::listen(SWITCH), 10..20);
        assert_eq!(report_of(&daemon, 20)["sessions"][0]["data"]["originals"], 20);
    });
}
