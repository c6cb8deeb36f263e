//! One watched interface: attaching to it, and following its carrier and its drops, even
//! if it is removed and made again.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::net::if_::if_nameindex;
use sensor_core::time::Time;
use tracing::{info, warn};

use super::attach;
use crate::capture::card::{self, CardCounters, CardSettings, Counts};
use crate::capture::netlink::{LinkStatus, Netlink, XdpHook};
use crate::capture::packet_socket;
use crate::config::{CaptureConfig, XdpMode};

/// A status query takes the kernel's RTNL lock, and on some cards it waits for the firmware.
pub const STATUS_INTERVAL: Duration = Duration::from_millis(50);
/// A refused attempt may make the driver rebuild its queues.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const MAX_NAMES_LISTED: usize = 12;

/// What takes the frames from an interface.
#[derive(Clone, Copy)]
pub enum Receiver<'a> {
    Program { fd: BorrowedFd<'a>, has_frags: bool },
    PacketSocket(BorrowedFd<'a>),
}

pub struct Interface {
    pub name: String,
    mode: XdpMode,
    netlink: Netlink,
    pub status: LinkStatus,
    /// The program's `bpf_link`, or the packet socket. `None` while the interface is gone, or
    /// refuses the program.
    link: Option<OwnedFd>,
    /// `None` until the first attach.
    counters: Option<CardCounters>,
    pub is_generic: bool,
    /// `None` if promiscuous mode is not wanted.
    promiscuous_socket: Option<OwnedFd>,
    next_query: Time,
    /// Whether frames could arrive, as last reported.
    was_up: Option<bool>,
    last_error: String,
    /// Why the last query failed, if it did.
    query_error: Option<Errno>,
}

#[derive(Default)]
pub struct LinkChanges {
    /// Whether frames stopped arriving since the last query, even if only for a moment.
    pub went_down: bool,
    /// Whether frames can arrive again, or for the first time.
    pub came_up: bool,
    /// Whether the interface was removed, or lost the program.
    pub was_lost: bool,
    pub lost_by_card: Counts,
}

impl Interface {
    pub fn find(name: &str, config: &CaptureConfig) -> Result<Interface> {
        let mut netlink = Netlink::open().context("cannot open a netlink socket")?;
        let status = netlink.link_named(name).map_err(|errno| match errno {
            Errno::ENODEV | Errno::EINVAL | Errno::ERANGE => no_such_interface(name),
            _ => anyhow!("cannot ask about {name} ({errno})"),
        })?;
        let interface = Interface {
            name: name.to_owned(),
            mode: config.xdp_mode,
            netlink,
            status,
            link: None,
            counters: None,
            is_generic: false,
            promiscuous_socket: None,
            next_query: Time::default(),
            was_up: None,
            last_error: String::new(),
            query_error: None,
        };
        interface.check_ethernet().map(|()| interface)
    }

    pub fn receive_queues(&self) -> u32 {
        card::receive_queues(&self.status)
    }

    pub fn detach(&mut self) {
        self.link = None;
    }

    fn check_ethernet(&self) -> Result<()> {
        let name = &self.name;
        ensure!(
            self.status.is_ethernet,
            "{name} does not carry Ethernet frames: choose the mirror port"
        );
        Ok(())
    }

    pub fn start(&mut self, receiver: Receiver<'_>, config: &CaptureConfig) -> Result<()> {
        if config.promiscuous {
            self.promiscuous_socket =
                Some(packet_socket::open().context("cannot open a packet socket")?);
        }
        // Attaching can take the carrier away for a moment.
        let had_carrier = self.status.has_carrier;
        self.attach(receiver)?;
        if !had_carrier {
            warn!("{0} is down or has no carrier: try `ip link set {0} up`", self.name);
        }
        Ok(())
    }

    fn attach(&mut self, receiver: Receiver<'_>) -> Result<()> {
        self.check_ethernet()?;
        let (link, how) = match receiver {
            Receiver::Program { fd, has_frags } => {
                let (link, hook) = self.hook(fd, has_frags)?;
                self.is_generic = matches!(hook, XdpHook::Generic);
                (link, if self.is_generic { "in generic mode" } else { "in driver mode" })
            }
            Receiver::PacketSocket(socket) => {
                packet_socket::bind(socket, self.status.index, libc::ETH_P_ALL as u16)
                    .with_context(|| format!("cannot bind a packet socket to {}", self.name))?;
                (socket.try_clone_to_owned()?, "with a packet socket")
            }
        };
        let name = &self.name;
        if let Some(socket) = &self.promiscuous_socket {
            packet_socket::set_promiscuous(socket, self.status.index)
                .with_context(|| format!("cannot make {name} promiscuous"))?;
        }
        self.link = Some(link);
        // Attaching may have reset the card, and its counters with it.
        self.status = self.netlink.link(self.status.index).unwrap_or(self.status);
        self.counters = Some(CardCounters::start(&self.status));
        info!("attached to {name} {how}");
        Ok(())
    }

    fn hook(&self, program: BorrowedFd<'_>, has_frags: bool) -> Result<(OwnedFd, XdpHook)> {
        let mode = self.mode;
        let try_hook = |hook| attach::link(program, self.status.index, hook).map(|it| (it, hook));
        let generic = || try_hook(XdpHook::Generic).map_err(|errno| self.attach_error(errno));
        if mode == XdpMode::Generic {
            return generic();
        }
        let why = match try_hook(XdpHook::Driver) {
            Ok(attached) => return Ok(attached),
            Err(errno @ (Errno::EBUSY | Errno::EEXIST | Errno::EPERM)) => {
                return Err(self.attach_error(errno));
            }
            Err(errno) => {
                CardSettings::read(&self.name, &self.status, has_frags).why_refused(errno)
            }
        };
        let name = &self.name;
        ensure!(
            mode == XdpMode::Auto,
            "no driver mode on {name}: {why}; or set capture.xdp_mode = \"auto\""
        );
        generic().inspect(|_| warn!("{name} is in generic mode, which is slower: {why}"))
    }

    fn attach_error(&self, errno: Errno) -> Error {
        let name = &self.name;
        match errno {
            Errno::EBUSY | Errno::EEXIST => anyhow!(
                "{name} already has an XDP program, perhaps another sensor's: stop its owner \
                 (`bpftool net show dev {name}` names the program), or use --capture af-packet"
            ),
            _ => anyhow!(
                "cannot attach to {name} ({errno}): see dmesg for the kernel's reason, or use \
                 --capture af-packet"
            ),
        }
    }

    /// What has changed since the last query. The kernel is queried once in `STATUS_INTERVAL`.
    pub fn changes(&mut self, now: Time, receiver: Receiver<'_>) -> LinkChanges {
        if now < self.next_query {
            return LinkChanges::default();
        }
        self.next_query = now + STATUS_INTERVAL;
        let before = self.status;
        let stayed = self.link.is_some() && self.is_still_attached(receiver);
        if !stayed {
            self.attach_again(now, receiver);
        }
        let is_up = self.link.is_some() && self.status.has_carrier;
        let was_up = self.was_up.replace(is_up);
        // The link may have gone down and come back since the last query.
        let flapped = was_up == Some(true)
            && (!stayed || self.status.carrier_changes != before.carrier_changes);
        let counters = self.counters.as_mut().filter(|_| stayed);
        LinkChanges {
            went_down: flapped || (!is_up && was_up != Some(false)),
            came_up: is_up && (flapped || was_up != Some(true)),
            was_lost: !stayed,
            lost_by_card: counters.map(|it| it.news(&self.status, now)).unwrap_or_default(),
        }
    }

    /// The kernel can detach a `bpf_link` without telling its owner.
    fn is_still_attached(&mut self, receiver: Receiver<'_>) -> bool {
        let is_attached = |status: &LinkStatus| match receiver {
            Receiver::Program { .. } => status.hook.is_some(),
            Receiver::PacketSocket(socket) => {
                packet_socket::bound_to(socket).map_or(true, |it| it == Some(status.index))
            }
        };
        let answer = self.netlink.link(self.status.index);
        self.log_query_error(answer.err());
        match answer {
            Ok(status) if is_attached(&status) => self.status = status,
            Ok(_) | Err(Errno::ENODEV) => {
                let name = &self.name;
                let or_else = match receiver {
                    Receiver::Program { .. } => ", or has lost its XDP program",
                    Receiver::PacketSocket(_) => "",
                };
                warn!("{name} has been removed{or_else}: waiting for it");
                self.link = None;
            }
            // The last status stands. The kernel's counters are totals, so the next answer has
            // the drops and the carrier changes of this time too.
            Err(_) => {}
        }
        self.link.is_some()
    }

    /// Logs when queries begin to fail, and when they work again.
    fn log_query_error(&mut self, error: Option<Errno>) {
        let (name, error) = (&self.name, error.filter(|&errno| errno != Errno::ENODEV));
        match (std::mem::replace(&mut self.query_error, error), error) {
            (None, Some(errno)) => warn!(
                "cannot ask about {name} ({errno}): its carrier and its drops are unknown for now; \
                 the capture goes on, and the sensor keeps asking"
            ),
            (Some(_), None) => info!("the kernel answers about {name} again"),
            _ => {}
        }
    }

    fn attach_again(&mut self, now: Time, receiver: Receiver<'_>) {
        let answer = self.netlink.link_named(&self.name);
        self.log_query_error(answer.err());
        let Ok(status) = answer else { return };
        self.status = status;
        let attach_error = self.attach(receiver).err().map(|error| format!("{error:#}"));
        if let Some(attach_error) = &attach_error {
            self.next_query = now + RETRY_INTERVAL;
            if *attach_error != self.last_error {
                warn!("{attach_error}; the sensor keeps trying");
            }
        }
        self.last_error = attach_error.unwrap_or_default();
    }
}

fn no_such_interface(name: &str) -> Error {
    let names: Vec<String> = if_nameindex()
        .iter()
        .flatten()
        .take(MAX_NAMES_LISTED)
        .map(|interface| interface.name().to_string_lossy().into_owned())
        .collect();
    anyhow!("there is no interface {name:?}: choose from `ip link` ({})", names.join(", "))
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_netlink_error_changes_nothing() {
        // This is no socket, so each query fails and nothing is attached.
        let null = || OwnedFd::from(File::open("/dev/null").unwrap());
        let mut interface = Interface::find("lo", &CaptureConfig::default()).unwrap();
        interface.netlink = Netlink::on(null());
        (interface.link, interface.was_up) = (Some(null()), Some(true));
        interface.status.has_carrier = true;

        let program = null();
        let receiver = Receiver::Program { fd: program.as_fd(), has_frags: true };
        let changes = interface.changes(Time(1), receiver);
        assert_eq!(interface.query_error, Some(Errno::ENOTSOCK));
        assert!(interface.link.is_some() && !changes.went_down && !changes.was_lost);

        interface.link = None;
        let changes = interface.changes(Time(1) + STATUS_INTERVAL, receiver);
        assert!(interface.link.is_none() && !changes.came_up);
    }
}
