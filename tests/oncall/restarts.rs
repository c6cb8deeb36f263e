//! Planned work pages nobody.

use super::*;

/// A publisher leaves at second 30, and is back after `away`.
fn restart(away: &str, more: &str, receiver: &str) -> Shift {
    let scenario = format!(
        r#"duration = "200s"
        receivers = [{{ {receiver} }}]
        [[sources]]
        rate = 20
        send_for = "30s"
        linger = "0s"
        restart = {{ after = "{away}", times = 1, then_stay = true, {more} }}
        [[sources]]
        name = "other"
        first_host = "10.1.2.10"
        rate = 1"#
    );
    Shift::new(
        &scenario,
        "entries = [{ address = '10.1.1.10', up = 'always', restart_grace = '90s' }]",
    )
}

#[system_test]
fn a_source_that_is_back_within_its_grace_raises_only_info() {
    for (away, more) in
        [("20s", ""), ("20s", "new_port = true"), ("85s", ""), ("85s", "new_port = true")]
    {
        let shift = restart(away, more, "");
        assert_none(shift.above_info());
        assert_eq!(shift.named("LbtSourceExited").len(), 1, "{away} {more}");
    }
}

#[system_test]
fn a_source_that_is_late_pages_when_its_grace_ends() {
    let shift = restart("120s", "", "");
    only(shift.pages());
    let milder = shift.named("LbtSourceExited").remove(0);
    assert_eq!(note(&milder, "continued"), "worse");
    assert_between(&milder["endsAt"], 119.9, 121.0);
}

#[system_test]
fn a_restart_that_leaves_a_loss_pages() {
    only(
        restart("20s", "", "loss = [{ rate = 0.7, during = { from = '29500ms', lasts = '1s' } }]")
            .pages(),
    );
}

#[system_test]
fn publishers_that_restart_in_turn_are_no_outage() {
    let alerts = Simulated::from_flags("--scenario churn --duration 100s").alerts();
    let names = Vec::from_iter(alerts.iter().map(|it| text(&it["labels"]["alertname"])));
    assert!(
        names.contains(&"LbtSourceExited") && !names.contains(&"LbtSourcesUnreachable"),
        "{names:?}"
    );
}

#[system_test]
fn publishers_that_restart_together_page_only_after_their_grace() {
    let shift = |away: &str| {
        let scenario = format!(
            r#"duration = "120s"
            sources = [
                {{ count = 4, rate = 20, send_for = "30s", linger = "0s", restart = {{ after = "{away}", times = 1, then_stay = true }} }},
                {{ name = "other", first_host = "10.1.2.10", rate = 1 }},
            ]"#
        );
        Shift::new(
            &scenario,
            "entries = [{ address = '10.1.1.0/24', up = 'always', restart_grace = '30s' }]",
        )
    };
    assert_none(shift("20s").above_info());
    assert_eq!(only(shift("40s").above_info())["labels"]["alertname"], "LbtSourcesUnreachable");
}

#[system_test]
fn a_source_that_is_back_outside_its_entry_is_a_warning() {
    let scenario = r#"
        duration = "420s"
        sources = [{ rate = 2, send_for = "30s", linger = "0s", restart = { after = "20s", times = 1, then_stay = true, new_port = true } }]
    "#;
    let shift = Shift::new(
        scenario,
        "entries = [{ address = '10.1.1.10:14390', up = 'always', restart_grace = '60s' }]",
    );
    let warning = only(shift.above_info());
    assert_eq!(warning["labels"]["severity"], "warning");
    assert!(
        note(&warning, "description").contains("is back as LBTRM:10.1.1.10:14391"),
        "{warning}"
    );
}

#[system_test]
fn a_grace_still_ends_in_a_page_after_the_sensor_restarts() {
    for (restart, pages) in
        [("", 1), ("restart = { after = '30s', new_port = true, times = 1, then_stay = true }", 0)]
    {
        let simulated = Simulated::new(&format!(
            "duration = '120s'\nsources = [{{ name = 'b', first_host = '10.1.1.11', rate = 5 }}, \
             {{ rate = 5, send_for = '30s', linger = '0s', {restart} }}]"
        ));
        simulated.file(
            "inventory.toml",
            "entries = [{ address = '10.1.1.0/24', up = 'always', restart_grace = '60s' }]",
        );
        let frames = simulated.frames();
        let cut = frames.partition_point(|it| (it.time - frames[0].time).as_secs() < 45);
        let run = |frames| {
            let mut command = simulated.reading(frames, "inventory.file = 'inventory.toml'");
            Daemon::start(command.args(["--state-dir", "state"])).ready()
        };
        run(&frames[..cut]).end_with(nix::sys::signal::Signal::SIGTERM);
        let daemon = run(&frames[cut..]);
        assert_eq!(Shift { daemon, simulated }.pages().len(), pages);
    }
}
