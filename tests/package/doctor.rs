//! `doctor`, on a veth.

use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};

use super::ONE_SECOND;
use crate::support::*;

struct Answer {
    status: Option<i32>,
    text: String,
}

impl From<Output> for Answer {
    fn from(output: Output) -> Answer {
        Answer { status: output.status.code(), text: String::from_utf8(output.stdout).unwrap() }
    }
}

impl Answer {
    /// The doctor's output, starting at the line about `subject`.
    #[track_caller]
    fn lines(&self, subject: &str) -> Vec<&str> {
        let is_other = |line: &&str| !line[9..].starts_with(&format!("{subject}  "));
        let lines: Vec<_> = self.text.lines().skip_while(is_other).collect();
        assert!(!lines.is_empty(), "nothing on {subject} in\n{}", self.text);
        lines
    }

    #[track_caller]
    fn says(&self, grade: &str, subject: &str, words: &str) {
        let line = self.lines(subject)[0];
        assert!(line.starts_with(grade) && line.contains(words), "{subject} in\n{}", self.text);
    }

    #[track_caller]
    fn apply_fix(&self, subject: &str) {
        let command = self.lines(subject)[1].trim().strip_prefix("fix: ").unwrap();
        stdout(Command::new("sh").args(["-c", command]));
    }
}

fn quick_check(interface: &str) -> Answer {
    sensor().args(["doctor", "--duration=100ms", "-i", interface]).output().unwrap().into()
}

fn listen(switch: &Port, frames: &[Frame]) -> Answer {
    let mut command = sensor();
    command.args(["doctor", "--duration=3s", "-i", MIRROR]);
    let mut doctor = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notice = String::new();
    BufReader::new(doctor.stderr.as_mut().unwrap()).read_line(&mut notice).unwrap();
    assert_eq!(notice, "listening on mirror for 3s\n");
    assert!(details(MIRROR)["promiscuity"] != 0);
    switch.replay(frames);
    doctor.wait_with_output().unwrap().into()
}

#[system_test(Root, IP)]
fn a_quiet_mirror_is_a_warning_and_is_left_as_it_was() {
    with_mirror(|_| {
        let before = details(MIRROR);
        let answer = quick_check(MIRROR);
        assert_eq!(answer.status, Some(0), "{}", answer.text);
        answer.says("ok", "kernel", "accepts the XDP program");
        answer.says("ok", "link", "driver veth");
        answer.says("ok", "mtu", "9000");
        answer.says("ok", "queues", "1 of");
        answer.says("ok", "overruns", "none");
        answer.says("ok", "crc errors", "none");
        answer.says("ok", "xdp mode", "driver");
        answer.says("warning", "frames", "none in 100ms");
        wait_until("the trial to leave no trace", || details(MIRROR) == before);
    });
}

#[system_test(Root, IP)]
fn a_good_mirror_is_counted_beside_an_undisturbed_daemon() {
    let simulated = Simulated::from_flags(ONE_SECOND);
    let (frames, truth) = (simulated.frames(), simulated.truth());
    with_mirror(|switch| {
        let daemon = Daemon::start(sensor().args(["run", "-i", MIRROR])).ready();
        let before = details(MIRROR);
        let answer = listen(switch, &frames);
        assert_eq!(answer.status, Some(0), "{}", answer.text);
        answer.says("ok", "frames", &format!(" {} in 3s", truth["frames"]));
        answer.says("ok", "sessions", " 1, in");
        let naks = &truth["sessions"][0]["naks"]["packets"];
        answer.says("ok", "directions", &format!(", {naks} from receivers"));
        answer.says("ok", "duplicates", "none");
        answer.says("ok", "xdp mode", "left alone");
        assert_eq!(details(MIRROR), before);
        let counted = || daemon.report()["capture"]["frames"] == truth["frames"];
        wait_until("the daemon's count", counted);
    });
}

#[system_test(Root, IP)]
fn copies_and_a_missing_direction_are_named() {
    let frames = Simulated::from_flags(ONE_SECOND).frames();
    let is_multicast = |frame: &&Frame| frame.bytes.starts_with(&[0x01, 0x00, 0x5e]);
    let twice: Vec<_> =
        frames.iter().filter(is_multicast).flat_map(|it| [it.clone(), it.clone()]).collect();
    with_mirror(|switch| {
        let answer = listen(switch, &twice);
        assert_eq!(answer.status, Some(0), "{}", answer.text);
        // A duplicate that is 5 ms late counts as a new packet, so exact counts cannot be checked.
        answer.says("warning", "directions", "only the sources'");
        answer.says("warning", "duplicates", "are the mirror's copies");
    });
}

#[system_test(Root, IP)]
fn a_daemon_that_drops_is_not_taken_for_a_quiet_mirror() {
    let frames = Simulated::from_flags(ONE_SECOND).frames();
    with_daemon("capture.verdict = 'drop'", |switch, _daemon| {
        listen(switch, &frames[..10]).says("warning", "frames", "XDP program keeps them");
    });
}

#[system_test(Root, IP, Tool("ethtool"))]
fn its_commands_fix_what_it_finds() {
    with_mirror(|_| {
        ip(&format!("link set {MIRROR} down mtu 1400"));
        ip(&format!("link set {SWITCH} mtu 1500"));
        ip(&format!("address add 192.0.2.1/24 dev {MIRROR}"));
        let answer = quick_check(MIRROR);
        assert_eq!(answer.status, Some(2));
        answer.says("FAILURE", "link", "is down");
        answer.says("warning", "address", "192.0.2.1");
        answer.says("warning", "mtu", "1400");
        answer.says("warning", "vlan tags", "strips them");
        answer.says("warning", "xdp mode", "not tried");
        let subjects = ["link", "address", "mtu", "vlan tags"];
        subjects.iter().for_each(|subject| answer.apply_fix(subject));

        let answer = quick_check(MIRROR);
        assert_eq!(answer.status, Some(0), "{}", answer.text);
        subjects.iter().for_each(|subject| answer.says("ok", subject, ""));

        ip(&format!("link set {SWITCH} down"));
        quick_check(MIRROR).says("FAILURE", "link", "no carrier");
    });
}

#[system_test(Root, IP)]
fn a_driver_without_xdp_is_a_warning() {
    with_mirror(|_| {
        let answer = quick_check("lo");
        assert_eq!(answer.status, Some(0), "{}", answer.text);
        answer.says("warning", "xdp mode", "its driver has no XDP");
    });
}

#[system_test(Root, IP, Tool("setpriv"))]
fn without_privileges_it_fails_and_checks_the_rest() {
    with_mirror(|_| {
        let mut command = Command::new("setpriv");
        command.args(["--inh-caps=-all", "--bounding-set=-all", BINARY, "doctor", "-i", MIRROR]);
        let answer = Answer::from(command.output().unwrap());
        assert_eq!(answer.status, Some(2));
        answer.says("FAILURE", "capabilities", "CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN, CAP_NET_RAW");
        assert!(answer.lines("capabilities")[1].contains("--capture af-packet"));
        answer.says("warning", "kernel", "not tried");
        answer.says("ok", "mtu", "9000");
        answer.says("warning", "mirror", "not listened to");
    });
}

#[system_test(Root, IP, Tool("setpriv"))]
fn for_af_packet_one_capability_is_enough() {
    with_mirror(|_| {
        let mut command = Command::new("setpriv");
        command.args(["--inh-caps=-all", "--bounding-set=-all,+net_raw", BINARY, "doctor"]);
        command.args(["--capture", "af-packet", "--duration=100ms", "-i", MIRROR]);
        let answer = Answer::from(command.output().unwrap());
        assert_eq!(answer.status, Some(0), "{}", answer.text);
        answer.says("ok", "kernel", "packet socket");
        answer.says("warning", "frames", "none in 100ms");
        assert!(!answer.text.contains("xdp mode"), "{}", answer.text);
    });
}

#[system_test(Root, IP, Tool("unshare"))]
fn queues_that_the_driver_does_not_tell_are_counted_in_sysfs() {
    with_mirror(|_| {
        ip("link add silent numrxqueues 3 type bridge");
        let doctor = format!("mount -t sysfs sysfs /sys && {BINARY} doctor -i silent");
        let output = Command::new("unshare").args(["--mount", "sh", "-c", &doctor]).output();
        Answer::from(output.unwrap()).says("ok", "queues", " 3, for");
    });
}

#[system_test(Root, Tool("unshare"))]
fn capabilities_that_the_kernel_does_not_honour_are_found_out() {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", BINARY, "doctor"]);
    let answer = Answer::from(command.output().unwrap());
    assert_eq!(answer.status, Some(2));
    answer.says("ok", "capabilities", "CAP_BPF");
    answer.says("FAILURE", "kernel", "user namespace");
}

#[system_test]
fn a_missing_interface_is_refused() {
    let message = refusal(sensor().args(["doctor", "-i", "no-such-port"]));
    assert!(message.contains("no interface \"no-such-port\""), "{message}");
}

#[system_test(Root, IP)]
fn stamps_that_are_not_in_use_and_unknown_headers_are_named() {
    let frames = Simulated::from_flags(ONE_SECOND).frames();
    let unknown = frames
        .iter()
        .map(|it| Frame { bytes: headers::inserted(&it.bytes, 0x88b5, &[0; 4]), ..it.clone() });
    with_mirror(|switch| {
        let stamped = listen(switch, &stamps::ARISTA.stamp(&frames));
        stamped.says("warning", "timestamps", "arista");
        assert!(stamped.lines("timestamps")[1].contains("--timestamps arista"));
        listen(switch, &Vec::from_iter(unknown)).says("warning", "sessions", "0x88b5");
    });
}
