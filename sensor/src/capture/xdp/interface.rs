//! One watched interface: attaching to it, and following its carrier and its drops.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::net::if_::{if_nameindex, if_nametoindex};
use tracing::{info, warn};

use super::attach::{self, Hook};
use super::netlink::{LinkStatus, Netlink};
use crate::config::{CaptureConfig, XdpMode};
use crate::time::Time;

/// Asking takes a lock that the whole network stack shares, and with some cards the firmware's time.
const STATUS_INTERVAL: Duration = Duration::from_millis(50);
const MOST_NAMES_OFFERED: usize = 12;
const STANDARD_MTU: u32 = 1500;

pub struct Interface {
    name: String,
    index: u32,
    netlink: Netlink,
    status: LinkStatus,
    /// `None` until the carrier has been reported once.
    asked_at: Option<Time>,
    is_gone: bool,
    holds: Vec<OwnedFd>,
}

#[derive(Default)]
pub struct Changes {
    /// The carrier, at first and whenever it changes.
    pub link: Option<bool>,
    pub dropped: u64,
}

impl Interface {
    pub fn find(name: &str) -> Result<Interface> {
        let index = if_nametoindex(name).map_err(|_| no_such_interface(name))?;
        let mut netlink = Netlink::open().context("cannot open a netlink socket")?;
        let status = netlink.link(index).with_context(|| format!("cannot ask about {name}"))?;
        ensure!(
            status.is_ethernet,
            "{name} does not carry Ethernet frames: choose the mirror port"
        );
        let name = name.to_owned();
        Ok(Interface {
            name,
            index,
            netlink,
            status,
            asked_at: None,
            is_gone: false,
            holds: vec![],
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn attach(&mut self, program: BorrowedFd<'_>, config: &CaptureConfig) -> Result<()> {
        let (link, mode) = self.link(program, config.xdp_mode)?;
        self.holds.push(link);
        let name = &self.name;
        if config.promiscuous {
            let hold = attach::promiscuous(self.index);
            self.holds.push(hold.with_context(|| format!("cannot make {name} promiscuous"))?);
        }
        info!("attached to {name} in {mode} mode");
        if !self.status.has_carrier {
            warn!("{name} is down or has no carrier: try `ip link set {name} up`");
        }
        Ok(())
    }

    fn link(&self, program: BorrowedFd<'_>, mode: XdpMode) -> Result<(OwnedFd, &'static str)> {
        let generic = || match attach::link(program, self.index, Hook::Generic) {
            Ok(link) => Ok((link, "generic")),
            Err(errno) => Err(self.refusal(errno)),
        };
        if mode == XdpMode::Generic {
            return generic();
        }
        let why = match attach::link(program, self.index, Hook::Driver) {
            Ok(link) => return Ok((link, "driver")),
            Err(errno @ (Errno::EBUSY | Errno::EEXIST | Errno::EPERM)) => {
                return Err(self.refusal(errno));
            }
            Err(errno) => self.why_not_driver(errno),
        };
        let name = &self.name;
        ensure!(
            mode == XdpMode::Auto,
            "no driver mode on {name}: {why}; or set capture.xdp_mode = \"auto\""
        );
        generic().inspect(|_| warn!("{name} is in generic mode, which is slower: {why}"))
    }

    /// The kernel gives only a number, and drivers do not agree on which.
    fn why_not_driver(&self, errno: Errno) -> String {
        let (name, mtu) = (&self.name, self.status.mtu);
        match errno {
            Errno::EOPNOTSUPP | Errno::EINVAL | Errno::ERANGE if mtu > STANDARD_MTU => {
                format!("its driver has no XDP, or none at an MTU of {mtu} ({errno})")
            }
            Errno::EOPNOTSUPP => "its driver has no XDP".to_owned(),
            Errno::ENOSPC | Errno::ENOMEM => {
                format!("its driver lacks queues or memory for XDP; see `ethtool -l {name}`")
            }
            _ => format!(
                "its driver refused ({errno}); see dmesg, and try \
                 `ethtool -K {name} lro off rx-gro-hw off`"
            ),
        }
    }

    fn refusal(&self, errno: Errno) -> Error {
        let name = &self.name;
        match errno {
            Errno::EBUSY | Errno::EEXIST => anyhow!(
                "{name} already has an XDP program, perhaps another sensor's: stop its owner \
                 (`bpftool net show dev {name}` names the program)"
            ),
            _ => anyhow!("cannot attach to {name} ({errno}): see dmesg for the kernel's reason"),
        }
    }

    /// What has happened since the last call that asked the kernel.
    pub fn changes(&mut self, now: Time) -> Result<Changes> {
        if self.is_gone || self.asked_at.is_some_and(|at| now.since(at) < STATUS_INTERVAL) {
            return Ok(Changes::default());
        }
        let status = match self.netlink.link(self.index) {
            Err(Errno::ENODEV) => {
                warn!("{} has been removed: restart the sensor once it is back", self.name);
                self.is_gone = true;
                LinkStatus::default()
            }
            status => status.with_context(|| format!("cannot ask about {}", self.name))?,
        };
        let before = std::mem::replace(&mut self.status, status);
        let is_first = self.asked_at.replace(now).is_none();
        Ok(Changes {
            link: (is_first || status.has_carrier != before.has_carrier)
                .then_some(status.has_carrier),
            // A reset of the card may zero its counters.
            dropped: status.dropped.saturating_sub(before.dropped),
        })
    }
}

fn no_such_interface(name: &str) -> Error {
    let names: Vec<String> = if_nameindex()
        .iter()
        .flatten()
        .take(MOST_NAMES_OFFERED)
        .map(|interface| interface.name().to_string_lossy().into_owned())
        .collect();
    anyhow!("there is no interface {name:?}: choose from `ip link` ({})", names.join(", "))
}
