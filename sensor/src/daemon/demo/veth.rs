//! The demo through real XDP, on a veth pair in a network namespace that has no name and no way
//! out. Only this process refers to it, so it ends with the process, however that ends.

use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use caps::Capability;
use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{self, MsgFlags};
use sensor_core::engine::Plant;
use sensor_core::report::Report;

use crate::capture::packet_socket;
use crate::capture::xdp::LiveCapture;
use crate::config::Config;
use crate::daemon::input::{EngineParts, PacketInput, Progress, RunningInput};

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
    live: LiveCapture,
    socket: OwnedFd,
}

struct RunningVeth {
    live: Box<dyn RunningInput>,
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
        let socket = packet_socket::open().context("cannot open a packet socket")?;
        packet_socket::bind(&socket, if_nametoindex(SENDING_END)?, 0)
            .context("cannot bind a packet socket")?;
        Ok(Veth {
            live: LiveCapture::open(&[SENSING_END.to_owned()], config, config.threads())?,
            socket,
        })
    }
}

impl PacketInput for Veth {
    fn start(self: Box<Self>, parts: EngineParts) -> Result<Box<dyn RunningInput>> {
        let Veth { live, socket } = *self;
        let live = PacketInput::start(Box::new(live), parts)?;
        let sender =
            thread::Builder::new().name("demo-sender".to_owned()).spawn(move || send(&socket));
        Ok(Box::new(RunningVeth {
            live,
            sender: Some(sender.context("cannot start the demo's traffic")?),
        }))
    }

    fn capabilities(&self) -> Vec<Capability> {
        self.live.capabilities()
    }
}

impl RunningInput for RunningVeth {
    fn next_report(&mut self) -> Result<(Report, Progress)> {
        if let Some(sender) = self.sender.take_if(|sender| sender.is_finished()) {
            let cause = sender.join().map_or("the sender panicked", Errno::desc);
            bail!("cannot send the demo's traffic: {cause}; try --in-process");
        }
        self.live.next_report()
    }

    fn last_report(&mut self) -> Result<Report> {
        self.live.last_report()
    }

    fn plant(&mut self) -> &mut Plant {
        self.live.plant()
    }
}

/// Runs `ip`, which takes less code than netlink. It inherits this thread's network namespace.
fn ip(arguments: &[&str]) -> Result<()> {
    let output =
        Command::new("ip").args(arguments).output().context("cannot run iproute2's `ip`")?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`ip {}` failed: {}", arguments.join(" "), stderr.trim());
    Ok(())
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
