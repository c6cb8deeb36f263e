//! What the daemon does to an interface, and how it refuses.

use std::process::Command;

use super::{IP, frames, report_of, report_when, watch};
use crate::support::command::{BINARY, refusal, sensor};
use crate::support::daemon::eventually;
use crate::support::needs::Need::{Root, Tool};
use crate::support::needs::trials;
use crate::support::network::{MIRROR, Port, SWITCH, details, ip, with_mirror};

const RUN: [&str; 4] = ["run", "--listen", "127.0.0.1:0", "-i"];

// The kernel's `XDP_ATTACHED_*`.
const DRIVER: u64 = 1;
const GENERIC: u64 = 2;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        kill_9_leaves_no_program_and_no_promiscuous_mode: [Root, IP],
        a_driver_without_xdp_gets_generic_mode_and_a_warning: [Root, IP],
        frames_reach_the_host_unless_the_verdict_is_drop: [Root, IP],
        the_carrier_is_followed: [Root, IP],
        a_missing_interface_is_refused: [],
        missing_privileges_are_named: [Root, IP, Tool("setpriv")],
        the_documented_capabilities_are_enough: [Root, IP, Tool("setpriv")],
        a_busy_hook_is_refused: [Root, IP],
    ]
}

fn kill_9_leaves_no_program_and_no_promiscuous_mode() {
    with_mirror(|_| {
        let mut daemon = watch(MIRROR, "");
        assert_eq!(details(MIRROR)["xdp"]["mode"], DRIVER);
        assert_eq!(details(MIRROR)["promiscuity"], 1);
        daemon.child.kill().unwrap();
        daemon.child.wait().unwrap();
        eventually("the program to go", || details(MIRROR)["xdp"].is_null().then_some(()));
        assert_eq!(details(MIRROR)["promiscuity"], 0);

        let _daemon = watch(MIRROR, "capture.promiscuous = false");
        assert_eq!(details(MIRROR)["promiscuity"], 0);
    });
}

fn a_driver_without_xdp_gets_generic_mode_and_a_warning() {
    with_mirror(|_| {
        let daemon = watch("lo", "");
        assert_eq!(details("lo")["xdp"]["mode"], GENERIC);
        let log = daemon.log();
        assert!(log.contains("generic mode, which is slower: its driver has no XDP"), "{log}");
    });
}

fn frames_reach_the_host_unless_the_verdict_is_drop() {
    for (config, passed) in [("", 10), ("capture.verdict = 'drop'", 0)] {
        with_mirror(|switch| {
            let daemon = watch(MIRROR, config);
            let host = Port::listen(MIRROR);
            (0..10).for_each(|sqn| switch.send(&frames::original(sqn, &[0; 30])));
            report_of(&daemon, 10);
            assert_eq!(host.received(), passed, "{config}");
        });
    }
}

fn the_carrier_is_followed() {
    with_mirror(|_| {
        let daemon = watch(MIRROR, "");
        let carrier = |up: bool| {
            report_when(&daemon, "the carrier", |report| report["capture"]["links"][MIRROR] == up)
        };
        carrier(true);
        ip(&format!("link set {SWITCH} down"));
        carrier(false);
        ip(&format!("link set {SWITCH} up"));
        carrier(true);
        ip(&format!("link delete {MIRROR}"));
        carrier(false);
    });
}

fn a_missing_interface_is_refused() {
    let message = refusal(sensor().args(RUN).arg("no-such-port"));
    assert!(
        message.contains("no interface \"no-such-port\"") && message.contains("(lo"),
        "{message}"
    );
}

/// The sensor with these capabilities alone.
fn with_capabilities(names: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--inh-caps=-all", &format!("--bounding-set=-all,{names}"), BINARY]);
    command
}

fn missing_privileges_are_named() {
    with_mirror(|_| {
        let message = refusal(with_capabilities("+bpf,+net_raw").args(RUN).arg(MIRROR));
        assert!(message.contains("(CAP_PERFMON, CAP_NET_ADMIN): run as root"), "{message}");
    });
}

fn the_documented_capabilities_are_enough() {
    with_mirror(|switch| {
        let mut command = with_capabilities("+bpf,+perfmon,+net_admin,+net_raw");
        let daemon = super::Daemon::start(command.args(["run", "-i", MIRROR])).ready();
        switch.send(&frames::session_message(0, 0));
        report_of(&daemon, 1);
    });
}

fn a_busy_hook_is_refused() {
    for mode in ["driver", "generic"] {
        with_mirror(|_| {
            let _first = watch(MIRROR, &format!("capture.xdp_mode = '{mode}'"));
            let message = refusal(sensor().args(RUN).arg(MIRROR));
            assert!(message.contains("mirror already has an XDP program"), "{message}");
        });
    }
}
