//! Pages, counted behind a real Alertmanager with the shipped config.

use super::scenarios::*;
use super::*;
use crate::monitoring::servers::{ALERTMANAGER_URL, Server};
use crate::support::pcap::moved;
use crate::support::webhook::Hook;

/// A file is read in seconds. With this hold, each alert still fires when Alertmanager notifies.
const CONFIG: &str = "inventory.file = 'inventory.toml'\nalerts.hold = '1h'";

/// Returns the daemons, one for each tap.
fn sensors(scenario: &str, inventory: &str, taps: u32) -> (Simulated, Vec<Daemon>) {
    let simulated = Simulated::new(scenario);
    simulated.file("inventory.toml", inventory);
    // Alertmanager skips its group_wait for an alert that began longer ago than that.
    pcap::write(simulated.path("moved.pcap"), &moved(simulated.frames(), "2100-01-04T14:30:00Z"));
    let daemons = (0..taps).map(|tap| {
        let mut command = simulated.run(&format!("{CONFIG}\nnotify.labels.tap = 'tap-{tap}'"));
        Daemon::start(command.args(["--read", "moved.pcap", "--alertmanager", ALERTMANAGER_URL]))
    });
    let daemons = Vec::from_iter(daemons);
    (simulated, daemons.into_iter().map(Daemon::ready).collect())
}

#[system_test(Root, IP, ALERTMANAGER)]
fn each_incident_pages_once_and_a_trading_day_never() {
    with_mirror(|_| {
        let (folder, pager) = (Folder::new(), Hook::on(5001, None));
        let _alertmanager = Server::alertmanager_waiting(&folder, "wait: 10s");
        let _running = [
            sensors(DAY, DAY_INVENTORY, 1),
            sensors(FROZEN, FROZEN_INVENTORY, 1),
            sensors(OUTAGE, OUTAGE_INVENTORY, 1),
            sensors(CRASH, CRASH_INVENTORY, 1),
            sensors(
                &CRASH.replace("10.4.", "10.6."),
                &CRASH_INVENTORY.replace("10.4.", "10.6."),
                4,
            ),
        ];
        let incidents = |path: &str| {
            let messages = pager.requests().into_iter().filter(|it| it.path == path);
            let mut found = Vec::from_iter(messages.map(|it| {
                let (place, _minute) =
                    text(&it.body["groupLabels"]["incident"]).rsplit_once('-').unwrap();
                (place.to_owned(), list(&it.body["alerts"]).len())
            }));
            found.sort();
            found
        };
        let has_ticket = |place: &str| incidents("/ticket").iter().any(|it| it.0 == place);
        wait_until("the last sensors' ticket", || has_ticket("stopped-10.6.1.10"));
        assert!(has_ticket("loss-10.2.2.10"), "the day's warning");
        // A second page would come one group_interval later.
        std::thread::sleep(std::time::Duration::from_secs(3));
        let expected = [
            ("outage-10.5.2.0", 1),
            ("stale-10.3.1.10", 1),
            ("stopped-10.4.1.10", 1),
            ("stopped-10.6.1.10", 4),
        ];
        assert_eq!(incidents("/page"), expected.map(|(place, alerts)| (place.to_owned(), alerts)));
    });
}
