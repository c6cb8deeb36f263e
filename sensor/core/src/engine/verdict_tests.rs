//! Each row of the rules for verdicts, and exits that prove false.

use super::testing::Wire;
use super::tests::{outcomes, slowest, state, unrecovered, wire, wire_with};
use super::{Engine, Setup};
use crate::config::CoreConfig;
use crate::diagnosis::alerts::{AlertName, Alerts};
use crate::report::{LossOutcome, LossReason, SourceState, WarningCode};

const SHORT_GENERATION: &str = "timers.nak_generation_interval = '2s'";

/// NAKs for 4 every 200 ms from 50 ms on. The source resends it each time, if it `answers`.
fn ask(wire: &mut Wire, times: u32, answers: bool) -> &mut Wire {
    for nth in 0..times {
        wire.until(50.0 + 200.0 * f64::from(nth)).nak([4]);
        if answers {
            wire.resend(4);
        }
    }
    wire
}

fn unproven(wire: &mut Wire) -> u64 {
    wire.report().sessions[0].losses.unproven()
}

#[test]
fn silence_proves_a_repair_only_if_another_nak_was_due() {
    let mut wire = wire_with(SHORT_GENERATION);
    assert_eq!(outcomes(ask(&mut wire, 8, true).until(6_000.0)), [1, 1, 0, 0]);
    assert_eq!(unproven(&mut wire), 0);

    let mut wire = wire_with(SHORT_GENERATION);
    ask(&mut wire, 10, true).until(6_000.0);
    assert_eq!(
        (unrecovered(&mut wire), unproven(&mut wire)),
        (vec![(4, LossReason::NakExpired, false)], 1)
    );
}

#[test]
fn an_unproven_loss_goes_by_the_receivers_record() {
    for (naks, expected) in [(1, [1, 1, 0, 0]), (3, [1, 0, 1, 0])] {
        let mut wire = wire();
        ask(&mut wire, naks, true).trail = 5;
        assert_eq!(outcomes(wire.originals([10]).until(6_000.0)), expected);
        assert_eq!(unproven(&mut wire), 1);
        assert!(
            unrecovered(&mut wire).iter().all(|it| *it == (4, LossReason::WindowAdvance, true))
        );
    }
}

#[test]
fn an_answer_after_the_receiver_gave_up_repairs_nothing() {
    // Without a config, its silence after many NAKs in vain shows when it gave up.
    for config in [SHORT_GENERATION, ""] {
        let mut wire = wire_with(config);
        ask(&mut wire, 10, false).until(3_000.0).resend(4).ncf([4]).until(8_000.0);
        assert_eq!(unrecovered(&mut wire), [(4, LossReason::NakExpired, false)], "{config}");
    }
}

#[test]
fn a_receiver_that_asks_for_longer_than_the_default_is_waited_for() {
    let mut wire = wire();
    for nth in 0..75 {
        wire.until(50.0 + 200.0 * f64::from(nth)).nak([4]).sm(9);
    }
    assert_eq!(outcomes(&mut wire), [1, 0, 0, 1]);
    assert_eq!(outcomes(wire.resend(4).until(20_000.0)), [1, 1, 0, 0]);
}

#[test]
fn a_nak_within_the_round_trip_is_no_sign_of_a_miss() {
    // The first NAK shows the distance: it takes 45 ms from a near receiver, and 345 ms from a far one.
    for (first_nak, expected) in [(50.0, [1, 0, 1, 0]), (350.0, [1, 1, 0, 0])] {
        let mut wire = wire();
        wire.until(first_nak).nak([4]).resend(4).until(first_nak + 200.0).nak([4]).ncf([4]);
        assert_eq!(outcomes(wire.sm(9).until(900.0).sm(9).until(13_000.0)), expected);
    }
}

#[test]
fn an_ncf_is_evidence_only_about_the_receiver_that_drew_it() {
    let mut wire = Wire::new(&CoreConfig::default());
    wire.engine =
        Engine::with_one_shard(&Setup::for_daemon(&CoreConfig::default()).with_loss_records());
    wire.originals(0..10).until(50.0).nak([4]).receiver.set_port(1);
    wire.nak([4]).resend(4).ncf([4]).engine.finish();
    let records = wire.engine.plant.take_loss_records();
    let met = Vec::from_iter(records.iter().map(|it| (it.receiver.port(), it.met_ncf)));
    assert_eq!(met, [(1, true), (40_000, false)]);
}

#[test]
fn a_false_exit_takes_its_verdicts_and_alerts_back() {
    let config = CoreConfig::default();
    let (mut wire, mut alerts) = (Wire::new(&config), Alerts::new(&config));
    wire.engine = Engine::with_one_shard(&Setup::for_daemon(&config).with_loss_records());
    wire.originals(0..10).until(50.0).nak([4]).icmp().until(1_000.0);
    assert_eq!((state(&mut wire), outcomes(&mut wire)), (SourceState::Exited, [1, 0, 1, 0]));
    assert_eq!(alerts.evaluate(&wire.report()).len(), 2);

    wire.nak([4]).resend(4);
    let changes = alerts.evaluate(&wire.report());
    let resolved = Vec::from_iter(changes.iter().map(|it| (it.labels.name, it.status())));
    assert_eq!(
        resolved,
        [(AlertName::UnrecoveredLoss, "resolved"), (AlertName::SourceExited, "resolved")]
    );
    assert_eq!((outcomes(wire.until(5_000.0)), unrecovered(&mut wire)), ([1, 1, 0, 0], vec![]));
    assert_eq!(slowest(&mut wire).unwrap().as_millis(), 995);
    wire.engine.finish();
    let records = wire.engine.plant.take_loss_records();
    assert_eq!(Vec::from_iter(records.iter().map(|it| it.outcome)), [LossOutcome::Recovered]);
}

#[test]
fn losses_that_a_false_exit_left_long_ago_have_expired() {
    let mut wire = wire();
    ask(&mut wire, 50, false).until(100_000.0);
    assert_eq!(unrecovered(&mut wire), [(4, LossReason::SourceExit, false)]);
    assert_eq!(unrecovered(wire.originals([10])), [(4, LossReason::NakExpired, false)]);
}

#[test]
fn two_sessions_that_both_go_on_at_one_address_are_no_restart() {
    let mut wire = wire();
    wire.until(50.0).nak([4]);
    for sqn in 10..30 {
        wire.session.id = 0xffff;
        wire.originals([sqn]).session = super::testing::SOURCE;
        wire.until(100.0 * f64::from(sqn)).originals([sqn]);
    }
    wire.nak([4]).resend(4).engine.finish();
    assert!(wire.report().sessions.iter().all(|session| session.exit.is_none()));
    assert_eq!(outcomes(&mut wire), [1, 1, 0, 0]);
}

#[test]
fn a_warning_ends_after_its_cause() {
    let mut wire = wire_with("alerts.hold = '20s'");
    let codes =
        |wire: &mut Wire| Vec::from_iter(wire.report().capture.warnings.iter().map(|it| it.code));
    wire.originals([9, 20]).until(10_000.0);
    assert_eq!(codes(&mut wire), [WarningCode::Duplicates, WarningCode::MirrorLoss]);
    assert_eq!(codes(wire.until(30_000.0)), []);
}
