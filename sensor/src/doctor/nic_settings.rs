//! The checks of the mirror port's own settings.

use anyhow::{Context, Result};

use super::Check;
use super::nic::Nic;
use crate::capture::ethtool::{Ethtool, Feature, Setting};
use crate::capture::netlink::{LinkStatus, XdpHook};
use crate::capture::xdp::LiveCapture;
use crate::config::{Config, XdpMode};

const STANDARD_MTU: u32 = 1500;

/// Offloads by the kernel's names, which `ethtool -K` also takes.
struct Offloads {
    subject: &'static str,
    names: [&'static str; 2],
    if_off: &'static str,
    if_on: &'static str,
}

const TAGS: Offloads = Offloads {
    subject: "vlan tags",
    names: ["rx-vlan-hw-parse", "rx-vlan-stag-hw-parse"],
    if_off: "the card leaves them in the frame",
    if_on: "the card strips them, so the sensor cannot tell VLANs apart",
};

const MERGING: Offloads = Offloads {
    subject: "merging",
    names: ["rx-lro", "rx-gro-hw"],
    if_off: "the card does not merge packets",
    if_on: "the card may merge packets, and drivers refuse XDP while it does",
};

pub fn settings(nic: &Nic) -> Result<Vec<Check>> {
    let ethtool = Ethtool::open(&nic.name).context("cannot open a socket")?;
    let mut checks = vec![state(nic, ethtool.driver()), address(nic), mtu(nic)];
    if let Some(active) = ethtool.active_features() {
        checks.extend([TAGS, MERGING].map(|it| offloads(&nic.name, &it, &active)));
    }
    let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u32);
    checks.extend(ethtool.queues().map(|(kind, it)| queues(&nic.name, kind, it, cpus)));
    checks.extend(ethtool.receive_ring().map(|it| ring(&nic.name, it)));
    Ok(checks)
}

fn state(nic: &Nic, driver: Option<String>) -> Check {
    let name = &nic.name;
    if !nic.status.is_ethernet {
        Check::failure("link", format!("{name} does not carry Ethernet frames"))
            .fix("choose the mirror port from `ip link`")
    } else if !nic.status.is_up {
        Check::failure("link", format!("{name} is down")).fix(format!("ip link set {name} up"))
    } else if !nic.status.has_carrier {
        Check::failure("link", format!("{name} has no carrier"))
            .fix("check the cable, and that the switch's port is enabled")
    } else {
        let driver = driver.map(|it| format!(", with the driver {it}")).unwrap_or_default();
        Check::ok("link", format!("{name} is up{driver}"))
    }
}

fn address(nic: &Nic) -> Check {
    let name = &nic.name;
    match (nic.assigned_address(), nic.addresses.first()) {
        (Some(address), _) => Check::warning(
            "address",
            format!("{name} has {address}, so the host may answer what is mirrored to it"),
        )
        .fix(format!("ip address flush dev {name}    # unless you reach the host through it")),
        (None, Some(address)) if !address.is_loopback() => Check::warning(
            "address",
            format!("{name} has {address}, so the host sends IPv6 neighbour discovery on it"),
        )
        .fix(format!("sysctl -w net/ipv6/conf/{name}/disable_ipv6=1")),
        (None, _) => Check::ok("address", "none that the network can reach"),
    }
}

fn mtu(nic: &Nic) -> Check {
    let Nic { name, status: LinkStatus { mtu, wrong_length, .. }, .. } = nic;
    if *mtu < STANDARD_MTU {
        Check::warning("mtu", format!("{mtu}, which is too small for a full Ethernet frame"))
            .fix(format!("ip link set {name} mtu {STANDARD_MTU}"))
    } else if *wrong_length > 0 && *mtu < 9000 {
        let found =
            format!("{mtu}, and the card has refused {wrong_length} frames for their length");
        Check::warning("mtu", found).fix(format!("ip link set {name} mtu 9000"))
    } else {
        Check::ok("mtu", format!("{mtu}; the mirrored network's must be no larger"))
    }
}

fn offloads(interface: &str, offloads: &Offloads, active: &[Feature]) -> Check {
    let on: Vec<_> = active.iter().filter(|it| offloads.names.contains(&&*it.name)).collect();
    if on.is_empty() {
        return Check::ok(offloads.subject, offloads.if_off);
    }
    let switches: Vec<_> =
        on.iter().filter(|it| !it.is_fixed).map(|it| format!("{} off", it.name)).collect();
    Check::warning(offloads.subject, offloads.if_on).fix(if switches.is_empty() {
        "use another card: this driver cannot turn that off".to_owned()
    } else {
        format!("ethtool -K {interface} {}", switches.join(" "))
    })
}

fn queues(interface: &str, kind: &str, Setting { current, max }: Setting, cpus: u32) -> Check {
    if current > cpus {
        Check::warning("queues", format!("{current} for {cpus} CPUs, which may leave XDP none"))
            .fix(format!("ethtool -L {interface} {kind} {cpus}"))
    } else if current == 1 {
        let found = format!("1 of {max}: frames stay in order, and one CPU takes them all");
        Check::ok("queues", found)
    } else {
        Check::ok("queues", format!("{current} of {max}, for {cpus} CPUs"))
    }
}

fn ring(interface: &str, Setting { current, max }: Setting) -> Check {
    let found = format!("{current} of {max} descriptors");
    if current >= max {
        return Check::ok("card ring", found);
    }
    Check::warning("card ring", format!("{found}, so a burst overruns it sooner"))
        .fix(format!("ethtool -G {interface} rx {max}"))
}

/// Only attaching shows whether a driver takes the program at this MTU and with these queues.
pub fn xdp_mode(nic: &Nic, can_load: bool) -> Result<Check> {
    const SUBJECT: &str = "xdp mode";
    // Read the card's status again: a daemon may have attached its XDP program meanwhile.
    let nic = Nic::find(&nic.name)?;
    let attached = "a program is attached already, and was left alone; it runs in";
    let untried = |why| Check::warning(SUBJECT, format!("not tried, because {why}"));
    Ok(match nic.status.hook {
        Some(XdpHook::Driver) => Check::ok(SUBJECT, format!("{attached} driver mode")),
        Some(XdpHook::Generic) => {
            Check::warning(SUBJECT, format!("{attached} slower generic mode"))
                .fix("journalctl -u lbt-sensor -g generic    # says why")
        }
        None if !can_load || !nic.status.is_ethernet => untried("of the failure above"),
        None if nic.assigned_address().is_some() => {
            untried("attaching can drop the link, and this one has an address")
        }
        None => match try_driver_mode(&nic).map_err(|error| format!("{error:#}")) {
            Ok(()) => Check::ok(SUBJECT, "driver"),
            Err(refusal) if refusal.starts_with("no driver mode") => {
                let why = refusal.split("; or set ").next().unwrap_or_default();
                Check::warning(SUBJECT, format!("generic, which is slower; {why}"))
                    .fix("see Modes in capture.md; the figures are the same in either")
            }
            Err(refusal) => Check::failure(SUBJECT, refusal),
        },
    })
}

/// Generic mode is not tried: it always works, and it would leave some offloads turned off.
fn try_driver_mode(nic: &Nic) -> Result<()> {
    let mut config = Config::default();
    config.capture.xdp_mode = XdpMode::Driver;
    config.capture.promiscuous = false;
    LiveCapture::open(std::slice::from_ref(&nic.name), &config, None).map(drop)
}

/// These cover the settings that a veth does not have.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_offloads_that_can_be_changed_are_in_the_command() {
        let on = |name: &str, is_fixed| Feature { name: name.to_owned(), is_fixed };
        let line = |active: &[Feature]| offloads("eth1", &MERGING, active).to_string();
        assert!(line(&[on("rx-gro", false)]).starts_with("ok"));
        let both = [on("rx-lro", false), on("rx-gro-hw", true)];
        assert!(line(&both).ends_with("fix: ethtool -K eth1 rx-lro off"));
        assert!(line(&both[1..]).ends_with("cannot turn that off"));
    }

    #[test]
    fn small_rings_spare_queues_and_long_frames_get_their_commands() {
        let small = ring("eth1", Setting { current: 512, max: 4096 });
        assert!(small.to_string().ends_with("ethtool -G eth1 rx 4096"));
        let many = queues("eth1", "combined", Setting { current: 63, max: 63 }, 8);
        assert!(many.to_string().ends_with("ethtool -L eth1 combined 8"));
        let nic = Nic {
            name: "eth1".to_owned(),
            status: LinkStatus { mtu: 1500, wrong_length: 3, ..LinkStatus::default() },
            ..Nic::default()
        };
        assert!(mtu(&nic).to_string().ends_with("ip link set eth1 mtu 9000"));
    }
}
