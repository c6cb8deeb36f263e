//! The demo through real XDP, on a veth pair in a network namespace that has no name and no way
//! out. Only this process refers to it, so it ends with the process, however that ends.

use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use caps::Capability;
use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType};

use crate::capture::xdp::Live;
use crate::config::Config;
use crate::daemon::input::{EngineSink, PacketInput, Progress};

const SENDING_END: &str = "demo-switch";
const SENSING_END: &str = "demo-mirror";

/// Only a short-lived thread enters the namespace. The sockets that it opens stay in it, and keep
/// it alive.
pub fn through_xdp(config: &Config) -> Result<Box<dyn PacketInput>> {
    let veth = thread::scope(|scope| scope.spawn(|| Veth::in_new_namespace(config)).join())
        .map_err(|_| anyhow!("setting up the namespace panicked"))??;
    Ok(Box::new(veth))
}

struct Veth {
    live: Live,
    socket: OwnedFd,
    sender: Option<JoinHandle<Errno>>,
}

impl Veth {
    fn in_new_namespace(config: &Config) -> Result<Veth> {
        unshare(CloneFlags::CLONE_NEWNET).map_err(|errno| match errno {
            Errno::EPERM => anyhow!("a network namespace takes root"),
            _ => anyhow!("cannot make a network namespace: {}", errno.desc()),
        })?;
        ip(&["link", "add", SENDING_END, "type", "veth", "peer", "name", SENSING_END])?;
        for end in [SENDING_END, SENSING_END] {
            ip(&["link", "set", end, "up"])?;
        }
        let socket = packet_socket(SENDING_END).context("cannot open a packet socket")?;
        Ok(Veth { live: Live::open(&[SENSING_END.to_owned()], config)?, socket, sender: None })
    }

    /// Not before the first interval, when somebody empties the rings.
    fn start(&self) -> Result<JoinHandle<Errno>> {
        let socket = self.socket.try_clone()?;
        Ok(thread::Builder::new().name("demo-sender".to_owned()).spawn(move || send(&socket))?)
    }
}

impl PacketInput for Veth {
    fn feed_interval(&mut self, sink: &mut EngineSink) -> Result<Progress> {
        if self.sender.is_none() {
            self.sender = Some(self.start().context("cannot start the demo's traffic")?);
        }
        if let Some(sender) = self.sender.take_if(|sender| sender.is_finished()) {
            let cause = sender.join().map_or("the sender panicked", Errno::desc);
            bail!("cannot send the demo's traffic: {cause}; try --in-process");
        }
        self.live.feed_interval(sink)
    }

    fn capabilities(&self) -> Vec<Capability> {
        self.live.capabilities()
    }
}

/// A child process starts in the namespace of the thread that spawns it.
fn ip(arguments: &[&str]) -> Result<()> {
    let output =
        Command::new("ip").args(arguments).output().context("cannot run iproute2's `ip`")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`ip {}` failed: {}", arguments.join(" "), complaint.trim());
    Ok(())
}

/// It has no protocol, so it receives nothing.
fn packet_socket(interface: &str) -> Result<OwnedFd> {
    let address = getifaddrs()?
        .filter(|entry| entry.interface_name == interface)
        .find_map(|entry| entry.address?.as_link_addr().copied())
        .context("the interface has no link address")?;
    let socket =
        socket::socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    socket::bind(socket.as_raw_fd(), &address)?;
    Ok(socket)
}

/// Returns only if sending fails.
fn send(socket: &OwnedFd) -> Errno {
    let start = Instant::now();
    for (offset, frame) in super::traffic() {
        thread::sleep(offset.saturating_sub(start.elapsed()));
        match socket::send(socket.as_raw_fd(), &frame, MsgFlags::empty()) {
            // A full queue loses the frame, as a mirror would.
            Ok(_) | Err(Errno::ENOBUFS) => {}
            Err(errno) => return errno,
        }
    }
    unreachable!("the traffic has no end")
}
