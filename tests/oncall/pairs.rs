//! A and B feeds.

use super::*;

const EXIT: &str = "send_for = '30s', linger = '0s'";
const COVERS: &str = "other_leg_covers = true";

/// Every NAK is lost, so each loss is permanent.
fn loses(legs: &str, host: &str, from: &str) -> String {
    format!(
        "{{ sources = {legs}, first_host = '{host}', nak_loss_after_mirror = 1.0, \
         loss = [{{ rate = 1.0, during = {{ from = '{from}', lasts = '200ms' }} }}] }},"
    )
}

fn pair([a, b]: [&str; 2], receivers: &str, keys: &str) -> Shift {
    let scenario = format!(
        r#"duration = "100s"
        sources = [
            {{ name = "a", rate = 50, {a} }},
            {{ name = "b", rate = 50, first_host = "10.1.2.10", first_group = "239.1.2.1", {b} }},
            {{ name = "other", rate = 2, first_host = "10.1.3.10" }},
        ]
        receivers = [{receivers}]"#
    );
    let leg =
        |name, host| format!("{{ address = '{host}', pair = 'stocks', leg = '{name}', {keys} }}");
    Shift::new(
        &scenario,
        &format!("entries = [{}, {}]", leg("A", "10.1.1.10"), leg("B", "10.1.2.10")),
    )
}

#[system_test]
fn a_loss_on_one_leg_pages_unless_the_inventory_trusts_the_other() {
    let receiver = loses("['a']", "10.2.1.10", "30s");
    let shift = pair(["", ""], &receiver, "");
    let page = only(shift.pages());
    let well = "Leg B of stocks was up at that time, and 10.2.1.10 lost nothing";
    assert!(note(&page, "description").contains(well), "{page}");
    assert!(text(&shift.daemon.report()["findings"][0]["evidence"]).contains(well));
    let shift = pair(["", ""], &receiver, COVERS);
    assert_none(shift.pages());
    assert_eq!(only(shift.named("LbtUnrecoveredLoss"))["labels"]["severity"], "warning");
}

#[system_test]
fn loss_on_both_legs_pages_only_for_one_receiver_at_one_time() {
    let page = only(pair(["", ""], &loses("['a', 'b']", "10.2.1.10", "30s"), COVERS).pages());
    assert!(note(&page, "description").contains("lost data at 10.2.1.10 too"), "{page}");
    for (host, from) in [("10.2.1.11", "30s"), ("10.2.1.10", "40s")] {
        let receivers =
            loses("['a']", "10.2.1.10", "30s") + &loses("['b'], first_port = 46000", host, from);
        let shift = pair(["", ""], &receivers, COVERS);
        assert_eq!((shift.pages().len(), shift.named("LbtUnrecoveredLoss").len()), (0, 2));
    }
}

#[system_test]
fn one_leg_left_is_a_warning() {
    let shift = pair([EXIT, ""], "", "");
    let warning = only(shift.above_info());
    assert_eq!(
        (text(&warning["labels"]["alertname"]), text(&warning["labels"]["entry"])),
        ("LbtFeedNotRedundant", "stocks")
    );
    assert_eq!(note(&warning, "summary"), "Only leg B of stocks is left");
    assert_between(&warning["startsAt"], 30.0, 33.0);
    assert_none(pair(["", ""], "", "").above_info());
}

#[system_test]
fn a_leg_that_should_be_up_pages_unless_the_inventory_trusts_the_other() {
    let page = only(pair([EXIT, ""], "", "up = 'always'").pages());
    assert!(note(&page, "description").contains("Leg B of stocks was up"), "{page}");
    assert_none(pair([EXIT, ""], "", &format!("up = 'always', {COVERS}")).pages());
}

#[system_test]
fn no_leg_left_pages_once() {
    for b in [EXIT, &EXIT.replace("30s", "45s")] {
        let shift = pair([EXIT, b], "", COVERS);
        assert_eq!(note(&only(shift.pages()), "summary"), "No leg of stocks is left");
        assert_none(shift.daemon.firing("LbtFeedNotRedundant"));
    }
    let frozen = ["idle = [{ from = '30s' }]", "idle = [{ from = '60s' }]"];
    let shift = pair(frozen, "", &format!("max_idle = '5s', {COVERS}"));
    assert!(note(&only(shift.pages()), "summary").ends_with("and no other leg was well"));
    assert_none(shift.daemon.firing("LbtFeedNotRedundant"));
}

#[system_test]
fn a_planned_restart_of_one_leg_raises_only_info() {
    let restart = format!("{EXIT}, restart = {{ after = '20s', times = 1, then_stay = true }}");
    assert_none(pair([&restart, ""], "", "restart_grace = '30s'").above_info());
}

#[system_test]
fn a_frozen_leg_is_covered_only_by_one_that_has_messages() {
    let (frozen, keys) = ("idle = [{ from = '30s' }]", format!("max_idle = '5s', {COVERS}"));
    let shift = pair([frozen, ""], "", &keys);
    assert_none(shift.pages());
    assert_eq!(shift.named("LbtFeedStale").len(), shift.named("LbtFeedNotRedundant").len());
    assert!(
        note(&only(shift.named("LbtFeedStale")), "description").contains("Leg B of stocks was up")
    );
    // Leg B freezes too, and only leg A has a limit.
    let inventory = "entries = [{ address = '10.1.1.10', pair = 'p', leg = 'A', max_idle = '5s', other_leg_covers = true },\
                     { address = '10.1.1.11', pair = 'p', leg = 'B' }]";
    let both = Shift::new(
        &format!("duration = '40s'\nsources = [{{ count = 2, rate = 50, {frozen} }}]"),
        inventory,
    );
    assert!(note(&only(both.pages()), "description").contains("Leg B of p was stale too"));
}

#[system_test]
fn legs_that_stay_away_do_not_page_again() {
    let scenario = r#"
        duration = "470s"
        sources = [
            { rate = 5, send_for = "30s", linger = "0s" },
            { name = "b", first_host = "10.1.2.10", rate = 5, send_for = "100s", linger = "0s" },
            { name = "other", first_host = "10.1.3.10", rate = 1 },
        ]
    "#;
    let leg = |name, host| {
        format!("{{ address = '{host}', pair = 'p', leg = '{name}', up = 'always', {COVERS} }}")
    };
    let shift = Shift::new(
        scenario,
        &format!("entries = [{}, {}]", leg("A", "10.1.1.10"), leg("B", "10.1.2.10")),
    );
    assert_eq!(
        (shift.named("LbtSourceMissing").len(), text(&only(shift.pages())["status"])),
        (3, "firing")
    );
}
