use sensor_core::diagnosis::alerts::{AlertName, Labels};
use sensor_core::report::Severity::{self, Critical, Info, Warning};
use sensor_core::time::WallTime;

use super::clock::RemoteClock;
use super::outbox::{Notification, Outbox, SendPolicy};
use super::*;

const POLICY: SendPolicy = SendPolicy {
    min_severity: Info,
    repeat: Duration::from_secs(60),
    end_repeats: 1,
    hold: Duration::from_secs(150),
    backlog: 2,
    per_incident: false,
    is_alertmanager: true,
};
const WEBHOOK: SendPolicy = SendPolicy {
    repeat: Duration::from_hours(4),
    end_repeats: 0,
    hold: Duration::ZERO,
    backlog: 100,
    is_alertmanager: false,
    ..POLICY
};
const PER_INCIDENT: SendPolicy = SendPolicy { per_incident: true, ..WEBHOOK };

fn alert(host: u8, severity: Severity, starts: u64, ends: Option<u64>) -> Alert {
    let time = |seconds: u64| WallTime(seconds * 1_000_000_000);
    let mut labels = Labels::new(AlertName::UnrecoveredLoss, severity);
    labels.receiver = Some([10, 0, 0, host].into());
    Alert {
        labels,
        annotations: [].into(),
        starts_at: time(starts),
        ends_at: ends.map(time),
        sessions: [].into(),
    }
}

fn in_incident(key: &str, role: &str, alert: Alert) -> Alert {
    let annotations = [("incident", key), ("incident_role", role)];
    Alert { annotations: annotations.map(|(name, it)| (name.into(), it.into())).into(), ..alert }
}

fn resolved(alert: &Alert, second: u64) -> Alert {
    Alert { ends_at: Some(WallTime(second * 1_000_000_000)), ..alert.clone() }
}

fn host(notification: &Notification) -> u8 {
    notification.alert.labels.receiver.unwrap().octets()[3]
}

/// What a target that is up from the second `up` on is sent, and at which second. Each step has the
/// alerts that fired or resolved at a second. The sensor restarts at the seconds in `restarts`.
fn run(
    policy: &SendPolicy,
    steps: &[(u64, Vec<Alert>)],
    up: u64,
    restarts: &[u64],
) -> Vec<(u64, Notification)> {
    let (mut outbox, mut firings) = (Outbox::default(), Firings::default());
    let (start, mut listed, mut sent) = (Instant::now(), Vec::<Alert>::new(), Vec::new());
    for second in 0..1000 {
        let now = start + Duration::from_secs(second);
        if restarts.contains(&second) {
            firings = Firings::restore(firings.stored());
            outbox = Outbox::restore(outbox.stored(policy), policy, now);
            outbox.end_all_but(&firings, WallTime(0), now);
            outbox.enqueue(&firings.firing(), &firings, policy, now);
        }
        for (_, changes) in steps.iter().filter(|(at, _)| *at == second) {
            for change in changes {
                listed.retain(|alert| alert.labels != change.labels);
                listed.push(change.clone());
            }
            let changes = firings.update(0, changes, &listed, WallTime(0));
            outbox.enqueue(&changes.alerts, &firings, policy, now);
        }
        while let Some(next) = outbox.due(policy, now, 1).pop().filter(|_| second >= up) {
            outbox.mark_done(&next, policy, now);
            sent.push((second, next));
        }
    }
    sent
}

/// The seconds at which Alertmanager hears "firing" (true) or "resolved".
fn heard(steps: &[(u64, Vec<Alert>)], up: u64) -> Vec<(u64, bool)> {
    run(&POLICY, steps, up, &[]).into_iter().map(|(second, it)| (second, it.firing)).collect()
}

/// Each message as its second, its alert's host, and whether it says "firing".
fn hosts(sent: Vec<(u64, Notification)>) -> Vec<(u64, u8, bool)> {
    sent.into_iter().map(|(second, it)| (second, host(&it), it.firing)).collect()
}

#[test]
fn an_alert_is_repeated_while_it_fires_and_then_its_end() {
    let lists = [(0, vec![alert(1, Info, 0, None)]), (100, vec![alert(1, Info, 0, Some(100))])];
    assert_eq!(heard(&lists, 0), [(0, true), (60, true), (100, false), (160, false)]);
    // A target that was down gets the same story, later.
    assert_eq!(heard(&lists, 500), [(500, true), (560, true), (600, false), (660, false)]);
}

#[test]
fn an_alert_that_leaves_the_list_is_resolved_and_never_before_its_start() {
    for (now, end) in [(200, 200), (3, 50)] {
        let mut firings = Firings::default();
        firings.update(1, &[], &[alert(1, Info, 50, None)], WallTime(0));
        let changes = firings.update(2, &[], &[], WallTime(now * 1_000_000_000)).alerts;
        let ends = Vec::from_iter(changes.iter().map(|alert| alert.ends_at));
        assert_eq!(ends, [Some(WallTime(end * 1_000_000_000))]);
    }
}

#[test]
fn two_listed_alerts_with_the_same_labels_do_not_take_turns() {
    let (mut firings, both) = (Firings::default(), [10, 20].map(|at| alert(1, Info, at, None)));
    assert_eq!(firings.update(1, &both, &both, WallTime(0)).alerts.len(), 3);
    assert!(firings.update(2, &[], &both, WallTime(0)).alerts.is_empty());
    assert!(firings.is_firing(&both[1]));
}

#[test]
fn an_old_end_never_follows_a_new_firing() {
    let steps = [
        (0, vec![alert(1, Info, 0, None)]),
        (10, vec![alert(1, Info, 0, Some(10))]),
        (20, vec![alert(1, Info, 20, None)]),
    ];
    let heard = heard(&steps, 0);
    assert_eq!(heard[..4], [(0, true), (10, false), (20, true), (80, true)]);
    assert!(heard[2..].iter().all(|(_, firing)| *firing));
}

#[test]
fn firings_with_the_same_labels_all_arrive_in_order() {
    // The clock steps back before the second firing, so it has the earlier start.
    let [first, second] = [500, 20].map(|start| alert(1, Info, start, None));
    let steps = [(0, vec![first.clone()]), (10, vec![resolved(&first, 510), second])];
    for (policy, restarts) in [(WEBHOOK, &[][..]), (WEBHOOK, &[5, 50]), (POLICY, &[50])] {
        let sent = run(&policy, &steps, 100, restarts).into_iter().filter(|(at, _)| *at == 100);
        let sent = sent.map(|(_, it)| (it.alert.starts_at.0 / 1_000_000_000, it.firing));
        assert_eq!(Vec::from_iter(sent), [(500, true), (500, false), (20, true)]);
    }
}

#[test]
fn a_restart_repeats_a_firing_alert_to_alertmanager_only() {
    let steps = [(0, vec![alert(1, Info, 0, None)]), (30, vec![alert(1, Info, 0, Some(15))])];
    assert_eq!(hosts(run(&WEBHOOK, &steps, 0, &[10, 40])), [(0, 1, true), (30, 1, false)]);
    let expected = [(0, 1, true), (10, 1, true), (30, 1, false)];
    assert_eq!(hosts(run(&POLICY, &steps, 0, &[10, 40])), expected);
}

#[test]
fn a_restart_does_not_cut_the_hold_of_a_late_alert_short() {
    let steps = [(0, vec![alert(1, Info, 0, None)]), (40, vec![alert(1, Info, 0, Some(40))])];
    let expected = [(100, 1, true), (101, 1, true), (141, 1, false), (201, 1, false)];
    assert_eq!(hosts(run(&POLICY, &steps, 100, &[101])), expected);
}

#[test]
fn a_change_waits_to_be_stored_for_two_seconds_at_most() {
    let (mut outbox, mut firings, start) = (Outbox::default(), Firings::default(), Instant::now());
    let at = |millis| start + Duration::from_millis(millis);
    for (snapshot, millis, end) in [(7, 0, None), (8, 5_000, Some(5))] {
        let change = [alert(1, Critical, 0, end)];
        let changes = firings.update(snapshot, &change, &change, WallTime(0)).alerts;
        outbox.enqueue(&changes, &firings, &WEBHOOK, at(millis));
        outbox.stored_snapshot = snapshot - 1;
        assert_eq!(outbox.next_due(&WEBHOOK), Some(at(millis + 2_000)));
        outbox.stored_snapshot = snapshot;
        let due = outbox.due(&WEBHOOK, at(millis), 1).remove(0);
        assert_eq!(due.firing, end.is_none());
        outbox.mark_done(&due, &WEBHOOK, at(millis));
    }
}

/// An incident that opens with host 1, becomes critical with host 3, and ends with host 2. Host 9
/// has an incident of its own, and host 8 an alert from a release without incidents.
fn incident() -> Vec<(u64, Vec<Alert>)> {
    let lead = in_incident("a", "lead", alert(1, Warning, 0, None));
    let follower = in_incident("a", "follower", alert(2, Warning, 0, None));
    let worse = in_incident("a", "lead", alert(3, Critical, 20, None));
    let late = in_incident("a", "follower", alert(4, Critical, 25, None));
    let (other, old) = (in_incident("b", "lead", alert(9, Info, 5, None)), alert(8, Info, 6, None));
    vec![
        (0, vec![follower.clone(), lead.clone()]),
        (5, vec![other.clone()]),
        (6, vec![old.clone()]),
        (20, vec![resolved(&lead, 20), worse.clone()]),
        (25, vec![late.clone()]),
        (30, vec![resolved(&worse, 30), resolved(&late, 30), resolved(&other, 30)]),
        (35, vec![resolved(&old, 35)]),
        (40, vec![resolved(&follower, 40)]),
    ]
}

#[test]
fn an_incident_is_sent_when_it_opens_gets_worse_and_ends() {
    let expected = [
        (0, 1, true),
        (5, 9, true),
        (6, 8, true),
        (20, 3, true),
        (30, 9, false),
        (35, 8, false),
        (40, 3, false),
    ];
    for restarts in [&[][..], &[3, 22, 33, 38]] {
        let sent = run(&PER_INCIDENT, &incident(), 0, restarts);
        assert_eq!(sent[6].1.alert.ends_at, Some(WallTime(40_000_000_000)));
        assert_eq!(hosts(sent), expected);
    }
    let pager = SendPolicy { min_severity: Critical, ..PER_INCIDENT };
    assert_eq!(hosts(run(&pager, &incident(), 0, &[])), [(20, 3, true), (40, 3, false)]);
    // A target that was down hears of the incident once, at its worst.
    let late = hosts(run(&PER_INCIDENT, &incident(), 100, &[50]));
    assert_eq!((late.len(), &late[..2]), (6, &[(100, 3, true), (100, 3, false)][..]));
    assert_eq!(run(&WEBHOOK, &incident(), 0, &[]).len(), 12, "by default, every alert twice");
}

#[test]
fn what_was_sent_before_a_change_of_per_incident_still_ends() {
    let firing = [in_incident("a", "lead", alert(1, Critical, 0, None))];
    for (before, after) in [(WEBHOOK, PER_INCIDENT), (PER_INCIDENT, WEBHOOK)] {
        let (mut outbox, mut firings, now) =
            (Outbox::default(), Firings::default(), Instant::now());
        let changes = firings.update(0, &firing, &firing, WallTime(0)).alerts;
        for policy in [&before, &after] {
            outbox.enqueue(&changes, &firings, policy, now);
            outbox.mark_done(&outbox.due(policy, now, 1)[0], policy, now);
        }
        let changes = firings.update(0, &[resolved(&firing[0], 9)], &[], WallTime(0)).alerts;
        outbox.enqueue(&changes, &firings, &after, now);
        let due = outbox.due(&after, now, 9).into_iter().map(|it| (it.is_incident, it.firing));
        assert_eq!(
            Vec::from_iter(due),
            [(before.per_incident, false), (after.per_incident, false)]
        );
    }
}

#[test]
fn a_full_backlog_drops_the_least_severe_and_nothing_that_fires() {
    let ended = (1..=9).map(|n| alert(n, if n == 1 { Critical } else { Info }, 5, Some(n.into())));
    let alerts = Vec::from_iter(ended.chain([alert(20, Info, 0, None)]));
    let (mut outbox, mut firings, now) = (Outbox::default(), Firings::default(), Instant::now());
    let changes = firings.update(0, &alerts, &alerts, WallTime(0)).alerts;
    assert_eq!(outbox.enqueue(&changes, &firings, &POLICY, now), 7);
    let hosts = |outbox: &Outbox| Vec::from_iter(outbox.due(&POLICY, now, 10).iter().map(host));
    assert_eq!(hosts(&outbox), [1, 20, 9]);
    outbox.fail(&outbox.due(&POLICY, now, 1)[0], &POLICY);
    assert_eq!(hosts(&outbox), [20, 9, 1]);
}

#[test]
fn no_mistake_in_the_config_quotes_a_secret() {
    for text in [
        "webhooks = 'ftp://host/hush'",
        "webhooks = ['http://user:hush/more@host']",
        "webhooks = [{ url = 'host/hush' }]",
        "webhooks = [{ url = 'http://host/hush', password = 'hush' }]",
        "webhooks = [{ url = 'http://host/hush', username = 'me' }]",
        "external_url = 'http://me:hush@host'",
    ] {
        let error = format!("{:#}", Config::parse(&format!("[notify]\n{text}")).unwrap_err());
        assert!(!error.contains("hush"), "{error}");
    }
    let config = Config::parse("notify.webhooks = ['http://me:hush@host/hush?hush']").unwrap();
    assert!(!format!("{config:?}").contains("hush"));
}

fn target(config: &str) -> TargetSettings {
    TargetSettings::all(&Config::parse(config).unwrap()).unwrap().remove(0)
}

fn notification(alert: Alert, firing: bool) -> Notification {
    Notification { alert: Arc::new(alert), firing, is_incident: false, number: 0 }
}

#[test]
fn a_future_capture_is_valid_on_alertmanagers_clock() {
    let settings = target("notify.alertmanagers = ['http://host/prefix/']");
    assert_eq!(settings.url.reveal(), "http://host/prefix/api/v2/alerts");
    let notifications = [true, false].map(|it| notification(alert(1, Info, 9000, Some(9300)), it));
    let body = payload::for_alertmanager(&notifications, &settings, WallTime(0), WallTime(0));
    assert_eq!(body[0]["startsAt"], "1970-01-01T00:00:00.000000Z");
    assert_eq!(body[0]["endsAt"], "1970-01-01T00:04:00.000000Z");
    assert_eq!(body[1]["endsAt"], "1970-01-01T00:00:00.000000Z");
}

#[test]
fn a_firing_alert_outlasts_alertmanagers_clock_after_a_step_back() {
    let (settings, read_at) = (target("notify.alertmanagers = ['http://host']"), Instant::now());
    let remote = RemoteClock::from_date(b"Thu, 01 Jan 1970 01:00:00 GMT", read_at).unwrap();
    let remote_now = remote.at(read_at + Duration::from_secs(29));
    let firing = [notification(alert(1, Info, 3000, None), true)];
    let body = payload::for_alertmanager(&firing, &settings, WallTime(0), remote_now);
    assert_eq!(body[0]["endsAt"], "1970-01-01T01:04:30.000000Z");
    assert!(RemoteClock::from_date(b"soon", read_at).is_none());
}

#[test]
fn only_alertmanager_gets_the_incident_as_labels() {
    let old = notification(alert(1, Info, 0, None), true);
    let new = notification(in_incident("a", "follower", alert(1, Info, 0, None)), true);
    let settings = target("notify.alertmanagers = ['http://host']");
    let both = [old, new.clone()];
    let body = payload::for_alertmanager(&both, &settings, WallTime(0), WallTime(0));
    let mut labels = serde_json::json!({
        "alertname": "LbtUnrecoveredLoss", "severity": "info", "receiver": "10.0.0.1",
    });
    assert_eq!(body[0]["labels"], labels);

    let webhook = target("notify.webhooks = ['http://host']");
    let message = payload::for_webhook(&new, &webhook);
    assert_eq!([&message["alerts"][0]["labels"], &message["groupLabels"]], [&labels; 2]);
    assert_eq!(message["alerts"][0]["annotations"]["incident"], "a");
    let message = payload::for_webhook(&Notification { is_incident: true, ..new }, &webhook);
    assert_eq!(message["groupKey"], r#"{}:{incident="a"}"#);

    (labels["incident"], labels["incident_role"]) = ("a".into(), "follower".into());
    assert_eq!(body[1]["labels"], labels);
}

#[test]
fn per_incident_is_refused_for_an_alertmanager() {
    let config = "notify.alertmanagers = [{ url = 'http://host', per_incident = true }]";
    let error = format!("{:#}", Config::parse(config).unwrap_err());
    assert!(error.contains("per_incident is for webhooks"), "{error}");
}
