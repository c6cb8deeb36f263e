//! Linux as the second opinion on IGMP: real sockets behind a snooping bridge.

use std::net::{Ipv4Addr, UdpSocket};

use nix::sched::{CloneFlags, unshare};

use super::*;

/// A socket on a new host that is plugged into the bridge.
fn host(nth: u8) -> UdpSocket {
    let switch = nix::unistd::gettid();
    let make = move || {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        ip(&format!("link add eth0 up type veth peer name port{nth} netns {switch}"));
        ip(&format!("address add 10.9.0.{nth}/24 dev eth0"));
        UdpSocket::bind("0.0.0.0:0").unwrap()
    };
    let socket = std::thread::spawn(make).join().unwrap();
    ip(&format!("link set port{nth} up master bridge"));
    socket
}

/// Pairs of a group and a host.
fn members_by_bridge() -> BTreeSet<(String, String)> {
    let table = json(Command::new("bridge").args(["-json", "mdb", "show"]));
    let rows = table[0]["mdb"].as_array().into_iter().flatten();
    let pair = |it: &Value| {
        Some((
            text(&it["grp"]).to_owned(),
            format!("10.9.0.{}", text(&it["port"]).strip_prefix("port")?),
        ))
    };
    rows.filter_map(pair).filter(|it| !it.0.contains(':')).collect()
}

fn members_by_sensor(report: &Value) -> BTreeSet<(String, String)> {
    let pairs = list(&report["groups"]).iter().flat_map(|group| {
        let address = text(&group["group"]).split(':').next().unwrap();
        list(&group["current_members"])
            .iter()
            .map(move |it| (address.to_owned(), text(it).to_owned()))
    });
    // The bridge joins a group of the link itself, and snoops none of those.
    pairs.filter(|it| !it.0.starts_with("224.0.0.")).collect()
}

#[system_test(Root, IP, Tool("bridge"))]
fn the_members_match_the_bridge_and_a_stopped_querier_is_found() {
    with_daemon("", |switch, daemon| {
        ip(
            "link add bridge type bridge mcast_snooping 1 mcast_igmp_version 3 mcast_query_interval 200 \
            mcast_startup_query_interval 100 mcast_query_response_interval 50 mcast_membership_interval 450",
        );
        ip(&format!("link set {SWITCH} master bridge"));
        // A router's port gets every report.
        ip(&format!("link set {SWITCH} type bridge_slave mcast_router 2"));
        ip("link set bridge up type bridge mcast_querier 1");
        (0..10).for_each(|sqn| switch.send(&frames::original(sqn, &message(0, sqn, 30))));
        let (hosts, address) = ([host(2), host(3)], |nth| Ipv4Addr::new(10, 9, 0, nth));
        let (feed, other) = (Ipv4Addr::from(frames::GROUP), Ipv4Addr::new(239, 7, 7, 7));
        let assert_agreement = |count| {
            let report = report_when(&daemon, "the bridge's members", |report| {
                let expected = members_by_bridge();
                expected.len() == count
                    && members_by_sensor(report) == expected
                    && report["map"]["igmp_queries"].as_u64() > Some(2)
            });
            assert!(finding(&report, "no_igmp_querier").is_none());
        };
        hosts[0].join_multicast_v4(&feed, &address(2)).unwrap();
        hosts[1].join_multicast_v4(&feed, &address(3)).unwrap();
        hosts[1].join_multicast_v4(&other, &address(3)).unwrap();
        assert_agreement(3);
        hosts[1].leave_multicast_v4(&feed, &address(3)).unwrap();
        assert_agreement(2);
        // This host goes without a leave, so its membership runs out.
        ip("link set port3 nomaster");
        assert_agreement(1);

        ip("link set bridge type bridge mcast_querier 0");
        let report =
            report_when(&daemon, "the finding", |it| finding(it, "no_igmp_querier").is_some());
        assert!(
            text(&finding(&report, "no_igmp_querier").unwrap()["summary"]).contains("10.9.0.2")
        );
        wait_until("the alert", || !daemon.firing("LbtMulticastMembership").is_empty());
    });
}
