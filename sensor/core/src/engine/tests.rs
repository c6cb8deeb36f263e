//! The rules of loss, recovery and liveness, one scripted wire each.

use std::time::Duration;

use sensor_ebpf::SessionKey;

use super::testing::{SOURCE, Wire, at};
use crate::config::CoreConfig;
use crate::observation::{Note, Sink};
use crate::report::DropStage;
use crate::report::{ExitEvidence, LossReason, SourceState, WarningCode};
use crate::time::WallOffset;

/// Originals 0 to 9 have passed, at 0 to 9 ms.
pub(super) fn wire_with(config: &str) -> Wire {
    let mut wire = Wire::new(&crate::engine::testing::config(config));
    wire.originals(0..10);
    wire
}

pub(super) fn wire() -> Wire {
    wire_with("")
}

/// Lost, recovered, unrecovered and pending.
pub(super) fn outcomes(wire: &mut Wire) -> [u64; 4] {
    let losses = wire.report().sessions[0].losses;
    [losses.lost, losses.recovered, losses.unrecovered(), losses.pending()]
}

pub(super) fn unrecovered(wire: &mut Wire) -> Vec<(u32, LossReason, bool)> {
    let report = wire.report();
    let listed = &report.sessions[0].receivers[0].unrecovered_losses;
    listed.iter().map(|loss| (loss.sqn, loss.reason, loss.uncertain)).collect()
}

pub(super) fn slowest(wire: &mut Wire) -> Option<Duration> {
    wire.report().sessions[0].recovery_seconds.max
}

pub(super) fn state(wire: &mut Wire) -> SourceState {
    wire.report().sessions[0].state
}

#[test]
fn an_answer_is_a_recovery_only_after_the_settle_time() {
    let mut wire = wire();
    wire.until(50.0).nak([4]).until(51.0).resend(4);
    assert_eq!(outcomes(wire.until(3_000.0)), [1, 0, 0, 1]);
    assert_eq!(outcomes(wire.until(3_200.0)), [1, 1, 0, 0]);
    assert_eq!(slowest(&mut wire), Some(Duration::from_millis(46)));
}

#[test]
fn another_nak_takes_the_answer_back() {
    let mut wire = wire();
    wire.until(50.0).nak([4]).resend(4).until(250.0).nak([4]).ncf([4]);
    assert_eq!(outcomes(wire.until(5_000.0)), [1, 0, 0, 1]);
    assert_eq!(outcomes(wire.nak([4]).resend(4).until(9_000.0)), [1, 1, 0, 0]);
    assert_eq!(slowest(&mut wire), Some(Duration::from_millis(4_995)));
}

#[test]
fn a_nak_for_a_settled_loss_is_late_however_late() {
    let mut wire = wire_with("timers.activity_timeout = '1h'");
    wire.until(50.0).nak([4]).resend(4).until(4_000.0).nak([4]).until(100_000.0).nak([4]);
    assert_eq!(outcomes(&mut wire), [1, 1, 0, 0]);
    assert_eq!(wire.report().sessions[0].receivers[0].late_naks, 2);
}

#[test]
fn tail_loss_is_timed_from_the_sm_that_reveals_it() {
    let mut wire = wire();
    wire.until(209.0).sm(9).until(260.0).nak([9]).resend(9).engine.finish();
    assert_eq!(slowest(&mut wire), Some(Duration::from_millis(51)));
}

#[test]
fn a_loss_from_before_the_watch_is_counted_without_a_sample() {
    let mut wire = Wire::new(&CoreConfig::default());
    wire.originals(100..110).nak([90]).resend(90).engine.finish();
    assert_eq!((outcomes(&mut wire), slowest(&mut wire)), ([1, 1, 0, 0], None));
}

#[test]
fn the_trail_ends_unanswered_losses_and_spares_answered_ones() {
    let mut wire = wire();
    wire.until(50.0).nak([3, 4, 6]).resend(3);
    wire.trail = 6;
    wire.originals([10]).until(4_000.0);
    assert_eq!(unrecovered(&mut wire), [(4, LossReason::WindowAdvance, false)]);
    assert_eq!(outcomes(&mut wire), [3, 1, 1, 1]);
}

#[test]
fn an_expired_loss_waits_for_the_source_to_show_which_it_was() {
    for (exits, reason) in [(false, LossReason::NakExpired), (true, LossReason::SourceExit)] {
        let mut wire = wire();
        wire.until(50.0).nak([4]).until(250.0).nak([4]);
        assert_eq!(outcomes(wire.until(20_000.0)), [1, 0, 0, 1]);
        if exits {
            wire.until(61_000.0)
        } else {
            wire.sm(9).until(21_000.0)
        };
        assert_eq!(unrecovered(&mut wire), [(4, reason, false)]);
    }
}

#[test]
fn a_receiver_that_stops_asking_casts_doubt() {
    let mut wire = wire();
    wire.until(50.0).nak([4]).until(209.0).sm(9).until(11_000.0);
    assert_eq!(unrecovered(&mut wire), [(4, LossReason::NakExpired, true)]);
}

#[test]
fn the_sensors_own_drops_cast_doubt_and_excuse_silence() {
    let mut wire = wire();
    wire.until(50.0).nak([4]).until(250.0).nak([4]);
    wire.engine.note(at(5_000.0), Note::Dropped { stage: DropStage::Ring, frames: 3 });
    assert_eq!(state(wire.until(6_000.0)), SourceState::Active);
    wire.icmp().until(6_200.0);
    assert_eq!(unrecovered(&mut wire), [(4, LossReason::SourceExit, true)]);
}

#[test]
fn silence_follows_the_doubling_of_the_sm_interval() {
    let mut wire = wire();
    assert_eq!(state(wire.until(209.0).sm(9).until(609.0).sm(9)), SourceState::Idle);
    // 1.5 times 800 ms and a second after 609 ms.
    assert_eq!(state(wire.until(2_790.0)), SourceState::Idle);
    assert_eq!(state(wire.until(2_910.0)), SourceState::Silent);
    assert_eq!(state(wire.originals([10])), SourceState::Active);
    let exit = wire.until(63_100.0).report().sessions[0].exit.unwrap();
    assert_eq!(
        (exit.evidence, exit.after.0, exit.before.0),
        (ExitEvidence::Silence, at(2_910.0).0, at(62_910.0).0)
    );
}

#[test]
fn a_source_that_goes_on_sending_disproves_an_icmp_error() {
    let mut wire = wire();
    wire.nak([4]).icmp().until(20.0).originals([10]).until(500.0);
    assert_eq!((state(&mut wire), outcomes(&mut wire)), (SourceState::Active, [1, 0, 0, 1]));
}

#[test]
fn a_stale_nak_proves_no_restart_and_a_late_packet_undoes_none() {
    let mut wire = wire();
    wire.session = SessionKey::new(SOURCE.address, SOURCE.port, 0xffff);
    wire.until(20.0).nak([1]).until(40.0).nak([2]).until(60.0).nak([3]);
    assert_eq!((wire.report().sessions.len(), state(&mut wire)), (2, SourceState::Active));
    wire.sm(3).session = SOURCE;
    let report = wire.originals([10]).until(600.0).report();
    assert_eq!(report.sessions[0].exit.unwrap().evidence, ExitEvidence::Restart);
    assert_eq!(report.sessions[1].state, SourceState::Idle);
}

#[test]
fn a_mirror_that_goes_away_ends_no_session() {
    let mut wire = wire();
    wire.skip_to(300_000.0).until(301_000.0);
    assert_eq!(state(&mut wire), SourceState::Silent);
    assert_eq!(state(wire.until(361_000.0)), SourceState::Exited);
}

#[test]
fn sequence_numbers_wrap() {
    let mut wire = Wire::new(&CoreConfig::default());
    wire.trail = u32::MAX - 4;
    wire.originals((u32::MAX - 4..=u32::MAX).chain(1..5)).nak([u32::MAX, 0]);
    assert_eq!(wire.report().sessions[0].receivers[0].lag_packets, 5);
    wire.resend(u32::MAX).resend(0).engine.finish();
    assert_eq!((outcomes(&mut wire), wire.report().sessions[0].data.unseen), ([2, 2, 0, 0], 1));
}

#[test]
fn wild_sequence_numbers_do_not_move_the_lead() {
    for wild in [60_000, 2_000_000_000] {
        let mut wire = wire();
        wire.nak([4]);
        for round in 1..=2 {
            wire.trail = wild;
            wire.originals([wild + round]).trail = 0;
            wire.originals(round * 10..round * 10 + 10);
        }
        let session = wire.report().sessions.remove(0);
        assert_eq!(
            (session.data.originals, session.data.unseen, session.losses.pending()),
            (32, 0, 1)
        );
    }
}

#[test]
fn a_jump_that_the_next_packet_confirms_is_followed() {
    let mut wire = wire();
    assert_eq!(wire.originals(1_000_000..1_000_005).report().sessions[0].data.unseen, 999_990);
    wire.until(100.0).originals(0..5).until(150.0).nak([0]).resend(0).engine.finish();
    assert_eq!(slowest(&mut wire), Some(Duration::from_millis(49)));
    assert_eq!(wire.report().sessions[0].data.unseen, 999_990);
}

#[test]
fn a_predecessor_that_is_confirmed_late_is_the_one_that_restarted() {
    let mut wire = Wire::new(&CoreConfig::default());
    wire.originals([7]).session = SessionKey::new(SOURCE.address, SOURCE.port, 0xffff);
    wire.originals(0..5).session = SOURCE;
    let report = wire.nak([5]).until(300.0).nak([5]).until(600.0).report();
    assert_eq!(
        [report.sessions[0].state, report.sessions[1].state],
        [SourceState::Exited, SourceState::Active]
    );
}

#[test]
fn losses_that_settle_at_once_are_bounded_too() {
    let mut wire = wire_with("limits.pending_losses = 10");
    wire.icmp().until(600.0).nak(100..1_100);
    assert_eq!((outcomes(&mut wire), wire.report().capture.dropped.limits), ([15, 0, 15, 0], 985));
}

#[test]
fn an_exit_answers_only_for_its_own_losses() {
    let mut wire = wire();
    let left = |wire: &mut Wire| wire.report().sessions[0].exit.unwrap().losses_left;
    assert_eq!(left(wire.nak([4]).icmp().until(500.0)), 1);
    assert_eq!(left(wire.originals([10]).until(62_000.0)), 0);
}

#[test]
fn a_source_exits_on_a_mirror_with_a_frame_a_minute() {
    let mut wire = wire();
    for minute in 1..=2 {
        wire.engine.other_frames(at(f64::from(minute) * 60_000.0), 1);
    }
    assert_eq!(state(&mut wire), SourceState::Exited);
}

#[test]
fn reordered_originals_are_not_unseen_and_repeated_ones_are_copies() {
    let report = wire().originals([12, 10, 10, 12, 14]).report();
    let data = report.sessions[0].data;
    assert_eq!((data.originals, data.unseen, report.capture.duplicates), (13, 2, 2));
}

#[test]
fn full_tables_keep_what_they_have_and_say_so() {
    let mut wire =
        wire_with("limits = { sessions = 1, pending_losses = 2, receivers_per_session = 1 }");
    wire.nak([1, 2, 3]).receiver.set_port(1);
    wire.nak([1]).session = SessionKey::new(1, 1, 1);
    let report = wire.originals(0..4).report();
    assert_eq!((report.sessions.len(), outcomes(&mut wire)), (1, [2, 0, 0, 2]));
    assert_eq!(report.capture.dropped.limits, 1 + 1 + 4);
    assert_eq!(
        report.capture.warnings.iter().filter(|it| it.code == WarningCode::LimitReached).count(),
        3
    );
}

#[test]
fn an_ended_session_ages_out_and_leaves_its_counts() {
    let mut wire = wire_with("engine.session_retention = '10s'");
    let report = wire.nak([4]).icmp().until(100_000.0).report();
    assert_eq!((report.sessions.len(), report.sessions_omitted), (0, 1));
    assert_eq!(report.retired.all.traffic.packets[0], 10);
    assert_eq!((report.retired.all.hosts.len(), report.losses().unrecovered()), (0, 1));
}

#[test]
fn a_step_of_the_wall_clock_moves_times_and_no_duration() {
    let mut wire = wire();
    wire.until(50.0).nak([4]).report();
    wire.engine.note(at(50.0), Note::WallClock(WallOffset(-3_600_000_000_000)));
    wire.until(51.0).resend(4).engine.finish();
    assert_eq!(slowest(&mut wire), Some(Duration::from_millis(46)));
    assert_eq!(wire.report().sessions[0].first_packet.0, at(0.0).0 - 3_600_000_000_000);
}

#[test]
fn each_snapshot_has_the_losses_by_host_of_its_own_moment() {
    let mut wire = wire();
    let by_host = |wire: &mut Wire| -> Vec<_> {
        let hosts = wire.report().sessions[0].tally.hosts.clone();
        hosts.values().map(|losses| (losses.lost, losses.recovered)).collect()
    };
    assert_eq!(by_host(wire.nak([3])), [(1, 0)]);
    assert_eq!(by_host(wire.resend(3)), [(1, 0)]);
    assert_eq!(by_host(wire.until(4_000.0)), [(1, 1)]);
    wire.receiver.set_ip([10, 0, 1, 2].into());
    assert_eq!(by_host(wire.nak([4, 5])), [(1, 1), (2, 0)]);
}

#[test]
fn a_sessions_latency_covers_receivers_that_came_later_or_have_left() {
    for (retention, present) in [("1h", 2), ("10s", 1)] {
        let mut wire = wire_with(&format!("engine.receiver_retention = '{retention}'"));
        wire.until(50.0).nak([4]).until(51.0).resend(4);
        for second in 1..=30 {
            wire.until(f64::from(second) * 1_000.0).sm(9);
        }
        assert_eq!(slowest(&mut wire), Some(Duration::from_millis(46)));
        wire.receiver.set_port(1);
        wire.originals([10, 11]).until(30_020.0).nak([10]).until(30_021.0).resend(10);
        wire.engine.finish();
        let session = &wire.report().sessions[0];
        let all = session.recovery_seconds;
        let millis = [all.min, all.max].map(|latency| latency.unwrap().as_millis());
        assert_eq!((all.count, millis), (2, [20, 46]));
        let each = Vec::from_iter(session.receivers.iter().map(|it| it.recovery_seconds.count));
        assert_eq!(each, vec![1; present]);
    }
}
