//! What the fuzz targets run. The tests run the same on seeded input.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use sensor_core::config::Limits;
use sensor_core::diagnosis::alerts::Alerts;
use sensor_core::diagnosis::diagnose;
use sensor_core::engine::{Engine, Setup};
use sensor_core::observation::{Note, Observation, Sink};
use sensor_core::report::{DropStage, LossCounts, Report, StampKind, Traffic};
use sensor_core::time::{Time, WallTime};
use sensor_ebpf::{Kind, PORT_UNREACHABLE, Record, SessionKey};

use crate::capture::file::Files;
use crate::capture::{CapturedFrame, Decoder};
use crate::config::{CaptureConfig, Config};
use crate::render::metrics::{Exporter, Service};
use crate::{render, um};

const START: Time = Time(1_700_000_000_000_000_000);

/// Limits and thresholds so low that a short input reaches them.
fn tight_config() -> Config {
    let mut config = Config::default();
    let (limits, alerts) = (&mut config.limits, &mut config.alerts);
    (limits.sessions, limits.candidates, limits.topics) = (3, 4, 12);
    (limits.contexts, limits.patterns, limits.subscriptions) = (4, 3, 8);
    (limits.receivers, limits.receivers_per_session, limits.pending_losses) = (5, 3, 24);
    (limits.history_datagrams, limits.listed_losses, limits.alerts, limits.findings) =
        (256, 2, 4, 4);
    (alerts.storm_min_naks, alerts.storm_for, alerts.slow_receiver_packets) =
        (2, Duration::from_secs(1), 3);
    (alerts.host_loss_sessions, alerts.host_loss_min_naks, alerts.unreachable_hosts) = (2, 2, 2);
    (config.engine.session_retention, config.engine.receiver_retention) =
        (Duration::from_secs(5), Duration::from_secs(20));
    config.engine.topic_retention = Duration::from_secs(10);
    config
}

/// Takes a snapshot, and asserts that its counts add up and its tables are within their limits.
fn checked_snapshot(engine: &mut Engine, config: &Config) -> Report {
    engine.shard().assert_quotas();
    let report = engine.snapshot();
    let Limits { contexts, topics, patterns, subscriptions, .. } = config.limits;
    assert!(
        report.contexts.len() <= contexts
            && report.topics.len() <= topics
            && report.patterns.len() <= patterns
    );
    assert!(report.topics.iter().map(|it| it.queried_by.len()).sum::<usize>() <= subscriptions);
    for session in &report.sessions {
        assert!(session.receivers.len() <= config.limits.receivers_per_session);
        let (mut of_receivers, mut of_hosts) =
            (LossCounts::default(), session.tally.of_past_hosts.losses());
        for receiver in &session.receivers {
            assert!(receiver.unrecovered_losses.len() <= config.limits.listed_losses);
            of_receivers += receiver.losses;
        }
        session.tally.hosts.values().for_each(|losses| of_hosts += **losses);
        assert_eq!(session.losses, of_hosts);
        assert!(session.losses == of_receivers || session.receivers_omitted > 0);
        assert!(session.losses.pending() >= of_receivers.pending());
    }
    report
}

/// The counters of the previous scrape.
#[derive(Default)]
struct Counters {
    values: HashMap<String, f64>,
    aged_out: (u64, u64),
}

impl Counters {
    fn assert_none_fell(&mut self, report: &Report) {
        // The series of a source or a host end when it ages out, and restart if it comes back.
        let tallies = report.sessions.iter().map(|it| &it.tally).chain([&report.retired.all]);
        let aged_out =
            (report.sessions_omitted, tallies.map(|it| it.of_past_hosts.losses().lost).sum());
        if std::mem::replace(&mut self.aged_out, aged_out) != aged_out {
            self.values.retain(|name, _| !name.contains("source=") && !name.contains("receiver="));
        }
        let (inventory, service) = (Default::default(), Service::default());
        let mut text = Vec::new();
        Exporter::new(10_000)
            .gather(&mut text, report, &[], 0, &inventory, &service)
            .finish()
            .unwrap();
        let (before, mut is_gauge) = (std::mem::take(&mut self.values), false);
        for line in str::from_utf8(&text).expect("metrics are text").lines() {
            let (name, value) = line.rsplit_once(' ').expect("each line has a value");
            if line.starts_with('#') {
                is_gauge = value == "gauge";
            } else if !is_gauge {
                let value = value.parse().expect("a sample is a number");
                assert!(before.get(name).is_none_or(|&old| old <= value), "{line} fell");
                self.values.insert(name.to_owned(), value);
            }
        }
    }
}

/// Ends the capture, and does all that is done with a report.
fn finish_and_render(mut engine: Engine, config: &Config) -> Report {
    engine.finish();
    let mut report = checked_snapshot(&mut engine, config);
    diagnose(&mut report, &config.core());
    serde_json::to_vec(&report).expect("a report is JSON");
    let text = render::text::render(&report);
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    report
}

/// Ethernet frames, each after a byte that gives its length: tunnels, fragments, LBT-RM, messages
/// and advertisements. The input's length chooses the kind of timestamp.
pub fn frames(mut input: &[u8]) {
    let config = tight_config();
    let timestamps = StampKind::ALL.get(input.len() % (StampKind::ALL.len() + 1)).copied();
    let mut decoder = Decoder::new(&CaptureConfig { timestamps, ..CaptureConfig::default() });
    let (mut engine, mut count) = (Engine::new(&config.core()), 0);
    while let Some(&len) = input.split_off_first()
        && let Some(frame) = input.split_off(..usize::from(len))
    {
        count += 1;
        let frame = CapturedFrame::ethernet(START + Duration::from_millis(count), frame);
        decoder.observe(&mut engine, CapturedFrame { number: count, ..frame });
    }
    decoder.finish(&mut engine);
    let capture = finish_and_render(engine, &config).capture;
    assert_eq!(capture.frames + capture.duplicates, count, "each frame counts once");
}

/// Topic resolution and IGMP. Each packet has a byte for its length, and one for its kind, its
/// sender and the pause before it.
pub fn control(mut input: &[u8]) {
    let config = tight_config();
    let mut engine = Engine::with_one_shard(&Setup::for_daemon(&config.core()).with_past());
    let (mut alerts, mut at) = (Alerts::new(&config.core()), START);
    while let Some(&[len, choice]) = input.split_off(..2)
        && let Some(body) = input.split_off(..usize::from(len))
    {
        at = at + Duration::from_millis([0, 900, 20_000, 700_000][usize::from(choice >> 6)]);
        let mut record = Record::default();
        record.set_kind(if choice & 1 == 0 { Kind::Resolution } else { Kind::Igmp });
        (record.sqn, record.peer_address) =
            (u32::from(choice >> 1 & 7), 0xe009_0a0b + u32::from(choice & 16));
        engine.observe(&Observation { at, frame: 0, record: &record, body, body_len: body.len() });
        alerts.evaluate(&checked_snapshot(&mut engine, &config));
        let stored = engine.plant.take_past().map;
        if choice & 32 != 0 {
            engine.plant.restore_map(stored);
        }
    }
    finish_and_render(engine, &config);
}

/// A capture file in any format.
pub fn capture_file(input: &[u8]) {
    // A small compressed input can hold any number of frames.
    const MAX_FRAMES: usize = 1_000;
    let mut file =
        File::from(memfd_create("capture", MFdFlags::empty()).expect("a file in memory"));
    file.write_all(input).expect("room in memory");
    let Ok(mut files) = Files::open(&[format!("/proc/self/fd/{}", file.as_raw_fd()).into()]) else {
        return;
    };
    let config = tight_config();
    let mut engine = Engine::keeping_ended(&config.core());
    for _ in 0..4 {
        if !matches!(files.feed(&mut engine, MAX_FRAMES), Ok(true)) {
            break;
        }
    }
    finish_and_render(engine, &config);
}

/// UM's config and monitor log, and the sensor's own config and inventory.
pub fn text_files(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let _ =
        (um::config::UmConfig::parse(&text, None), um::parse_source(&text), Config::parse(&text));
    let _ = um::stats::log::read(input, |_, record| _ = (record.publisher(), record.subscriber()));
    if let Ok(inventory) = crate::inventory::parse(&text) {
        let _ = (inventory.open_for(WallTime(START.0)), inventory.expected(WallTime(START.0)));
    }
}

/// Five bytes for each step, on a few sessions and receivers, so that packets meet each other.
pub fn engine(input: &[u8]) {
    run_engine(input);
}

fn run_engine(input: &[u8]) -> Report {
    const PAUSES_IN_MICROS: [u64; 8] =
        [0, 1, 900, 20_000, 300_000, 1_100_000, 4_000_000, 70_000_000];
    const JUMPS: [u32; 8] = [0, 0, 0, 0, 0, 1_500, 2_000_000_000, u32::MAX - 70_000];
    let config = tight_config();
    let setup = Setup::for_daemon(&config.core()).with_loss_records();
    let (mut engine, mut alerts) = (Engine::with_one_shard(&setup), Alerts::new(&config.core()));
    let (mut at, mut leads, mut counters) = (START, [u32::MAX - 20; 4], Counters::default());
    for (&[action, who, pause, near, far], frame) in input.as_chunks().0.iter().zip(1..) {
        let micros = PAUSES_IN_MICROS[usize::from((pause % 8).min(pause / 32))];
        at = at + Duration::from_micros(micros);
        let session =
            SessionKey::new(0x0a00_0001 + u32::from(who % 4).min(2), 14390, 1 + u32::from(who % 4));
        let lead = &mut leads[usize::from(who % 4)];
        let sqn = lead.wrapping_sub(u32::from(near % 32)).wrapping_add(JUMPS[usize::from(far % 8)]);
        let list = [sqn, sqn.wrapping_add(1), sqn.wrapping_sub(3)].map(u32::to_be_bytes);
        let messages =
            [12, u32::from(near % 16), sqn, 12, u32::from(far / 16), sqn].map(u32::to_be_bytes);
        let (kind, sqn, body) = match action % 16 {
            0..=3 => {
                *lead = lead
                    .wrapping_add(1 + u32::from(near / 64))
                    .wrapping_add(JUMPS[usize::from(far % 8)]);
                (Kind::Original, *lead, messages.as_flattened())
            }
            4 => (Kind::Original, sqn, &messages.as_flattened()[..12]),
            5 | 6 => (Kind::Retransmission, sqn, messages.as_flattened()),
            7 => (Kind::SessionMessage, sqn, &[][..]),
            8..=10 => (Kind::Nak, 0, list.as_flattened()),
            11 => (Kind::Ncf, 0, list.as_flattened()),
            // An ICMP error has its sender here. From the source, with code 3, it is an exit.
            12 => (Kind::Unreachable, session.address + u32::from(far % 4 == 0), &[][..]),
            13 => {
                engine.note(at, capture_note(near, session));
                continue;
            }
            _ => {
                engine.advance(at);
                let report = checked_snapshot(&mut engine, &config);
                counters.assert_none_fell(&report);
                alerts.evaluate(&report);
                for watched in engine.shard().watched() {
                    engine.shard().recall(watched.source, *watched.sqns.start() as u32, 70);
                }
                let plant = &mut engine.plant;
                let _ = (plant.take_events(), plant.take_ended(), plant.take_loss_records());
                continue;
            }
        };
        let mut record = Record::default();
        record.set_kind(kind);
        (record.session, record.sqn, record.trail) =
            (session, sqn, lead.wrapping_sub(u32::from(far / 8)));
        (record.payload_len, record.entries, record.reason, record.ip_id) =
            (44, 3, (near / 32).min(PORT_UNREACHABLE), pause.into());
        (record.peer_address, record.peer_port) = match kind {
            Kind::Nak | Kind::Unreachable => {
                (0x0a00_0101 + u32::from(who / 64), 40_000 + u16::from(who / 32 % 2))
            }
            _ => (0xef01_0101, 14400),
        };
        engine.observe(&Observation { at, frame, record: &record, body, body_len: body.len() });
    }
    let report = finish_and_render(engine, &config);
    counters.assert_none_fell(&report);
    alerts.evaluate(&report);
    report
}

fn capture_note(choice: u8, session: SessionKey) -> Note {
    match choice % 4 {
        0 => Note::Dropped { stage: DropStage::Ring, frames: 1 },
        1 => Note::Missed { session, traffic: Traffic { packets: [2; _], ..Traffic::default() } },
        link => Note::Link { interface: "mirror".to_owned(), up: link == 3 },
    }
}

#[cfg(test)]
mod tests {
    use sensor_sim::demo_frames;

    use super::*;

    fn on_mutations(seed: &[u8], rounds: usize, target: fn(&[u8])) {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..rounds {
            let mut input = seed.to_vec();
            for _ in 0..random.usize(..8) {
                input[random.usize(..seed.len())] = random.u8(..);
            }
            target(&input[..random.usize(seed.len() / 2..=seed.len())]);
        }
    }

    fn some_frames() -> impl Iterator<Item = Vec<u8>> {
        demo_frames(1).map(|(_, frame)| frame).filter(|frame| frame.len() < 256).take(30)
    }

    #[test]
    fn damaged_frames_count_once_each() {
        let seed: Vec<u8> =
            some_frames().flat_map(|frame| [vec![frame.len() as u8], frame].concat()).collect();
        on_mutations(&seed, 1_000, frames);
    }

    #[test]
    fn damaged_resolution_and_igmp_keep_the_map_in_bounds() {
        let packets: [(u8, &[u8]); 5] = [
            (0x42, b"\x11\x01\0\0\x01^p.*\0"),
            (0x84, b"\x18\x02\0\0price\0other\0\x81\x0c\0\0\0\0\0\0\0\0\0\x01\x80\x04\0\x10"),
            (0x66, b"\x10\0\0\x01price\0\x10\x10\0\0\0\0\0\x07\x0a\0\0\x01\xef\x01\x01\x01\0\0\xab\xcd\x38\x40\x38\x36"),
            (0x83, b"\x11\x64\0\0\0\0\0\0\x02\x02\0\0"),
            (0xc5, b"\x22\0\0\0\0\0\0\x01\x04\0\0\0\xef\x01\x01\x01"),
        ];
        let seed = packets.map(|(choice, body)| [&[body.len() as u8, choice], body].concat());
        on_mutations(&seed.concat().repeat(4), 500, control);
    }

    #[test]
    fn damaged_files_give_a_report_or_a_refusal() {
        let words =
            |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let records = some_frames().flat_map(|frame| {
            [words(&[1_700_000_000, 0, frame.len() as u32, frame.len() as u32]), frame].concat()
        });
        let mut seed = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1]);
        seed.extend(records);
        on_mutations(&seed, 500, capture_file);
    }

    #[test]
    fn damaged_text_is_read_or_refused() {
        let xml = r#"<um-configuration><templates><template name="t"><options type="source">
            <option name="transport_lbtrm_ignore_interval" default-value="200"/></options></template></templates></um-configuration>"#;
        let log = "Source statistics received from a at 10.0.0.1, process ID=1, sent Mon May 23 15:11:20 2022\n\
            Source: LBTRM:10.0.0.1:14390:1:239.1.1.1:14400\nTransport: LBT-RM\n\tLBT-RM datagrams sent : 5\n";
        for seed in [
            xml,
            log,
            "receiver transport_lbtrm_nak_backoff_interval 400 # ms\n",
            include_str!("../../deploy/inventory.toml"),
        ] {
            on_mutations(seed.as_bytes(), 300, text_files);
        }
    }

    #[test]
    fn any_order_of_packets_keeps_the_invariants() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut taken_back = 0;
        for _ in 0..300 {
            let input = Vec::from_iter((0..2_000).map(|_| random.u8(..)));
            taken_back += run_engine(&input).losses().taken_back;
        }
        assert!(taken_back > 0, "no input reached an exit that proved false");
    }
}
