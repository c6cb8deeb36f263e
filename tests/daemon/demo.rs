//! `demo`.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::command::{BINARY, sensor};
use crate::support::daemon::{Daemon, eventually, metric};
use crate::support::needs::Need::{Root, Tool};
use crate::support::needs::trials;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        in_process_on_request: [],
        in_process_without_privileges: [Root, Tool("setpriv")],
        through_xdp_with_privileges: [Root, Tool("ip")],
    ]
}

/// Gives the daemon once it has seen NAKs and retransmissions.
fn running(command: &mut Command) -> Daemon {
    let daemon = Daemon::start(command).ready();
    assert!(daemon.stdout().contains(&daemon.url), "{}", daemon.stdout());
    eventually("a repair", || {
        let text = daemon.text("/metrics");
        let seen = |kind| metric(&text, "lbt_all_packets_total", &[kind]) > 0.0;
        (seen(r#"type="nak""#) && seen(r#"type="retransmission""#)).then_some(())
    });
    daemon
}

fn in_process_on_request() {
    let mut daemon = running(sensor().args(["demo", "--in-process"]));
    assert!(daemon.log().contains("runs in process"), "{}", daemon.log());
    eventually("the scenario's exit", || daemon.firing("LbtSourceExited").pop());
    assert_eq!(daemon.end_with(Signal::SIGINT), Some(0));
}

fn in_process_without_privileges() {
    let daemon = running(Command::new("setpriv").args([
        "--bounding-set=-all",
        "--inh-caps=-all",
        BINARY,
        "demo",
    ]));
    let log = daemon.log();
    assert!(log.contains("runs in process") && log.contains("root"), "{log}");
}

fn through_xdp_with_privileges() {
    let mut daemon = running(sensor().arg("demo"));
    assert!(daemon.log().contains("goes through XDP"), "{}", daemon.log());
    assert_eq!(metric(&daemon.text("/metrics"), "lbt_sensor_link_up", &[]), 1.0);
    let interfaces =
        std::fs::read_to_string(format!("/proc/{}/net/dev", daemon.child.id())).unwrap();
    assert!(!interfaces.contains("demo-"), "the veth is in the caller's namespace: {interfaces}");
    eventually("the scenario's exit", || daemon.firing("LbtSourceExited").pop());
    assert_eq!(daemon.end_with(Signal::SIGINT), Some(0));
}
