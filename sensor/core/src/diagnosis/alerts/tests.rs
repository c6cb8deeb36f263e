use sensor_ebpf::SessionKey;

use super::*;
use crate::engine::testing::{SOURCE, Wire, at};
use crate::observation::{Note, Sink};
use crate::report::DropStage;

struct Harness {
    wire: Wire,
    alerts: Alerts,
    now: f64,
}

impl Harness {
    fn new(config: &str) -> Self {
        let config = crate::engine::testing::config(config);
        let mut wire = Wire::new(&config);
        wire.originals(0..300);
        Self { wire, alerts: Alerts::new(&config), now: 300.0 }
    }

    /// The changes of that alert until then, as the second, the severity and the status.
    fn changes(&mut self, name: AlertName, until: f64) -> Vec<(u64, Severity, &'static str)> {
        let mut changes = Vec::new();
        while self.now < until {
            self.now += 250.0;
            let all = self.alerts.evaluate(&self.wire.until(self.now).report());
            let named = all.into_iter().filter(|alert| alert.labels.name == name);
            changes.extend(
                named.map(|alert| (self.now as u64 / 1000, alert.labels.severity, alert.status())),
            );
        }
        changes
    }
}

#[test]
fn a_clean_exit_is_info_and_resolves_after_the_hold() {
    let mut test = Harness::new("");
    let changes = test.changes(AlertName::SourceExited, 400_000.0);
    assert_eq!(changes, [(60, Severity::Info, "firing"), (360, Severity::Info, "resolved")]);
    assert!(test.alerts.list().iter().all(|alert| alert.ends_at.is_some()));
    test.changes(AlertName::SourceExited, 1_300_000.0);
    assert!(test.alerts.list().is_empty());
}

#[test]
fn an_exit_turns_critical_when_a_loss_shows_after_it() {
    let mut test = Harness::new("");
    test.wire.icmp();
    assert_eq!(test.changes(AlertName::SourceExited, 1_000.0), [(0, Severity::Info, "firing")]);
    test.wire.nak([7]);
    let changes = test.changes(AlertName::SourceExited, 400_000.0);
    let expected = [
        (1, Severity::Info, "resolved"),
        (1, Severity::Critical, "firing"),
        (301, Severity::Critical, "resolved"),
    ];
    assert_eq!(changes, expected);
}

#[test]
fn the_ncf_ratio_needs_enough_naks_and_enough_ncfs() {
    for (naks, ncfs, fires) in [(99, 50, false), (100, 5, false), (100, 6, true)] {
        let mut test = Harness::new("");
        test.wire.nak(0..naks).ncf(0..ncfs);
        assert_eq!(
            test.changes(AlertName::HighNcfRatio, 1_000.0).len(),
            usize::from(fires),
            "{ncfs} of {naks}"
        );
    }
}

#[test]
fn a_cause_that_comes_and_goes_gives_one_alert() {
    let mut test = Harness::new("");
    let mut changes = Vec::new();
    for round in 1..=5 {
        test.wire.engine.note(at(test.now), Note::Dropped { stage: DropStage::Nic, frames: 1 });
        changes.extend(test.changes(AlertName::SensorDropping, f64::from(round) * 200_000.0));
    }
    changes.extend(test.changes(AlertName::SensorDropping, 1_200_000.0));
    assert_eq!(changes, [(0, Severity::Warning, "firing"), (1_100, Severity::Warning, "resolved")]);
}

#[test]
fn slow_recoveries_alert_and_quick_ones_do_not() {
    for (delay, fires) in [(600.0, false), (1_500.0, true)] {
        let mut test = Harness::new("");
        test.wire.nak(0..5).until(delay);
        (0..5).for_each(|sqn| _ = test.wire.resend(sqn));
        test.now = delay;
        assert_eq!(test.changes(AlertName::SlowRecovery, 6_000.0).len(), usize::from(fires));
    }
}

#[test]
fn a_quiet_mirror_or_a_dead_link_is_the_only_alert() {
    let names = |test: &mut Harness, millis| {
        test.alerts.evaluate(&test.wire.skip_to(millis).report());
        test.alerts.list().iter().map(|alert| alert.labels.name).collect::<Vec<_>>()
    };
    assert_eq!(names(&mut Harness::new(""), 100_000.0), [AlertName::MirrorQuiet]);
    let mut test = Harness::new("");
    test.wire.engine.note(at(300.0), Note::Link { interface: "eth1".into(), up: false });
    assert_eq!(names(&mut test, 5_000.0), [AlertName::MirrorQuiet]);
}

#[test]
fn an_uncertain_loss_pages_nobody() {
    let mut test = Harness::new("");
    test.wire
        .nak([7])
        .until(310.0)
        .engine
        .note(at(310.0), Note::Dropped { stage: DropStage::Ring, frames: 1 });
    test.wire.icmp();
    test.changes(AlertName::UnrecoveredLoss, 1_000.0);
    assert_eq!(test.wire.report().sessions[0].losses.unrecovered(), 1);
    assert!(test.alerts.list().iter().all(|alert| alert.labels.severity < Severity::Critical));
}

#[test]
fn a_critical_alert_displaces_a_milder_one_when_room_runs_out() {
    let mut test = Harness::new("limits.alerts = 1");
    assert_eq!(test.changes(AlertName::SourceSilent, 2_000.0).len(), 1);
    test.wire.nak([7]).icmp();
    assert_eq!(test.changes(AlertName::SourceExited, 3_000.0), [(2, Severity::Critical, "firing")]);
    assert_eq!(test.alerts.turned_away(), 1);
}

#[test]
fn a_lossy_hosts_unrecovered_loss_pages_on_any_session() {
    let mut test = Harness::new("");
    for port in 1..=5 {
        test.wire.session = SessionKey::new(SOURCE.address, port, 1);
        test.wire.originals(0..30).nak(0..30);
        (0..30).for_each(|sqn| _ = test.wire.resend(sqn));
    }
    assert_eq!(
        test.changes(AlertName::ReceiverHostLoss, 600.0),
        [(0, Severity::Warning, "firing")]
    );
    // On this session another host NAKs far more.
    test.wire.session = SOURCE;
    test.wire.nak([7]).receiver.set_ip([10, 0, 1, 2].into());
    test.wire.nak(100..200).trail = 8;
    test.wire.originals([300]);
    let changes = test.changes(AlertName::ReceiverHostLoss, 1_000.0);
    assert_eq!(changes, [(1, Severity::Warning, "resolved"), (1, Severity::Critical, "firing")]);
}

#[test]
fn a_dead_link_does_not_hold_back_what_another_shows() {
    let mut test = Harness::new("");
    for (interface, up) in [("eth1", false), ("eth2", true)] {
        test.wire.engine.note(at(300.0), Note::Link { interface: interface.into(), up });
    }
    test.wire.until(5_000.0).session = SessionKey::new(SOURCE.address, 14391, 1);
    test.wire.originals(0..300);
    test.now = 5_300.0;
    assert_eq!(test.changes(AlertName::SourceExited, 70_000.0), [(65, Severity::Info, "firing")]);
    let sources = test.alerts.list().into_iter().filter_map(|alert| alert.labels.source);
    assert!(sources.map(|source| source.port()).all(|port| port == 14391));
}

#[test]
fn a_ratio_that_rises_as_its_window_drains_is_no_alert() {
    let mut test = Harness::new("");
    // First many NAKs with no NCF, and then a few with some. The first leave the window first.
    test.wire.nak(0..300);
    test.changes(AlertName::HighNcfRatio, 20_000.0);
    test.wire.sm(299).nak(0..100).ncf(0..15);
    assert_eq!(test.changes(AlertName::HighNcfRatio, 70_000.0), []);
    assert!(test.wire.report().sessions[0].recent.ncf_ratio() > Some(0.1));
}

#[test]
fn a_restored_alert_keeps_its_incident_and_its_worst_figures() {
    let mut test = Harness::new("");
    test.wire.nak(0..200).ncf(0..100);
    test.changes(AlertName::HighNcfRatio, 500.0);
    let stored = test.alerts.list();

    let mut next = Harness::new("");
    next.alerts.restore(stored.clone());
    next.wire.nak(0..100).ncf(0..10);
    assert_eq!(next.changes(AlertName::HighNcfRatio, 500.0), []);
    assert_eq!(next.alerts.list()[0].annotations, stored[0].annotations);
}
