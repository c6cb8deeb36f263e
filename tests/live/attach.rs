//! What the daemon does to an interface, and how it refuses.

use std::process::Command;

use crate::support::*;

const RUN: [&str; 4] = ["run", "--listen", "127.0.0.1:0", "-i"];

// The kernel's `XDP_ATTACHED_*`.
const DRIVER: u64 = 1;
const GENERIC: u64 = 2;

#[system_test(Root, IP)]
fn kill_9_leaves_no_program_and_no_promiscuous_mode() {
    with_daemon("", |_, mut daemon| {
        assert_eq!(details(MIRROR)["xdp"]["mode"], DRIVER);
        assert_eq!(details(MIRROR)["promiscuity"], 1);
        daemon.end_with(nix::sys::signal::Signal::SIGKILL);
        wait_until("the program to go", || details(MIRROR)["xdp"].is_null());
        assert_eq!(details(MIRROR)["promiscuity"], 0);

        let _daemon = watch(MIRROR, "capture.promiscuous = false");
        assert_eq!(details(MIRROR)["promiscuity"], 0);
    });
}

#[system_test(Root, IP)]
fn a_driver_without_xdp_gets_generic_mode_and_a_warning() {
    with_mirror(|_| {
        let daemon = watch("lo", "");
        assert_eq!(details("lo")["xdp"]["mode"], GENERIC);
        let log = daemon.log();
        assert!(log.contains("generic mode, which is slower: its driver has no XDP"), "{log}");
    });
}

#[system_test(Root, IP)]
fn frames_reach_the_host_unless_the_verdict_is_drop() {
    for (config, passed) in [("", 10), ("capture.verdict = 'drop'", 0)] {
        with_daemon(config, |switch, daemon| {
            let host = Port::listen(MIRROR);
            (0..10).for_each(|sqn| switch.send(&frames::original(sqn, &[0; 30])));
            report_of(&daemon, 10);
            assert_eq!(host.received(), passed, "{config}");
        });
    }
}

#[system_test(Root, IP)]
fn the_carrier_is_followed() {
    with_daemon("", |_, daemon| {
        let carrier = |up| wait_for_link(&daemon, up);
        carrier(true);
        ip(&format!("link set {SWITCH} down"));
        carrier(false);
        ip(&format!("link set {SWITCH} up"));
        carrier(true);
        ip(&format!("link delete {MIRROR}"));
        carrier(false);
    });
}

#[system_test]
fn a_missing_interface_is_refused() {
    let message = refusal(sensor().args(RUN).arg("no-such-port"));
    assert!(
        message.contains("no interface \"no-such-port\"") && message.contains("(lo"),
        "{message}"
    );
}

/// The sensor with these capabilities alone.
pub fn with_capabilities(names: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--inh-caps=-all", &format!("--bounding-set=-all,{names}"), BINARY]);
    command
}

#[system_test(Root, IP, Tool("setpriv"))]
fn missing_privileges_are_named() {
    with_mirror(|_| {
        let message = refusal(with_capabilities("+bpf,+net_raw").args(RUN).arg(MIRROR));
        assert!(message.contains("(CAP_PERFMON, CAP_NET_ADMIN): run as root"), "{message}");
        assert!(message.contains("--capture af-packet"), "{message}");
    });
}

#[system_test(Root, IP, Tool("setpriv"))]
fn the_documented_capabilities_are_enough() {
    with_mirror(|switch| {
        let mut command = with_capabilities("+bpf,+perfmon,+net_admin,+net_raw");
        let daemon = Daemon::start(command.args(["run", "-i", MIRROR])).ready();
        switch.send(&frames::session_message(0, 0));
        report_of(&daemon, 1);
    });
}

#[system_test(Root, IP)]
fn a_driver_that_lacks_queues_is_named_as_the_cause() {
    with_mirror(|_| {
        // A veth needs a receive queue for each transmit queue of its peer.
        ip("link add narrow numrxqueues 1 numtxqueues 2 up type veth peer name wide numtxqueues 2");
        let log = watch("narrow", "").log();
        assert!(log.contains("lacks queues") && log.contains("ethtool -l narrow"), "{log}");
    });
}

#[system_test(Root, IP)]
fn a_busy_hook_is_refused() {
    in_either_mode(|_, _first, _| {
        let message = refusal(sensor().args(RUN).arg(MIRROR));
        assert!(message.contains("mirror already has an XDP program"), "{message}");
        assert!(message.contains("--capture af-packet"), "{message}");
    });
}
