//! `--timestamps`: the switch's stamps give the clean answer, however late the host saw the frames.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Clean, SIMULATED};
use crate::support::sample::{assert_same, report, take_warning, text_report, total};
use crate::support::stamps::{
    self, ARISTA, ERSPAN_TICKS, HPT, METAMAKO, STAMPINGS, Stamping, congested, metamako_damaged,
};
use crate::support::*;

/// No frame reaches a real host in no time.
const CABLE: Duration = Duration::from_micros(17);
const STAMP_FIELDS: &[&str] = &["capture.timestamps", "vlan"];
const ONE_OF_EACH_KIND: [Stamping; 4] = [ARISTA, METAMAKO, HPT, ERSPAN_TICKS];

fn report_with(flags: &str, frames: &[Frame]) -> Value {
    let file = temp_file(pcap::encode(frames));
    json(sensor().args(["analyze", "--json"]).args(flags.split(' ')).arg(file.path()))
}

fn report_by(kind: &str, frames: &[Frame]) -> Value {
    report_with(&format!("--timestamps {kind}"), frames)
}

/// Frames with no stamp, frames with a bad check sequence, and steps.
fn faults(report: &Value) -> [&Value; 3] {
    ["unstamped", "bad_fcs", "steps"].map(|count| &report["capture"]["timestamps"][count])
}

/// The shortest, the mean and the longest recovery of each session.
fn latencies(report: &Value) -> Vec<f64> {
    let of = |it: &Value| ["min", "mean", "max"].map(|name| it["recovery_seconds"][name].as_f64());
    list(&report["sessions"]).iter().flat_map(of).map(Option::unwrap).collect()
}

fn worst_latency_error(found: &Value, clean: &Clean) -> f64 {
    let (found, expected) = (latencies(found), latencies(&clean.report));
    assert_eq!(found.len(), expected.len());
    found.iter().zip(expected).map(|(found, expected)| (found - expected).abs()).fold(0.0, f64::max)
}

#[track_caller]
fn assert_same_losses(found: &Value, clean: &Clean, what: &str) {
    for count in ["/data/originals", "/naks/packets", "/lost", "/recovered", "/unrecovered"] {
        assert_eq!(total(found, count), total(&clean.report, count), "{what}: {count}");
    }
}

/// The capture at a later date, so that the stamps wrap one to two seconds into it.
fn across_a_wrap(clean: &Clean, lead: Duration, period: Duration) -> Clean {
    let until_wrap =
        period.as_nanos() - (clean.frames[0].time + lead).as_nanos() % period.as_nanos();
    let shift =
        Duration::from_secs((period + Duration::from_nanos(until_wrap as u64)).as_secs() - 1);
    let moved = |frame: &Frame| Frame { time: frame.time + shift, bytes: frame.bytes.clone() };
    Clean::new(clean.frames.iter().map(moved).collect())
}

fn stamped_and_late(clean: &Clean, stamping: &Stamping) -> Vec<Frame> {
    let stamped = stamping.stamp(&clean.frames);
    if !stamping.is_free_running() {
        return congested(&stamped, CABLE);
    }
    // A free-running clock gets its time of day from the least delayed frame. The engine's
    // milliseconds and sweeps count from the first frame's time on the host, so that one is on time.
    let mut frames = congested(&stamped, Duration::ZERO);
    frames[0].time = stamped[0].time;
    frames
}

/// The first frame is late by no round number. Peaks and late NAKs depend on where the engine's
/// milliseconds and sweeps fall. So the figures are those of a clean capture that began as late,
/// and the times of day are the true ones.
pub fn free_running_from_any_first_frame(clean: &Clean) {
    let frames = congested(&ERSPAN_TICKS.stamp(&clean.frames), Duration::ZERO);
    let found = report_by("erspan", &frames);
    let delay = frames[0].time - clean.frames[0].time;
    let later = |frame: &Frame| Frame { time: frame.time + delay, bytes: frame.bytes.clone() };
    let as_late = report(&Vec::from_iter(clean.frames.iter().map(later)));
    let times =
        ["first_packet", "last_packet", "first_nak", "last_nak", "exit", "time", "peak_time"];
    for part in ["sessions", "groups", "subscribers"] {
        assert_same(&found[part], &as_late[part], &times, part);
    }

    assert_same(
        &found,
        &clean.report,
        &["timestamps", "sessions", "groups", "subscribers", "evidence"],
        "times",
    );
    for (found, expected) in list(&found["sessions"]).iter().zip(list(&clean.report["sessions"])) {
        for key in ["first_packet", "last_packet", "exit", "recovery_seconds"] {
            assert_eq!(found[key], expected[key], "{key}");
        }
    }
}

/// Nothing marks a trailer, so one that is far from the host's clock must first be seen to run.
pub fn trailers_far_from_the_hosts_clock(clean: &Clean) {
    let first_second = clean.frames[0].time + Duration::from_secs(1);
    let first_second = clean.frames.partition_point(|frame| frame.time < first_second) as u64;
    for stamping in STAMPINGS.iter().filter(|it| ["metamako", "hpt"].contains(&it.kind)) {
        let stamping = Stamping { lead: Duration::new(12_345_678, 900), ..*stamping };
        let frames = congested(&stamping.stamp(&clean.frames), Duration::ZERO);
        let found = report_by(stamping.kind, &frames);
        let ([unstamped, bad_fcs, steps], name) = (faults(&found), stamping.name);
        assert!(unstamped.as_u64().unwrap() < first_second, "{name}: {unstamped}");
        assert_eq!([bad_fcs, steps], [0, 0], "{name}");
        assert_same_losses(&found, clean, name);
        let last = "/sessions/0/last_packet";
        assert_eq!(found.pointer(last).unwrap(), clean.report.pointer(last).unwrap(), "{name}");
    }
}

pub fn behind_a_congested_switch(clean: &Clean, stamping: &Stamping) {
    let Stamping { name, kind, lead, period, .. } = *stamping;
    let moved = period.map(|period| across_a_wrap(clean, lead, period));
    let clean = moved.as_ref().unwrap_or(clean);
    let frames = stamped_and_late(clean, stamping);

    let found = report_by(kind, &frames);
    assert_same(&found, &clean.report, STAMP_FIELDS, name);
    assert_eq!(faults(&found), [0; 3]);
    let timestamps = &found["capture"]["timestamps"];
    assert_eq!([&timestamps["kind"], &timestamps["unused"]], [&json!(kind), &Value::Null]);
    assert!(timestamps["stamped"].as_u64() >= clean.report["capture"]["lbtrm_frames"].as_u64());
    if !stamping.is_free_running() {
        let offset = timestamps["offset_seconds"].as_f64().unwrap();
        assert!((offset - lead.as_secs_f64() + CABLE.as_secs_f64()).abs() < 1e-9, "{offset}");
    }

    let by_host = report(&frames);
    assert!(worst_latency_error(&by_host, clean) > 0.01);
    assert_ne!(by_host["groups"], clean.report["groups"]);
    let timestamps = &by_host["capture"]["timestamps"];
    assert_eq!([&timestamps["kind"], &timestamps["unused"]], [&Value::Null, &json!(kind)]);
}

pub fn on_four_threads(clean: &Clean) {
    for stamping in [METAMAKO, ERSPAN_TICKS] {
        let frames = stamped_and_late(clean, &stamping);
        let [one, four] = [1, 4].map(|threads| {
            report_with(&format!("--timestamps {} --threads {threads}", stamping.kind), &frames)
        });
        assert_same(&four, &clean.report, STAMP_FIELDS, stamping.name);
        assert_eq!(four["capture"], one["capture"]);
    }
}

/// Damaged NAKs and retransmissions would change the counts. The first frame is damaged too.
pub fn a_bad_fcs(clean: &Clean) {
    let (mut frames, mut without, mut damaged) = (Vec::new(), Vec::new(), 0);
    let first = clean.frames.iter().position(is_nak).unwrap();
    for (n, (frame, good)) in clean.frames.iter().zip(METAMAKO.stamp(&clean.frames)).enumerate() {
        if n == 0 || is_nak(frame) {
            let nak = &clean.frames[n.max(first)].bytes;
            frames.push(Frame { time: frame.time, bytes: metamako_damaged(nak, frame.time) });
            without.push(Frame { time: frame.time, bytes: vec![0xff; 60] });
            damaged += 1;
        }
        frames.push(good);
        without.push(frame.clone());
    }
    let found = report_by("metamako", &congested(&frames, CABLE));
    assert_same(&found, &report(&without), STAMP_FIELDS, "a bad FCS");
    assert_eq!(faults(&found), [0, damaged, 0]);
}

fn is_nak(frame: &Frame) -> bool {
    !forms::is_multicast(&frame.bytes)
        && forms::udp_payload(&frame.bytes).is_some_and(|payload| payload.starts_with(&[3, 0]))
}

/// The switch's clock is set while the switch is congested, and while it is not.
pub fn a_step(clean: &Clean) {
    let (second, hour) = (Duration::from_secs(1), Duration::from_secs(3600));
    for (stamping, leads) in [
        (ARISTA, [Duration::ZERO, second]),
        (METAMAKO, [Duration::ZERO, hour]),
        (HPT, [stamps::TAI_LEAD, Duration::ZERO]),
        (ERSPAN_TICKS, [Duration::ZERO, 100 * second]),
    ] {
        let first_nak = clean.frames.iter().find(|it| is_nak(it)).unwrap().time;
        let start =
            clean.frames[0].time + second * (first_nak - clean.frames[0].time).as_secs() as u32;
        for millis in [1100, 1800] {
            let step_at = start + Duration::from_millis(millis);
            let parts = clean.frames.split_at(clean.frames.partition_point(|it| it.time < step_at));
            let [before, after] = leads.map(|lead| Stamping { lead, ..stamping });
            let frames = [before.stamp(parts.0), after.stamp(parts.1)].concat();
            let found = report_by(stamping.kind, &congested(&frames, Duration::ZERO));
            let what = format!("{} at {millis} ms", stamping.name);
            assert_eq!(found["capture"]["timestamps"]["steps"], 1, "{what}");
            assert_eq!(found["capture"]["warnings"], clean.report["capture"]["warnings"], "{what}");
            assert_same_losses(&found, clean, &what);
            // The time that passed during the step is not known. It is a few frames' worth.
            let error = worst_latency_error(&found, clean);
            assert!(error < 0.01, "{what}: a latency is wrong by {error} s");
        }
    }
}

/// The frames with stamps, except those that `is_left_out` picks by their index.
fn partly_stamped(
    clean: &Clean,
    stamping: Stamping,
    is_left_out: impl Fn(usize) -> bool,
) -> Vec<Frame> {
    let pick = |(n, stamped)| if is_left_out(n) { Frame::clone(&clean.frames[n]) } else { stamped };
    stamping.stamp(&clean.frames).into_iter().enumerate().map(pick).collect()
}

pub fn naks_without_stamps(clean: &Clean) {
    let naks = total(&clean.report, "/naks/packets");
    for stamping in ONE_OF_EACH_KIND {
        let frames = partly_stamped(clean, stamping, |n| is_nak(&clean.frames[n]));
        let mut found = report_by(stamping.kind, &frames);
        let message = take_warning(&mut found, "timestamps_missing");
        assert!(message.starts_with(&format!("{naks} of ")), "{message}");
        assert!(message.contains("both directions"), "{message}");
        assert_eq!(faults(&found), [naks, 0, 0]);
        assert_same(&found, &clean.report, STAMP_FIELDS, stamping.name);
    }
}

pub fn a_few_frames_without_stamps(clean: &Clean) {
    let is_data = |n: usize| {
        let bytes = &clean.frames[n].bytes;
        forms::is_multicast(bytes) && forms::udp_payload(bytes).is_some_and(|it| it[..2] == [0, 0])
    };
    let left_out = Vec::from_iter((100..clean.frames.len()).filter(|&n| is_data(n)).step_by(500));
    for stamping in ONE_OF_EACH_KIND {
        let frames = partly_stamped(clean, stamping, |n| left_out.contains(&n));
        let found = report_by(stamping.kind, &congested(&frames, CABLE));
        assert_eq!(faults(&found), [left_out.len(), 0, 0], "{}", stamping.name);
        assert_eq!(found["capture"]["warnings"], clean.report["capture"]["warnings"]);
        assert_same_losses(&found, clean, stamping.name);
        let error = worst_latency_error(&found, clean);
        assert!(error < 0.01, "{}: a latency is wrong by {error} s", stamping.name);
    }
}

/// The host's times are true here, so the answer must be the clean one.
pub fn the_wrong_kind(clean: &Clean) {
    for stamping in STAMPINGS.iter().filter(|it| it.kind != "arista" || it.name == ARISTA.name) {
        let frames = stamping.stamp(&clean.frames);
        let is_trailer = |kind| ["metamako", "hpt"].contains(&kind);
        // One trailer is easily taken for the other. One wrong kind is enough for the headers.
        let kinds =
            ONE_OF_EACH_KIND.map(|it| it.kind).into_iter().filter(|&it| it != stamping.kind);
        for kind in kinds.take(if is_trailer(stamping.kind) { 2 } else { 1 }) {
            let (mut found, what) =
                (report_by(kind, &frames), format!("{} as {kind}", stamping.name));
            assert_eq!(found["capture"]["timestamps"]["stamped"], 0, "{what}");
            let message = take_warning(&mut found, "timestamps_missing");
            assert!(message.ends_with(&format!("use --timestamps {}", stamping.kind)), "{message}");
            assert_same(&found, &clean.report, STAMP_FIELDS, &what);
        }
    }
}

/// Padding and other makers' trailers are neither stamps nor signs of damage.
pub fn other_trailers(clean: &Clean) {
    let trailers: [(_, stamps::Stamper); 4] = [
        ("Ixia", |frame, time| stamps::ixia(&forms::with_fcs(frame), time)),
        ("Ixia and an FCS", |frame, time| forms::with_fcs(&stamps::ixia(frame, time))),
        // With a port of two bytes, the seconds are where HPT's are, and nothing tells them apart.
        ("VSS", |frame, time| stamps::vss(frame, time, &[7])),
        ("padding", |frame, _| [frame, &[0x20; 24]].concat()),
    ];
    for (name, stamper) in trailers {
        let frames = Stamping { stamper, ..METAMAKO }.stamp(&clean.frames);
        assert_same(&report(&frames), &clean.report, &[], name);
        for kind in ["metamako", "hpt"] {
            let mut found = report_by(kind, &frames);
            take_warning(&mut found, "timestamps_missing");
            assert_same(&found, &clean.report, STAMP_FIELDS, &format!("{name} as {kind}"));
        }
    }
}

#[system_test]
fn the_text_report_says_which_clock_it_used() {
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let tai = Stamping { lead: stamps::TAI_LEAD, ..ARISTA };
    let frames = congested(&tai.stamp(&SIMULATED.frames), CABLE);
    let file = temp_file(pcap::encode(&frames));
    let used = words(stdout(sensor().args(["analyze", "--timestamps=arista"]).arg(file.path())));
    assert!(used.contains("from the arista timestamps, which are 37.000 s ahead of"), "{used}");
    assert!(words(text_report(&frames)).contains("use them with --timestamps arista"));
    assert!(!text_report(&SIMULATED.frames).contains("timestamps"));
}

#[system_test]
fn trace_and_the_daemon_take_the_stamps_too() {
    let folder = Folder::new();
    folder.file("clean.pcap", pcap::encode(&SIMULATED.frames));
    let late = congested(&ERSPAN_TICKS.stamp(&SIMULATED.frames), Duration::ZERO);
    let late = folder.file("late.pcap", pcap::encode(&late));
    let session = &SIMULATED.report["sessions"][0];
    let (source, sqn) = (text(&session["source"]), &session["worst_losses"][0]["sqn"]);
    let trace = |file| {
        json(&mut folder.sensor(&format!("trace --json --source {source} --sqn {sqn} {file}")))
    };
    assert_same(&trace("late.pcap --timestamps erspan"), &trace("clean.pcap"), &[], "trace");
    assert_ne!(trace("late.pcap"), trace("clean.pcap"));

    let daemon = Daemon::start(reading(late).args(["--timestamps", "erspan"])).ready();
    assert_eq!(latencies(&daemon.report()), latencies(&SIMULATED.report));
}

/// Checks the tests' own builders: tshark must find the same datagram and the same stamp.
#[system_test(Tool("tshark"))]
fn tshark_reads_every_stamp() {
    let has_udp = |frame: &&Frame| forms::udp_payload(&frame.bytes).is_some();
    let frames = Vec::from_iter(SIMULATED.frames.iter().filter(has_udp).step_by(97).cloned());
    let other = |name, stamper| Stamping { name, kind: name, stamper, ..ARISTA };
    let others = [
        other("ttag", |frame, time| headers::ttag(frame, headers::TTAG, time)),
        other("gigamon", headers::gigamon),
        other("ixia", stamps::ixia),
        other("vss", |frame, time| stamps::vss(frame, time, &[7])),
        Stamping { name: "metamako_damaged", stamper: metamako_damaged, ..METAMAKO },
    ];
    for stamping in STAMPINGS.iter().chain(&others) {
        let file = temp_file(pcap::encode(&stamping.stamp(&frames)));
        let (options, _) = as_tshark_shows(stamping, Duration::ZERO);
        let fcs = if stamping.name.ends_with("fcs") { "Always" } else { "Never" };
        let options =
            format!("-o eth.fcs:{fcs} -T fields -E occurrence=l -e udp.payload {options} -r");
        let mut tshark = Command::new("tshark");
        let decoded = stdout(tshark.env("TZ", "UTC").args(options.split(' ')).arg(file.path()));
        assert_eq!(decoded.lines().count(), frames.len());
        for (line, Frame { time, bytes }) in decoded.lines().zip(&frames) {
            let payload = super::hex(forms::udp_payload(bytes).unwrap());
            let (_, stamp) = as_tshark_shows(stamping, *time + stamping.lead);
            assert_eq!(line, format!("{payload}\t{stamp}"), "{}", stamping.name);
        }
    }
}

/// The options that make tshark print a stamp, and what it prints for this time.
fn as_tshark_shows(stamping: &Stamping, time: Duration) -> (&'static str, String) {
    let (seconds, nanos) = (time.as_secs(), time.subsec_nanos());
    let date = jiff::Timestamp::new(seconds as i64, nanos as i32).unwrap();
    let date = date.strftime("%b %e, %Y %H:%M:%S.%N UTC").to_string();
    match (stamping.kind, stamping.period) {
        ("arista", None) => ("-e avsp.64sec -e avsp.64ns", format!("{seconds}\t{nanos}")),
        ("arista", _) => ("-e avsp.48sec -e avsp.48ns", format!("{}\t{nanos}", seconds as u16)),
        ("metamako", _) => (
            "--enable-heuristic metamako_eth -e metamako.time -e metamako.flags.orig_fcs_vld",
            format!("{date}\t{}", u8::from(stamping.name != "metamako_damaged")),
        ),
        ("hpt", _) => ("--enable-heuristic exablaze_eth -e exablaze.timestamp", date),
        ("erspan", None) => (
            "-e erspan.gra -e erspan.pid5.timestamp -e erspan.timestamp",
            format!("2\t{seconds}\t{nanos}"),
        ),
        ("erspan", _) => {
            ("-e erspan.gra -e erspan.timestamp", format!("1\t{}", (time.as_nanos() / 100) as u32))
        }
        ("ttag", _) => {
            let wrapped = Duration::from_nanos(time.as_nanos() as u64 % (1 << 48));
            let shown = format!("{}.{:09}", wrapped.as_secs(), wrapped.subsec_nanos());
            ("-d ethertype==0x8905,ttag -e ttag.time_stamp", shown)
        }
        ("gigamon", _) => ("-e gmhdr.timestamp", date),
        ("ixia", _) => ("-e ixiatrailer.timestamp", date),
        _ => ("-e vssmonitoring.time", date),
    }
}
