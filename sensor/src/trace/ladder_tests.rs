//! Every ladder that the report keeps, against `trace`.

use std::io;

use foldhash::HashMap;
use sensor_core::engine::Engine;
use sensor_core::observation::{Note, Observation, Sink};
use sensor_core::report::{LossTrace, NcfReason, Step, StepKind};
use sensor_core::time::Time;
use sensor_ebpf::{Kind, Record, SessionKey};
use sensor_sim::named_scenarios::SCENARIOS;

use super::{Collector, PacketType, Trace, TracedPacket};
use crate::capture::file::Files;
use crate::config::Config;

/// Enough for the engine to confirm a session.
const FIRST_PACKETS: usize = 4;

type Packet = (Time, u64, Record, Vec<u8>);

/// One pass for each of 10,000 ladders would take hours. So `trace` gets only the packets that have
/// the sequence number, and the first of the session.
#[derive(Default)]
struct Sorter {
    first: HashMap<SessionKey, Vec<Packet>>,
    wanted: HashMap<(SessionKey, u32), Vec<Packet>>,
}

impl Sink for Sorter {
    fn observe(&mut self, it: &Observation<'_>) {
        let (session, packet) =
            (it.record.session, || (it.at, it.frame, *it.record, it.body.to_vec()));
        let first = self.first.entry(session).or_default();
        first.extend((first.len() < FIRST_PACKETS).then(packet));
        let is_list = matches!(it.record.kind(), Kind::Nak | Kind::Ncf);
        for sqn in it.listed().take_while(|_| is_list).chain([it.record.sqn]) {
            self.wanted.get_mut(&(session, sqn)).into_iter().for_each(|all| all.push(packet()));
        }
    }
    fn other_frames(&mut self, _: Time, _: u64) {}
    fn note(&mut self, _: Time, _: Note) {}
    fn advance(&mut self, _: Time) {}
}

fn assert_ladders_agree(first: usize) {
    let (config, mut ladders) = (Config::default(), 0);
    for (name, _, scenario) in SCENARIOS.iter().skip(first).step_by(2) {
        let file = tempfile::NamedTempFile::new().unwrap();
        sensor_sim::record(scenario(), 1, false, io::BufWriter::new(file.as_file()), io::sink())
            .unwrap();
        let open = || Files::open(&[file.path().to_owned()]).unwrap();
        let (mut engine, mut files) = (Engine::keeping_ended(&config.core()), open());
        while files.feed(&mut engine, usize::MAX).unwrap() {}
        engine.finish();
        let report = engine.snapshot();
        let kept = || {
            report
                .sessions
                .iter()
                .flat_map(|it| it.worst_losses.iter().map(|loss| (it.source, loss)))
        };
        let wanted = kept().map(|(source, loss)| ((source.into(), loss.sqn), Vec::new())).collect();
        let (mut sorter, mut files) = (Sorter { wanted, ..Sorter::default() }, open());
        while files.feed(&mut sorter, usize::MAX).unwrap() {}
        for (source, ladder) in kept() {
            let mut packets = Vec::from_iter(
                sorter.first[&source.into()]
                    .iter()
                    .chain(&sorter.wanted[&(source.into(), ladder.sqn)]),
            );
            packets.sort_by_key(|it| it.1);
            packets.dedup_by_key(|it| it.1);
            let mut collector = Collector::new(&source.to_string(), ladder.sqn, &config);
            for &(at, frame, ref record, ref body) in packets {
                collector.observe(&Observation { at, frame, record, body, body_len: body.len() });
            }
            let trace = Trace::of(collector, &source.to_string(), &config).unwrap();
            assert_agrees(
                ladder,
                &trace,
                &format!("{name}: {source}, {} at {}", ladder.sqn, ladder.receiver),
            );
            ladders += 1;
        }
    }
    assert!(ladders > 300, "{ladders}");
}

/// The ladder has the trace's packets from the source and from its receiver, up to its last step.
fn assert_agrees(ladder: &LossTrace, trace: &Trace, what: &str) {
    let last = ladder.steps.iter().filter_map(|it| it.frame).max().unwrap();
    let traced = |kind| {
        let is_shown =
            move |it: &&TracedPacket| it.kind == kind && !it.duplicate && it.frame <= last;
        trace
            .packets
            .iter()
            .filter(is_shown)
            .filter(|it| it.receiver.is_none_or(|it| it == ladder.receiver))
    };
    let steps = |kind| ladder.steps.iter().filter(move |it| it.kind == kind);
    let originals = Vec::from_iter(traced(PacketType::Data).map(|it| it.time.micros()));
    assert_eq!(
        Vec::from_iter(steps(StepKind::Original).map(|it| it.time.micros())),
        originals,
        "{what}"
    );

    let mut naks = Vec::from_iter(traced(PacketType::Nak).map(|it| it.frame));
    assert_eq!(naks.len(), ladder.nak_count as usize, "{what}");
    let shown = Vec::from_iter(steps(StepKind::Nak).filter_map(|it| it.frame));
    naks.drain(shown.len() - 1..naks.len() - 1);
    assert_eq!(shown, naks, "{what}");

    for (step, packet, omitted) in [
        (StepKind::Retransmission, PacketType::Retransmission, ladder.retransmissions_omitted),
        (StepKind::Ncf, PacketType::Ncf, ladder.ncfs_omitted),
    ] {
        let of_step = |it: &Step| {
            (it.frame, it.time, it.reason.map(NcfReason::name), it.for_another_receiver)
        };
        let of_packet = |it: &TracedPacket| {
            (
                Some(it.frame),
                it.time,
                it.reason,
                it.drawn_by.is_some_and(|it| it != ladder.receiver),
            )
        };
        let expected = Vec::from_iter(traced(packet).map(of_packet));
        assert_eq!(
            Some(&Vec::from_iter(steps(step).map(of_step))[..]),
            expected.get(omitted.into()..),
            "{what}"
        );
    }
}

#[test]
fn half_of_the_named_scenarios_have_true_ladders() {
    assert_ladders_agree(0);
}

#[test]
fn the_other_named_scenarios_have_true_ladders() {
    assert_ladders_agree(1);
}
