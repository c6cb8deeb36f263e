//! Finds why a driver refused the XDP program. One errno can have several causes, so each setting
//! is checked.

use nix::errno::Errno;

use super::Driver;
use crate::capture::ethtool::{Ethtool, Setting};
use crate::capture::netlink::{LinkStatus, Netlink};

const STANDARD_MTU: u32 = 1500;
/// By the kernel's names, which `ethtool -K` also takes.
pub const MERGING_OFFLOADS: [&str; 2] = ["rx-lro", "rx-gro-hw"];

#[derive(Clone, Default)]
pub struct CardSettings {
    name: String,
    driver: String,
    mtu: u32,
    /// Those of [`MERGING_OFFLOADS`] that are on.
    merging: Vec<String>,
    /// With what `ethtool -L` calls them.
    channels: Option<(&'static str, Setting)>,
    has_dcb: bool,
    /// Whether the kernel took the program that reads frames in several buffers.
    has_frags: bool,
}

impl CardSettings {
    pub fn read(name: &str, status: &LinkStatus, has_frags: bool) -> CardSettings {
        let known =
            CardSettings { name: name.to_owned(), mtu: status.mtu, has_frags, ..Self::default() };
        let Some(ethtool) = Ethtool::of_index(status.index) else { return known };
        let active = ethtool.active_features().unwrap_or_default().into_iter().map(|it| it.name);
        CardSettings {
            driver: ethtool.driver().unwrap_or_default(),
            merging: active.filter(|it| MERGING_OFFLOADS.contains(&it.as_str())).collect(),
            channels: ethtool.queues(),
            has_dcb: Netlink::open().and_then(|mut it| it.has_dcb(ethtool.interface())) == Ok(true),
            ..known
        }
    }

    /// Each cause with its fix, the surest first.
    pub fn why_refused(&self, errno: Errno) -> String {
        let (name, driver) = (&self.name, Driver::named(&self.driver));
        let mut causes = Vec::new();
        if !self.merging.is_empty() {
            causes.push(format!(
                "the card merges packets: try `ethtool -K {name} {} off`",
                self.merging.join(" off ")
            ));
        }
        if driver.refuses_dcb && self.has_dcb {
            causes.push(format!("DCB is on: try `dcbtool sc {name} dcb off`"));
        }
        causes.extend(self.lack_of_channels(driver, errno));
        if let Some(max) = driver.max_mtu.filter(|&max| self.mtu > max) {
            let limited = match (driver.may_have_frags, self.has_frags) {
                (false, _) => "its driver takes",
                (true, false) => "this kernel lacks XDP frags, so its driver takes",
                (true, true) => "some versions of its driver take",
            };
            causes.push(format!(
                "{limited} no MTU above {max} with XDP: try `ip link set {name} mtu {max}`, if no \
                 mirrored frame is longer"
            ));
        }
        let causes = causes.join("; also, ");
        match (self.guess(driver, errno), causes.is_empty()) {
            (Some(guess), true) => guess,
            (Some(guess), false) => format!("{guess}; or {causes}"),
            (None, true) => format!("its driver refused ({errno}): see dmesg"),
            (None, false) => causes,
        }
    }

    fn lack_of_channels(&self, driver: &Driver, errno: Errno) -> Option<String> {
        let (name, is_short) = (&self.name, matches!(errno, Errno::ENOSPC | Errno::ENOMEM));
        match self.channels {
            Some((kind, Setting { current, max }))
                if driver.needs_half_of_channels && max >= 2 && current > max / 2 =>
            {
                Some(format!(
                    "XDP needs half of the card's {max} channels, and {current} are in use: try \
                     `ethtool -L {name} {kind} {}`",
                    max / 2
                ))
            }
            Some((kind, Setting { current, .. })) if is_short && current > 1 => Some(format!(
                "its driver lacks queues or memory for XDP: try `ethtool -L {name} {kind} {}`",
                current / 2
            )),
            _ => is_short.then(|| {
                format!("its driver lacks queues or memory for XDP: see `ethtool -l {name}`")
            }),
        }
    }

    /// For a driver whose limits are not known.
    fn guess(&self, driver: &Driver, errno: Errno) -> Option<String> {
        let (mtu, is_jumbo) = (self.mtu, self.mtu > STANDARD_MTU);
        let frags = if self.has_frags { "" } else { " on a kernel without XDP frags" };
        match errno {
            Errno::EOPNOTSUPP | Errno::EINVAL | Errno::ERANGE
                if is_jumbo && driver.max_mtu.is_none() =>
            {
                Some(format!("its driver has no XDP, or none at an MTU of {mtu}{frags} ({errno})"))
            }
            Errno::EOPNOTSUPP if driver.max_mtu.is_none() => {
                Some("its driver has no XDP".to_owned())
            }
            _ => None,
        }
    }
}

/// The cards here are models of what each driver's source checks.
#[cfg(test)]
mod tests {
    use super::*;

    fn card(driver: &str, mtu: u32) -> CardSettings {
        CardSettings {
            name: "eth1".to_owned(),
            driver: driver.to_owned(),
            mtu,
            channels: Some(("combined", Setting { current: 4, max: 8 })),
            has_frags: true,
            ..CardSettings::default()
        }
    }

    fn commands(card: &CardSettings, errno: Errno) -> Vec<String> {
        card.why_refused(errno).split('`').skip(1).step_by(2).map(str::to_owned).collect()
    }

    #[test]
    fn each_driver_has_its_own_largest_mtu() {
        let limits = [3498, 3046, 3046, 3050, 3530, 3498];
        let drivers = ["mlx5_core", "ice", "i40e", "ixgbe", "sfc", "ena"];
        for (driver, max) in drivers.into_iter().zip(limits) {
            let fix = format!("ip link set eth1 mtu {max}");
            assert_eq!(commands(&card(driver, max + 1), Errno::EINVAL), [fix], "{driver}");
            let why = card(driver, max).why_refused(Errno::EINVAL);
            assert!(why.ends_with("see dmesg") && !why.contains("MTU"), "{driver}: {why}");
        }
    }

    #[test]
    fn ixgbe_has_three_causes_for_one_errno() {
        let lro = CardSettings { merging: vec!["rx-lro".to_owned()], ..card("ixgbe", 3000) };
        assert_eq!(commands(&lro, Errno::EINVAL), ["ethtool -K eth1 rx-lro off"]);
        let dcb = CardSettings { has_dcb: true, ..card("ixgbe", 1500) };
        assert_eq!(commands(&dcb, Errno::EINVAL), ["dcbtool sc eth1 dcb off"]);
        let all = CardSettings { has_dcb: true, mtu: 9000, ..lro };
        assert_eq!(commands(&all, Errno::EINVAL).len(), 3);
    }

    #[test]
    fn ena_needs_half_of_its_channels() {
        let channels = Some(("combined", Setting { current: 5, max: 8 }));
        let (fewer, smaller) = ("ethtool -L eth1 combined 4", "ip link set eth1 mtu 3498");
        let busy = |driver, mtu| CardSettings { channels, ..card(driver, mtu) };
        assert_eq!(commands(&busy("ena", 1500), Errno::EINVAL), [fewer]);
        assert_eq!(commands(&busy("ena", 9001), Errno::EINVAL), [fewer, smaller]);
        assert!(commands(&busy("ice", 1500), Errno::EINVAL).is_empty());
        assert_eq!(commands(&card("ice", 1500), Errno::ENOMEM), ["ethtool -L eth1 combined 2"]);
    }

    #[test]
    fn mlx5_is_refused_for_merging_before_its_mtu_and_never_for_dcb() {
        let merging = MERGING_OFFLOADS.map(str::to_owned).to_vec();
        let card = CardSettings { merging, has_dcb: true, ..card("mlx5_core", 9000) };
        assert_eq!(
            commands(&card, Errno::EINVAL),
            ["ethtool -K eth1 rx-lro off rx-gro-hw off", "ip link set eth1 mtu 3498"]
        );
    }

    #[test]
    fn a_kernel_without_frags_is_blamed_only_if_the_driver_could_use_them() {
        for (driver, is_blamed) in [("i40e", true), ("bnxt_en", true), ("sfc", false)] {
            let why = |has_frags| {
                CardSettings { has_frags, ..card(driver, 9000) }.why_refused(Errno::EINVAL)
            };
            assert_eq!(why(false).contains("frags"), is_blamed, "{driver}");
            assert!(!why(true).contains("frags"), "{driver}");
        }
    }

    #[test]
    fn only_an_unknown_driver_is_said_to_have_no_xdp() {
        assert_eq!(card("e1000e", 1500).why_refused(Errno::EOPNOTSUPP), "its driver has no XDP");
        assert!(!card("ice", 9000).why_refused(Errno::EOPNOTSUPP).contains("has no XDP"));
    }
}
