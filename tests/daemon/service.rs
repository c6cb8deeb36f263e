//! Running as a service: reloads, systemd's protocol, privileges, and the flags for other systems.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::webhook::Hook;
use crate::support::*;

/// A source that falls silent after a second.
const SILENCE: &str = r#"
    duration = "20s"
    sources = [{ rate = 50, send_for = "1s", linger = "0s" }]
    receivers = [{}]
"#;

#[system_test]
fn a_reload_applies_thresholds_and_a_bad_one_nothing() {
    let simulated = Simulated::new(SILENCE);
    let piped = Piped::start(&simulated, "");
    let gauges = || {
        let text = piped.daemon.metrics();
        ["last_reload_successful", "restart_needed"]
            .map(|name| metric(&text, &format!("lbt_sensor_config_{name}"), &[]))
    };
    simulated.file("config.toml", "timers.activity_timeout = '12s'\nlimits.sessions = 7");
    assert!(piped.daemon.reload().contains("changes to limits need a restart"));
    assert_eq!(gauges(), [1.0, 1.0]);
    simulated.file("config.toml", "timers.activity_timeout = '12s'");
    piped.daemon.reload();
    assert_eq!(gauges(), [1.0, 0.0]);
    simulated.file("config.toml", "timers.activity_timeout = '1h'\ninventory.file = 'absent'");
    assert!(piped.daemon.reload().contains("the old settings stay in force"));
    assert_eq!(gauges(), [0.0, 0.0]);
    assert_eq!(piped.finish().json("/api/v1/sessions")["sessions"][0]["state"], "exited");
}

#[system_test]
fn timers_come_from_a_um_config() {
    let simulated = Simulated::new(SILENCE);
    let state = |command: &mut _| {
        Daemon::start(command).ready().json("/api/v1/sessions")["sessions"][0]["state"].clone()
    };
    let file = simulated.file("um.cfg", "receiver transport_lbtrm_activity_timeout 12000\n");
    assert_eq!(state(&mut reading(&simulated.capture)), "silent");
    assert_eq!(state(reading(&simulated.capture).arg("--um-config").arg(file)), "exited");
}

#[system_test]
fn targets_come_from_flags_and_reloads() {
    let simulated = Simulated::new(EARLY_EXIT);
    let [manager, hook, late] = [(); 3].map(|()| Hook::start());
    let first = |hook: &Hook| eventually("a request", || hook.requests().first().cloned());
    let mut command = reading("-");
    command.args(["--alertmanager", &manager.url, "--webhook", &format!("{}/hush", hook.url)]);
    let daemon = Piped::start_with(command, &simulated, "").finish();
    for (target, path) in [(&manager, "/api/v2/alerts"), (&hook, "/hush")] {
        let request = first(target);
        assert_eq!([request.method, request.path], ["POST", path]);
    }

    simulated.file("config.toml", format!("notify.webhooks = ['{}']", late.url));
    daemon.reload();
    assert!(first(&late).body.to_string().contains("Lbt"));
    let text = eventually("the counts", || {
        let text = daemon.metrics();
        let sent = text.lines().filter(|line| line.starts_with("lbt_sensor_notifications_sent"));
        (sent.filter(|line| !line.ends_with(" 0")).count() == 3).then_some(text)
    });
    assert!(!text.contains("hush") && !daemon.log().contains("hush"));
    assert!(refusal(reading("-").args(["--webhook", "hush"])).contains("--webhook"));
}

#[system_test]
fn systemd_is_told_each_state_and_the_watchdog_needs_progress() {
    let simulated = Simulated::new(EARLY_EXIT);
    let socket = UnixDatagram::bind(simulated.path("notify")).unwrap();
    let next = |seconds| {
        socket.set_read_timeout(Some(Duration::from_secs(seconds))).unwrap();
        let mut message = [0; 256];
        let length = socket.recv(&mut message).unwrap_or(0);
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut command = reading("-");
    command.env("NOTIFY_SOCKET", simulated.path("notify")).env("WATCHDOG_USEC", "400000");
    let mut piped = Piped::start_with(command, &simulated, "");
    assert!(next(60).starts_with("READY=1"));
    assert_eq!(next(1), "", "the sensing is waiting for input");

    piped.daemon.reload();
    assert!(next(60).starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert!(next(60).starts_with("READY=1"));
    piped.send_until(2);
    assert!(next(60).starts_with("WATCHDOG=1"));
    piped.daemon.signal(Signal::SIGTERM);
    wait_until("STOPPING", || next(1).starts_with("STOPPING=1"));
}

#[system_test(Root, IP)]
fn no_thread_keeps_a_capability() {
    let simulated = Simulated::new(EARLY_EXIT);
    let mut demo = sensor();
    demo.arg("demo");
    for mut command in [demo, reading(&simulated.capture)] {
        let daemon = Daemon::start(&mut command).ready();
        let threads = std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
        let statuses =
            threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("status")).ok());
        let statuses: String = statuses.collect();
        let sets: Vec<_> = statuses.lines().filter_map(|line| line.strip_prefix("Cap")).collect();
        assert!(sets.len() >= 5 * 4, "{statuses}");
        for set in sets {
            // CAP_BPF is allowed, because some older kernels need it to read maps.
            const CAP_BPF: u64 = 1 << 39;
            let held = u64::from_str_radix(set.split_once('\t').unwrap().1, 16).unwrap();
            assert_eq!(held & !CAP_BPF, 0, "{set}");
        }
    }
}
