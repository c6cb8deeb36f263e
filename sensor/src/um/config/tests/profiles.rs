use std::time::{Duration, Instant};

use sensor_core::profile::OtherRecovery::{HotFailover, OffTransportRecovery, Persistence};

use super::*;

fn application(name: &str, context: &str) -> String {
    format!(
        "<application name='{name}'><contexts><context>{context}</context></contexts></application>"
    )
}

/// May subscribe to `topic` alone.
fn subscriber(name: &str, topic: &str, backoff: u64) -> String {
    let topic = format!("<topic topicname='{topic}'>{}</topic>", options(backoff));
    application(name, &format!("<receivers order='allow,deny'>{topic}</receivers>"))
}

#[test]
fn a_topic_gets_the_timers_of_those_who_may_subscribe_to_it() {
    let text = xml(&(subscriber("x", "fx", 50) + &subscriber("y", "bonds", 900)));
    for (topics, expected) in [
        (&["fx"][..], &[50][..]),
        (&["fx", "unlisted"], &[50]),
        (&["bonds", "fx"], &[50, 900]),
        (&["unlisted"], &[50, 900]),
        (&[], &[50, 900]),
    ] {
        let profile = profile(&text, topics);
        assert_eq!(profile.values(BACKOFF), expected, "{topics:?}");
        assert_eq!(
            profile.timers.nak_backoff_interval.as_millis() as u64,
            expected[expected.len() - 1]
        );
    }
}

#[test]
fn order_rule_and_pattern_decide_who_may_subscribe() {
    let list =
        |order: &str, topics: &str| format!("<receivers template='a' {order}>{topics}</receivers>");
    let (open, closed) = (|topics| list("", topics), |topics| list("order='allow, deny'", topics));
    let wildcard = |it| {
        closed("")
            + &format!(
                "<wildcard-receivers><wildcard-receiver template='b' {it}/></wildcard-receivers>"
            )
    };
    let overlap = r"<topic pattern='^md' rule='deny'/><topic pattern='^md\.fx' template='b'/>";
    for (context, expected) in [
        (open(""), &[300][..]),
        (closed(""), &[]),
        (open("<topic topicname='md.fx' template='b'/>"), &[400]),
        (open("<topic topicname='md' template='b'/>"), &[300]),
        (open("<topic pattern='fx' rule='deny'/>"), &[]),
        (open("<topic rule='deny'/>"), &[]),
        (open(overlap), &[400]),
        (closed(overlap), &[]),
        (closed("<topic/><topic topicname='md.fx' rule='deny'/>"), &[]),
        (closed("<topic/><topic topicname='other' rule='deny'/>"), &[300]),
        (closed(r"<topic pattern='^\w+\.fx$'/><topic pattern='md' template='b'/>"), &[300, 400]),
        (open("<topic pattern='^(?!md)' template='b'/>"), &[300, 400]),
        (open("<topic pattern='^(?=md)' rule='deny'/>"), &[300]),
        (wildcard("pattern='^md'"), &[400]),
        (wildcard("pattern='^fx'"), &[]),
    ] {
        // The second application always fits, so that nothing falls back to all of them.
        let text = xml(&(application("x", &context) + &subscriber("y", "md.fx", 900)));
        assert_eq!(
            profile(&text, &["md.fx"]).values(BACKOFF),
            [expected, &[900]].concat(),
            "{context}"
        );
        let warnings = parse(&text).unwrap().warnings.0.concat();
        assert_eq!(
            warnings.starts_with("line 3: the sensor cannot compile"),
            context.contains("(?")
        );
    }
}

#[test]
fn context_options_come_from_the_side_that_uses_them() {
    const RATE: &str = "transport_lbtrm_data_rate_limit";
    const BUFFER: &str = "transport_lbtrm_receiver_socket_buffer";
    let with = |value: u64, denied: &str| {
        let option = |name| format!("<option name='{name}' default-value='{value}'/>");
        let options =
            format!("<options type='context'>{}{}</options>", option(RATE), option(BUFFER));
        application(denied, &format!("{options}<{denied} order='allow,deny'/>"))
    };
    let profile = profile(&xml(&(with(1000, "receivers") + &with(2000, "sources"))), &["fx"]);
    assert_eq!((profile.values(RATE), profile.values(BUFFER)), (&[1000][..], &[2000][..]));
}

#[test]
fn a_timer_that_only_others_set_has_ums_default() {
    let others =
        application("y", "<receivers order='allow,deny'><topic topicname='bonds'/></receivers>");
    let mut config =
        Config::parse("timers = { nak_backoff_interval = '7s', activity_timeout = '8s' }").unwrap();
    config.apply_um(parse(&xml(&(subscriber("x", "fx", 900) + &others))).unwrap()).unwrap();
    let profile = config.core().profiles.find(&parties(&["bonds"]));
    assert!(!profile.sets(BACKOFF));
    assert_eq!(profile.timers.nak_backoff_interval, Duration::from_millis(200));
    assert_eq!(profile.timers.activity_timeout, Duration::from_secs(8));
    assert_eq!(config.timers.nak_backoff_interval, Duration::from_millis(900));
}

#[test]
fn the_inventory_chooses_among_the_applications_that_fit() {
    const IGNORE: &str = "transport_lbtrm_ignore_interval";
    let publisher = format!(
        "<options><option name='{IGNORE}' default-value='100'/></options><receivers order='allow,deny'/>"
    );
    let subscribers = [("x", "fx", 50), ("y", "fx", 900), ("z", "bonds", 70)];
    let subscribers = subscribers.map(|(name, topic, backoff)| subscriber(name, topic, backoff));
    let mut config =
        config(parse(&xml(&(subscribers.concat() + &application("feed", &publisher)))).unwrap());
    let inventory = "entries = [{ topic = 'fx', um_application = 'feed' },
        { address = '10.2.0.0/16', um_application = 'y' }, { address = '10.2.0.1', um_application = 'x' },
        { address = '10.2.0.2', um_application = 'z' }, { address = '10.2.0.3', um_application = 'X' }]";
    config.apply_inventory(&Arc::new(crate::inventory::parse(inventory).unwrap()));
    for (receiver, topics, backoffs, ignores) in [
        ("10.2.0.1:4000", &["fx"][..], &[50][..], &[100][..]),
        ("10.2.0.9:4000", &["fx"], &[900], &[100]),
        ("10.2.0.2:4000", &["fx"], &[50, 900], &[100]),
        ("10.2.0.3:4000", &["fx"], &[50, 900], &[100]),
        ("any", &["fx"], &[50, 900], &[100]),
        ("10.2.0.2:4000", &[], &[70], &[100, 500]),
    ] {
        let profile = config
            .core()
            .profiles
            .find(&Parties { receiver: receiver.parse().ok(), ..parties(topics) });
        assert_eq!(
            (profile.values(BACKOFF), profile.values(IGNORE)),
            (backoffs, ignores),
            "{receiver}"
        );
    }
}

#[test]
fn other_recovery_needs_both_sides() {
    for (text, expected) in [
        ("source late_join 1", &[][..]),
        ("receiver use_otr 1", &[]),
        ("source late_join 1\nreceiver use_otr 1", &[OffTransportRecovery]),
        ("source ume_store 192.0.2.1:4567", &[Persistence]),
        (
            "source ume_store_name east\nwildcard_receiver hf_receiver 1",
            &[Persistence, HotFailover],
        ),
        ("source ume_store 192.0.2.1:4567\nreceiver use_otr 0", &[]),
        ("source ume_store 192.0.2.1:4567\nreceiver ume_use_store 0", &[]),
        ("source ume_store", &[]),
    ] {
        assert_eq!(profile(text, &[]).other_recovery(), expected, "{text}");
    }
    let wildcard = "<options type='wildcard-receiver'><option name='hf_receiver' default-value='1'/></options>";
    assert_eq!(profile(&xml(&application("x", wildcard)), &["fx"]).other_recovery(), [HotFailover]);
}

#[test]
fn values_are_as_um_takes_them() {
    const BUFFERS: &str = "transport_lbtrm_smart_src_transmission_window_buffer_count";
    const THRESHOLD: &str = "transport_topic_sequence_number_info_active_threshold";
    let set = profile(
        &format!(
            "source {BUFFERS} 1000\nsource {THRESHOLD} 30\nreceiver transport_lbtrm_send_naks 0"
        ),
        &[],
    );
    assert_eq!((set.values(BUFFERS), set.values(THRESHOLD)), (&[1024][..], &[30_000][..]));
    assert!(set.is_smart_source() && set.may_not_nak());
    let unset = profile("source transport lbtrm", &[]);
    assert_eq!((unset.values(BUFFERS), unset.values(THRESHOLD)), (&[16_384][..], &[60_000][..]));
    assert!(!unset.is_smart_source() && !unset.may_not_nak() && unset.knows_generation());
}

#[test]
fn a_mistake_in_an_option_that_is_no_timer_is_a_warning() {
    for line in
        ["receiver use_otr 3", "receiver use_otr yes", "receiver use_otr=1", "source use_otr 1"]
    {
        let text = format!("source transport lbtrm\n{line}");
        let warnings = parse(&text).unwrap().warnings.0.concat();
        assert!(warnings.starts_with("line 2: ") && warnings.contains("use_otr"), "{warnings}");
        assert!(!profile(&text, &[]).sets("use_otr"));
    }
}

#[test]
fn without_a_um_config_the_profile_follows_the_timers() {
    let mut config = Config::default();
    let plain = config.core().profiles.find(&parties(&[]));
    assert!(plain.values(BACKOFF).is_empty() && !plain.knows_generation());
    config.timers.nak_generation_interval = Duration::from_secs(3);
    assert!(config.core().profiles.find(&parties(&[])).knows_generation());
}

#[test]
fn many_applications_are_read_in_linear_time_and_share_profiles() {
    let start = Instant::now();
    let topics: Vec<_> = (0..20_000).map(|n| format!("t{n}")).collect();
    let applications =
        (0..).zip(&topics).map(|(n, topic)| subscriber(topic, topic, 1 + n % 7) + "\n");
    let config = config(parse(&xml(&applications.collect::<String>())).unwrap());
    let profiles: Vec<_> =
        topics.iter().map(|topic| config.core().profiles.find(&parties(&[topic]))).collect();
    assert!((0..).zip(&profiles).all(|(n, profile)| profile.values(BACKOFF) == [1 + n % 7]));
    assert!(Arc::ptr_eq(&profiles[0], &profiles[7]));
    assert!(start.elapsed() < Duration::from_secs(30), "{:?}", start.elapsed());
}
