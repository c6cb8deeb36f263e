//! What a ladder draws, and the links that lead to it.

use super::Browser;
use crate::past::true_losses;
use crate::support::*;

/// The addresses of the ladders that a page links to.
fn ladder_links(page: &str) -> Vec<String> {
    let links = page
        .split("href=\"")
        .filter_map(|it| it.split('"').next())
        .filter(|it| it.contains("/losses/"));
    links.map(|it| format!("/{}", it.trim_start_matches("../"))).collect()
}

#[system_test(CHROMIUM)]
fn a_packet_that_the_receiver_also_lost_is_not_drawn_as_delivered() {
    let simulated = Simulated::from_flags("--scenario tail-loss");
    let (daemon, truth, browser) = (simulated.daemon(), simulated.truth(), Browser::start());
    let lost = Vec::from_iter(true_losses(&truth).map(|[.., loss]| loss["sqn"].as_u64().unwrap()));
    let session = &daemon.report()["sessions"][0];
    assert_eq!(list(&session["worst_losses"]).len(), 5);
    for ladder in list(&session["worst_losses"]) {
        assert!(lost.contains(&(ladder["sqn"].as_u64().unwrap() + 1)));
        browser.open(&format!(
            "{}/sessions/{}/losses/{}/{}",
            daemon.url,
            text(&session["source"]),
            ladder["sqn"],
            text(&ladder["receiver"])
        ));
        assert_eq!(browser.texts(".ladder .name")[2..4], ["Original, lost", "Next packet, lost"]);
    }
}

#[system_test]
fn a_ladder_says_which_answers_it_left_out() {
    let simulated = Simulated::new(
        r#"
        duration = "14s"
        sources = [{ rate = 100, ignore_interval = "10ms" }]
        receivers = [{ loss = [{ rate = 1.0, during = { from = "1s", lasts = "10ms" } }], retransmission_loss = [{ rate = 1.0 }] }]
        "#,
    );
    let (daemon, truth) = (simulated.daemon(), simulated.truth());
    let [session, _, loss] = true_losses(&truth).next().unwrap();
    let page =
        daemon.text(&format!("/sessions/{}/losses/{}", text(&session["source"]), loss["sqn"]));
    let drawn = page.matches(">Retransmission, lost<").count();
    let left_out = list(&loss["retransmissions"]).len() - drawn;
    assert!(
        drawn > 0 && page.contains(&format!("Left out: {left_out} retransmissions<")),
        "{drawn} and {left_out}"
    );
    let left_out = list(&loss["naks"]).len() - page.matches(">NAK</text>").count();
    assert!(page.contains(&format!("Left out: {left_out} NAKs<")), "{left_out}");
}

#[system_test]
fn a_link_still_works_after_later_losses_have_replaced_the_ladder() {
    let simulated = Simulated::from_flags("--scenario small-window --duration 80s --send-for 80s");
    let mut piped = Piped::start(&simulated, "");
    piped.send_until(10);
    let source = text(&piped.daemon.report()["sessions"][0]["source"]).to_owned();
    let links = |piped: &Piped| {
        let page = piped.daemon.text(&format!("/sessions/{source}"));
        ladder_links(page.split_once("Worst losses").unwrap().1)
    };
    let early = links(&piped);
    piped.send_until(75);
    let late = links(&piped);
    assert!(early.iter().filter(|it| !late.contains(it)).count() >= 20);
    for link in early {
        assert!(piped.daemon.text(&link).contains("class=\"ladder\""), "{link}");
    }
}

#[system_test]
fn the_sequence_numbers_of_findings_are_links() {
    for name in ["exit", "small-window", "upstream-loss", "burst-loss", "missed-repairs", "lossy"] {
        let simulated = Simulated::from_flags(&format!("--scenario {name}"));
        let daemon = simulated.daemon();
        let (links, report) = (ladder_links(&daemon.text("/")), daemon.report());
        assert!(!links.is_empty(), "{name}");
        for link in links {
            let sqn = link.split('/').nth(4).unwrap();
            assert!(
                list(&report["findings"]).iter().any(|it| text(&it["evidence"]).contains(sqn)),
                "{name}: {link}"
            );
            assert!(
                daemon.text(&link).contains(&format!("Sequence number {sqn}<")),
                "{name}: {link}"
            );
        }
    }
}
