//! Each firing has its own time, figures and evidence, and belongs to one incident.

use std::collections::BTreeSet;

use super::scenarios::*;
use super::*;

#[system_test]
fn a_day_has_one_warning_and_stores_the_close_at_its_worst() {
    let shift = Shift::new(DAY, DAY_INVENTORY);
    let warning = only(shift.above_info());
    assert_eq!(warning["labels"]["severity"], "warning");
    assert!(
        note(&warning, "summary").starts_with("Host 10.2.2.10 [algo-1] is losing"),
        "{warning}"
    );
    assert_between(&warning["startsAt"], 600.0, 630.0);
    assert_between(&warning["endsAt"], 720.0, 720.0 + 310.0);
    let close = only(shift.named("LbtSourcesUnreachable"));
    assert!(note(&close, "summary").starts_with("50 sources on 10 hosts"), "{close}");
}

#[system_test]
fn an_outage_is_found_by_its_own_sessions_and_no_others() {
    let shift = Shift::new(OUTAGE, OUTAGE_INVENTORY);
    let outage = only(shift.pages());
    assert_eq!(outage["labels"]["alertname"], "LbtSourcesUnreachable");
    let evidence = shift.evidence(&outage);
    assert!(
        evidence.len() == 5 && evidence.iter().all(|it| it.contains(":10.5.2.")),
        "{evidence:?}"
    );
    let finds = |query: &str| shift.search(query).contains(&outage);
    for nth in 0..7 {
        assert!(
            finds(&format!("source=10.5.2.1{nth}:")) && finds(&format!("topic=orders.{nth}.0"))
        );
    }
    assert!(finds("source=last-gateway") && finds("receiver=10.2.5.10"));
    assert!(!finds("source=10.5.1.") && !finds("topic=prices.0.0") && !finds("receiver=10.2.1.10"));
    // The losses that it left are part of it.
    let members = shift.search(&format!("source={}", note(&outage, "incident")));
    assert!(members.iter().any(|it| it["labels"]["alertname"] == "LbtUnrecoveredLoss"));
}

#[system_test]
fn separate_outages_are_separate_incidents() {
    let scenario = r#"
        duration = "40s"
        sources = [
            { count = 3, first_host = "10.1.1.10", rate = 20, cut_off = { from = "10s" } },
            { name = "b", count = 4, first_host = "10.1.1.50", rate = 20, cut_off = { from = "20s" } },
            { name = "c", first_host = "10.1.3.10", rate = 20 },
        ]
    "#;
    let pages = Shift::new(scenario, "").pages();
    let [first, second] = &pages[..] else { panic!("{pages:#?}") };
    assert!(
        note(first, "summary").starts_with("3 sources")
            && note(second, "summary").starts_with("4 sources")
    );
    assert_ne!(note(first, "incident"), note(second, "incident"));
    assert_ne!(first["fingerprint"], second["fingerprint"]);
}

#[system_test]
fn a_warning_that_gets_worse_links_on() {
    let scenario = r#"
        duration = "30s"
        sources = [{ count = 6, rate = 100, window_bytes = 60000 }]
        receivers = [{ shared_loss = [{ rate = 0.04, burst = 5 }, { rate = 0.9, burst = 50, during = { from = "15s" } }] }]
    "#;
    let shift = Shift::new(scenario, "");
    let alerts = shift.named("LbtReceiverHostLoss");
    let [warning, page] = &alerts[..] else { panic!("{alerts:#?}") };
    assert_eq!((note(warning, "continued"), &only(shift.pages())), ("worse", page));
    let link = format!("/alerts/{}?start={}", text(&page["fingerprint"]), text(&page["startsAt"]));
    assert_eq!(
        (note(warning, "continued_url"), note(warning, "incident")),
        (&*link, note(page, "incident"))
    );
}

/// The first exits come within the hold time of each other, and the last after it.
#[system_test]
fn each_exit_has_its_own_figures_and_evidence() {
    for (pause, duration) in [("90s", "200s"), ("400s", "820s")] {
        let scenario = format!(
            r#"duration = "{duration}"
            sources = [{{ rate = 100, send_for = "3s", linger = "0s", restart = {{ after = "{pause}" }} }}]
            receivers = [{{ loss = [{{ rate = 0.4 }}] }}]"#
        );
        let shift = Shift::new(&scenario, "");
        let (truth, exits) = (shift.simulated.truth(), shift.pages());
        assert_eq!((exits.len(), list(&truth["sessions"]).len()), (3, 3), "{exits:#?}");
        for session in list(&truth["sessions"]) {
            let source = text(&session["source"]);
            let exit = exits.iter().find(|it| note(it, "session") == source).unwrap();
            let left = format!("left {} losses", session["receivers"][0]["unrecovered"]);
            assert!(note(exit, "summary").contains(&left), "{left}: {exit}");
            assert_eq!(shift.evidence(exit), [source]);
        }
        assert_eq!(BTreeSet::from_iter(exits.iter().map(|it| note(it, "incident"))).len(), 3);
    }
}

#[system_test]
fn a_later_firing_counts_only_its_own_losses() {
    let scenario = r#"
        duration = "440s"
        sources = [{ rate = 10, upstream_loss = [] }]
        [[receivers]]
        nak_loss_after_mirror = 1.0
        loss = [{ rate = 1.0, during = { from = "5s", lasts = "2s" } }, { rate = 1.0, during = { from = "400s", lasts = "1s" } }]
    "#;
    let shift = Shift::new(scenario, "");
    let count =
        |alert: &Value| note(alert, "description").split(' ').find_map(|it| it.parse::<u64>().ok());
    let counts = Vec::from_iter(shift.named("LbtUnrecoveredLoss").iter().filter_map(count));
    let all = shift.simulated.truth()["sessions"][0]["receivers"][0]["unrecovered"].as_u64();
    assert_eq!((counts.len(), Some(counts.iter().sum())), (2, all));
}

#[system_test]
fn a_page_stays_open_from_silence_to_a_missing_source() {
    let scenario = r#"
        duration = "500s"
        sources = [{ rate = 10, send_for = "30s", linger = "0s" }, { name = "b", first_host = "10.1.2.10", rate = 1 }]
    "#;
    let shift = Shift::new(scenario, "entries = [{ address = '10.1.1.10', up = 'always' }]");
    let alerts = shift.above_info();
    let names = Vec::from_iter(alerts.iter().map(|it| text(&it["labels"]["alertname"])));
    assert_eq!(names, ["LbtSourceSilent", "LbtSourceExited", "LbtSourceMissing"]);
    let page = only(shift.pages());
    assert_eq!((text(&page["status"]), note(&page, "continued")), ("firing", "covered"));
    assert!(alerts.iter().all(|it| note(it, "incident") == note(&page, "incident")));
}

#[system_test]
fn a_publisher_that_keeps_crashing_pages_once() {
    let scenario = r#"
        duration = "99s"
        sources = [{ rate = 100, send_for = "1s", linger = "0s", restart = { after = "4s" } }]
        receivers = [{ loss = [{ rate = 0.4 }] }]
    "#;
    let shift = Shift::new(scenario, "");
    only(shift.pages());
    assert_eq!(shift.named("LbtSourceExited").len(), 5);
    for session in list(&shift.simulated.truth()["sessions"]) {
        let query = format!("kind=LbtSourceExited&source={}", text(&session["source"]));
        only(shift.search(&query));
    }
}

#[system_test]
fn a_crash_pages_though_a_loss_on_its_session_just_did() {
    let scenario = r#"
        duration = "50s"
        sources = [{ rate = 20, send_for = "30s", linger = "0s" }, { name = "b", first_host = "10.1.2.10", rate = 2 }]
        receivers = [{ sources = ["prices"], nak_loss_after_mirror = 1.0, loss = [{ rate = 1.0, during = { from = "5s", lasts = "1s" } }] }]
    "#;
    let pages =
        Shift::new(scenario, "entries = [{ address = '10.1.1.10', up = 'always' }]").pages();
    let names = Vec::from_iter(pages.iter().map(|it| text(&it["labels"]["alertname"])));
    assert_eq!(names, ["LbtUnrecoveredLoss", "LbtSourceSilent"]);
}

#[system_test]
fn a_later_outage_pages_while_a_source_of_the_first_is_still_away() {
    let scenario = r#"
        duration = "130s"
        sources = [
            { count = 3, rate = 20, cut_off = { from = "10s", lasts = "10s", every = "100s" } },
            { name = "dead", first_host = "10.1.1.50", rate = 20, cut_off = { from = "10s" } },
            { name = "other", first_host = "10.1.3.10", rate = 2 },
        ]
        receivers = []
    "#;
    let pages = Shift::new(scenario, "").pages();
    assert_eq!(
        Vec::from_iter(pages.iter().map(|it| &note(it, "summary")[..9])),
        ["4 sources", "3 sources"]
    );
}

#[system_test]
fn what_receivers_lack_after_an_outage_is_part_of_it() {
    let scenario = r#"
        duration = "130s"
        sources = [
            { count = 3, rate = 20, cut_off = { from = "10s", lasts = "90s" } },
            { name = "other", first_host = "10.1.3.10", rate = 2 },
        ]
        receivers = [{ count = 2, sources = ["prices"], activity_timeout = "120s", nak_loss_after_mirror = 1.0 }]
    "#;
    let shift = Shift::new(scenario, "");
    assert_eq!(only(shift.pages())["labels"]["alertname"], "LbtSourcesUnreachable");
    assert_eq!(shift.named("LbtUnrecoveredLoss").len(), 6);
}

#[system_test]
fn hosts_that_lose_data_minutes_apart_each_page() {
    let receiver = |nth: u32| {
        format!(
            "{{ first_host = '10.{nth}.1.10', retransmission_loss = [{{ rate = 1.0 }}], \
             loss = [{{ rate = 1.0, during = {{ from = '{}s', lasts = '1s' }} }}] }},",
            nth * 240 - 450
        )
    };
    let receivers: String = (2..5).map(receiver).collect();
    let shift = Shift::new(
        &format!("duration = '540s'\nsources = [{{ rate = 20 }}]\nreceivers = [{receivers}]"),
        "",
    );
    assert!(!shift.named("LbtHighNcfRatio").is_empty());
    assert_eq!(BTreeSet::from_iter(shift.pages().iter().map(|it| note(it, "incident"))).len(), 3);
}

#[system_test]
fn a_source_that_stops_a_little_later_is_part_of_the_close() {
    let scenario = r#"
        duration = "100s"
        sources = [
            { count = 4, rate = 1, send_for = "20s", linger = "15s" },
            { name = "late", first_host = "10.1.2.10", rate = 20, send_for = "40s", linger = "0s" },
            { name = "other", first_host = "10.1.3.10", rate = 2 },
        ]
    "#;
    let outage = only(Shift::new(scenario, "").named("LbtSourcesUnreachable"));
    assert!(note(&outage, "summary").starts_with("5 sources on 5 hosts"), "{outage}");
}

#[system_test]
fn a_gap_that_nobody_could_nak_is_not_blamed_on_the_mirror_alone() {
    let scenario = r#"
        duration = "40s"
        sources = [
            { rate = 50, window_bytes = 2000, cut_off = { from = "10s", lasts = "15s" } },
            { name = "other", first_host = "10.1.3.10", rate = 2 },
        ]
    "#;
    let shift = Shift::new(scenario, "");
    let doubt = "receivers may have lost them permanently";
    assert!(note(&only(shift.named("LbtMirrorLoss")), "description").contains(doubt));
    let report = shift.daemon.report();
    assert!(
        text(&report["capture"]["warnings"][0]["message"])
            .contains("either the receivers lost them")
    );
}
