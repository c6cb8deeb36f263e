use sensor_core::diagnosis::alerts::AlertName;
use sensor_core::report::Severity::{self, Critical, Info};

use super::outbox::{Outbox, SendPolicy};
use super::*;

const POLICY: SendPolicy = SendPolicy {
    min_severity: Info,
    repeat: Duration::from_secs(60),
    end_repeats: 1,
    hold: Duration::from_secs(150),
    backlog: 2,
};

fn alert(host: u8, severity: Severity, starts: u64, ends: Option<u64>) -> Alert {
    let time = |seconds: u64| WallTime(seconds * 1_000_000_000);
    let mut labels = Labels::new(AlertName::UnrecoveredLoss, severity);
    labels.receiver = Some([10, 0, 0, host].into());
    Alert { labels, annotations: [].into(), starts_at: time(starts), ends_at: ends.map(time) }
}

/// The seconds at which a target that is up from `up` on hears "firing" (true) or "resolved".
fn heard(lists: &[(u64, Vec<Alert>)], up: u64) -> Vec<(u64, bool)> {
    let (mut outbox, mut known, mut heard) = (Outbox::default(), None, Vec::new());
    let start = Instant::now();
    for second in 0..1000 {
        let now = start + Duration::from_secs(second);
        for (_, list) in lists.iter().filter(|(at, _)| *at == second) {
            outbox.enqueue(&changes(&mut known, list), &POLICY, now);
        }
        for notification in outbox.due(&POLICY, now, 10).iter().filter(|_| second >= up) {
            heard.push((second, notification.firing));
            outbox.mark_done(notification, &POLICY, now);
        }
    }
    heard
}

#[test]
fn an_alert_is_repeated_while_it_fires_and_then_its_end() {
    let lists = [(0, vec![alert(1, Info, 0, None)]), (100, vec![alert(1, Info, 0, Some(100))])];
    assert_eq!(heard(&lists, 0), [(0, true), (60, true), (100, false), (160, false)]);
    // A target that was down gets the same story, later.
    assert_eq!(heard(&lists, 500), [(500, true), (560, true), (600, false), (660, false)]);
}

#[test]
fn an_alert_that_leaves_the_list_is_resolved() {
    let lists = [(0, vec![alert(1, Info, 0, None)]), (200, vec![])];
    assert_eq!(heard(&lists, 0)[4..], [(200, false), (260, false)]);
}

#[test]
fn an_old_end_never_follows_a_new_firing() {
    let again = vec![alert(1, Info, 20, None), alert(1, Info, 0, Some(10))];
    let heard = heard(&[(0, vec![alert(1, Info, 0, None)]), (20, again)], 0);
    assert_eq!(heard[..3], [(0, true), (20, true), (80, true)]);
    assert!(heard.iter().all(|(_, firing)| *firing));
}

#[test]
fn what_ended_before_a_restart_does_not_fire_again() {
    assert_eq!(heard(&[(0, vec![alert(1, Info, 0, Some(9))])], 0), [(0, false), (60, false)]);
}

#[test]
fn a_full_backlog_drops_the_least_severe_and_nothing_that_fires() {
    let ended = (1..=9).map(|n| alert(n, if n == 1 { Critical } else { Info }, 5, Some(n.into())));
    let alerts = ended.chain([alert(20, Info, 0, None)]);
    let updates: Vec<_> = alerts.map(|alert| AlertChange::Current(Arc::new(alert))).collect();
    let (mut outbox, now) = (Outbox::default(), Instant::now());
    assert_eq!(outbox.enqueue(&updates, &POLICY, now), 7);
    let hosts = |outbox: &Outbox| -> Vec<_> {
        let notifications = outbox.due(&POLICY, now, 10).into_iter();
        notifications
            .map(|notification| notification.alert.labels.receiver.unwrap().octets()[3])
            .collect()
    };
    assert_eq!(hosts(&outbox), [1, 20, 9]);
    outbox.fail(&outbox.due(&POLICY, now, 1)[0]);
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

#[test]
fn a_future_capture_is_valid_on_alertmanagers_clock() {
    let config = Config::parse("notify.alertmanagers = ['http://host/prefix/']").unwrap();
    let settings = TargetSettings::all(&config).unwrap().remove(0);
    assert_eq!(settings.url.reveal(), "http://host/prefix/api/v2/alerts");
    let alert = Arc::new(alert(1, Info, 9000, Some(9300)));
    let notifications =
        [true, false].map(|firing| outbox::Notification { alert: alert.clone(), firing });
    let body = payload::for_alertmanager(&notifications, &settings, WallTime(0));
    assert_eq!(body[0]["startsAt"], "1970-01-01T00:00:00.000000Z");
    assert_eq!(body[0]["endsAt"], "1970-01-01T00:04:00.000000Z");
    assert_eq!(body[1]["endsAt"], "1970-01-01T00:00:00.000000Z");
}
