//! The checks of the mirror port's own settings.

use anyhow::{Context, Result};

use super::Check;
use super::nic::Nic;
use crate::capture::card::{self, CardCounters, Counts, Driver, MERGING_OFFLOADS};
use crate::capture::ethtool::{Ethtool, Feature, Setting};
use crate::capture::netlink::XdpHook;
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
    names: MERGING_OFFLOADS,
    if_off: "the card does not merge packets",
    if_on: "the card may merge packets, and drivers refuse XDP while it does",
};

pub fn settings(nic: &Nic, uses_xdp: bool) -> Result<Vec<Check>> {
    let ethtool = Ethtool::of_index(nic.status.index)
        .with_context(|| format!("cannot ask about {}", nic.name))?;
    let name = ethtool.driver();
    // A driver's limits are those of XDP.
    let driver = Driver::named(name.as_deref().filter(|_| uses_xdp).unwrap_or_default());
    let mut checks = vec![state(nic, name), address(nic), mtu(nic, driver)];
    if let Some(active) = ethtool.active_features() {
        // A packet socket is told of the tag that the card took out.
        checks.extend(uses_xdp.then(|| offloads(&nic.name, &TAGS, &active)));
        checks.push(offloads(&nic.name, &MERGING, &active));
    }
    let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u32);
    checks.push(match ethtool.queues() {
        Some((kind, setting)) if uses_xdp => queues(&nic.name, kind, setting, cpus, driver),
        _ => {
            let count = card::receive_queues(&nic.status);
            Check::ok("queues", format!("{count}, for {cpus} CPUs"))
        }
    });
    checks.extend(ethtool.receive_ring().map(|it| ring(&nic.name, it)));
    checks.extend(card_counts(&nic.name, CardCounters::totals(&nic.status)));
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

fn mtu(nic: &Nic, driver: &Driver) -> Check {
    let (name, mtu, wrong_length) = (&nic.name, nic.status.mtu, nic.status.errors.length);
    // Above this, the driver leaves only generic mode.
    let limit = driver.max_mtu.filter(|_| !driver.may_have_frags);
    if mtu < STANDARD_MTU {
        Check::warning("mtu", format!("{mtu}, which is too small for a full Ethernet frame"))
            .fix(format!("ip link set {name} mtu {STANDARD_MTU}"))
    } else if wrong_length > 0 && mtu < 9000 {
        let found =
            format!("{mtu}, and the card has refused {wrong_length} frames for their length");
        let cost = driver.max_mtu.map(|max| match limit {
            Some(_) => format!("    # above {max}, this driver has only generic mode"),
            None => format!("    # above {max}, driver mode needs a driver with XDP frags"),
        });
        let fix = format!("ip link set {name} mtu 9000{}", cost.unwrap_or_default());
        Check::warning("mtu", found).fix(fix)
    } else if let Some(max) = limit.filter(|&max| mtu > max) {
        Check::warning("mtu", format!("{mtu}, and above {max} this driver has only generic mode"))
            .fix(format!("ip link set {name} mtu {max}    # unless mirrored frames are longer"))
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

fn queues(interface: &str, kind: &str, setting: Setting, cpus: u32, driver: &Driver) -> Check {
    let Setting { current, max } = setting;
    if driver.needs_half_of_channels && max >= 2 && current > max / 2 {
        Check::warning(
            "queues",
            format!("{current} of {max}, and this driver may need half for XDP"),
        )
        .fix(format!("ethtool -L {interface} {kind} {}", cpus.min(max / 2)))
    } else if current > cpus {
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

fn card_counts(interface: &str, counts: Counts) -> [Check; 2] {
    const SINCE: &str = "since the card's counters were last reset";
    let overruns = match counts.overruns {
        0 => Check::ok("overruns", "none"),
        frames => Check::warning("overruns", format!("{frames} frames {SINCE}"))
            .fix(format!("if the number rises, enlarge the ring: see `ethtool -g {interface}`")),
    };
    let damaged = match counts.crc_errors {
        0 => Check::ok("crc errors", "none"),
        frames => Check::warning("crc errors", format!("{frames} frames {SINCE}"))
            .fix("if the number rises, check the mirror's cable and optics, then the sources'"),
    };
    [overruns, damaged]
}

/// Only attaching shows whether a driver takes the program at this MTU and with these queues.
pub fn xdp_mode(nic: &Nic, can_load: bool) -> Result<Check> {
    const SUBJECT: &str = "xdp mode";
    // Read the card's status again: a daemon may have attached its XDP program meanwhile.
    let nic = Nic::find(&nic.name)?;
    let attached = "a program is attached already, and was left alone; it runs in";
    let if_foreign = "if it is not the sensor's, use --capture af-packet";
    let untried = |why| Check::warning(SUBJECT, format!("not tried, because {why}"));
    Ok(match nic.status.hook {
        Some(XdpHook::Driver) => {
            Check::ok(SUBJECT, format!("{attached} driver mode; {if_foreign}"))
        }
        Some(XdpHook::Generic) => {
            Check::warning(SUBJECT, format!("{attached} slower generic mode; {if_foreign}"))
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
    use crate::capture::netlink::{LinkStatus, ReceiveErrors};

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
    fn small_rings_and_spare_queues_get_their_commands() {
        let small = ring("eth1", Setting { current: 512, max: 4096 });
        assert!(small.to_string().ends_with("ethtool -G eth1 rx 4096"));
        let all = |driver| {
            let setting = Setting { current: 8, max: 8 };
            queues("eth1", "combined", setting, 6, Driver::named(driver)).to_string()
        };
        assert!(all("ice").ends_with("ethtool -L eth1 combined 6"));
        assert!(all("ena").ends_with("ethtool -L eth1 combined 4"));
    }

    #[test]
    fn the_advice_on_the_mtu_follows_the_driver() {
        let line = |driver, mtu, length| {
            let errors = ReceiveErrors { length, ..ReceiveErrors::default() };
            let status = LinkStatus { mtu, errors, ..LinkStatus::default() };
            let nic = Nic { name: "eth1".to_owned(), status, ..Nic::default() };
            super::mtu(&nic, Driver::named(driver)).to_string()
        };
        assert!(line("igb", 1500, 3).ends_with("ip link set eth1 mtu 9000"));
        assert!(line("sfc", 1500, 3).contains("mtu 9000    # above 3530, this driver has only"));
        assert!(line("mlx5_core", 1500, 3).contains("mtu 9000    # above 3498, driver mode needs"));
        assert!(line("ixgbe", 9000, 0).contains("fix: ip link set eth1 mtu 3050 "));
        assert!(line("mlx5_core", 9000, 0).starts_with("ok"));
    }

    #[test]
    fn crc_errors_are_not_taken_for_overruns() {
        let counts = Counts { crc_errors: 12, ..Counts::default() };
        let [overruns, damaged] = card_counts("eth1", counts).map(|it| it.to_string());
        assert!(overruns.starts_with("ok"));
        assert!(damaged.starts_with("warning  crc errors    12 frames"));
    }
}
