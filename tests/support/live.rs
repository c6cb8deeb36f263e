//! A daemon that captures from a network interface.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use serde_json::Value;

use super::*;

/// With `capture.ring_bytes = 65536` and one shard: the most packets that all rings can hold.
pub fn small_rings_capacity() -> u32 {
    511 * (2 + aya::util::online_cpus().unwrap().len() as u32)
}

/// The daemon on `interface`, once it is attached.
pub fn watch(interface: &str, config: &str) -> Daemon {
    watch_with(interface, "xdp", config)
}

/// Runs `test` with the switch's end of a new veth pair, and a daemon on the other end.
pub fn with_daemon(config: &str, test: impl FnOnce(&Port, Daemon) + Send) {
    with_mirror(|switch| test(switch, watch(MIRROR, config)));
}

/// As [`with_daemon`], once in each XDP mode. The last argument of `test` is the mode's name.
pub fn in_either_mode(test: impl Fn(&Port, Daemon, &str) + Sync) {
    for mode in ["driver", "generic"] {
        with_daemon(&format!("capture.xdp_mode = '{mode}'"), |switch, daemon| {
            test(switch, daemon, mode)
        });
    }
}

pub fn watch_with(interface: &str, capture: &str, config: &str) -> Daemon {
    assert!(capture != "af-xdp" || is_guest(), "AF_XDP sockets are bound only in the guest");
    let file = temp_file(config);
    let run = ["run", "-i", interface, "--capture", capture, "--config"];
    Daemon::start(sensor().args(run).arg(file.path())).ready()
}

/// The id of the `nth` CPU that this thread may use. `nth` wraps around.
pub fn nth_cpu(nth: usize) -> usize {
    let all = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count()).filter(|&cpu| all.is_set(cpu).unwrap()).cycle().nth(nth).unwrap()
}

/// Does `work` on one of this thread's CPUs. A frame sent over a veth goes into that CPU's ring.
pub fn on_cpu(nth: usize, work: impl FnOnce()) {
    let (this_thread, mut one) = (Pid::from_raw(0), CpuSet::new());
    let all = sched_getaffinity(this_thread).unwrap();
    one.set(nth_cpu(nth)).unwrap();
    sched_setaffinity(this_thread, &one).unwrap();
    work();
    sched_setaffinity(this_thread, &all).unwrap();
}

/// Runs `work` while the daemon is stopped with SIGSTOP.
pub fn stopped(daemon: &Daemon, work: impl FnOnce()) {
    daemon.signal(Signal::SIGSTOP);
    waitpid(daemon.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
    work();
    daemon.signal(Signal::SIGCONT);
}

#[track_caller]
pub fn report_when(daemon: &Daemon, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(what, || Some(daemon.report()).filter(&holds))
}

/// Waits until the report counts exactly `frames` frames, and returns it. Fails if it counts more.
#[track_caller]
pub fn report_of(daemon: &Daemon, frames: u64) -> Value {
    let counted = |report: &Value| report["capture"]["frames"].as_u64().unwrap();
    let mut last = Value::Null;
    let report = super::daemon::poll(|| {
        last = daemon.report();
        (counted(&last) >= frames).then(|| last.clone())
    });
    let report = report
        .unwrap_or_else(|| panic!("not {frames} frames: {}\n{}", last["capture"], daemon.log()));
    assert_eq!(counted(&report), frames);
    report
}

/// As [`report_of`], once the first session's source is known to have exited.
#[track_caller]
pub fn report_after_exit(daemon: &Daemon, frames: usize) -> Value {
    report_when(daemon, "the exit", |report| report["sessions"][0]["state"] == "exited");
    report_of(daemon, frames as u64)
}

pub fn wait_for_link(daemon: &Daemon, up: bool) {
    report_when(daemon, "the link", |report| report["capture"]["links"][MIRROR] == up);
}
