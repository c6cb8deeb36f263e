//! Whole frames through AF_XDP. A frame that no socket can take goes up through the rings, as
//! with plain XDP, so it still counts.

mod queue;
mod socket;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use aya::maps::{MapData, XskMap};
use nix::errno::Errno;
use nix::net::if_::if_indextoname;
pub use queue::{Queue, wait_for_frames};
use sensor_ebpf::maps::Port;
use socket::{CHUNK, Plan, ROOM, Socket};
use tracing::{info, warn};

use super::Plain;
use super::interface::Interface;
use super::program::{PortMap, Program};
use crate::capture::ethtool::Ethtool;
use crate::capture::netlink;
use crate::config::CaptureConfig;

/// A driver in zero-copy mode keeps its own ring stocked from them.
const FEWEST_CHUNKS: usize = 1024;
/// An Ethernet header and three tags.
const FRAMING: u32 = 26;
/// A chunk holds one frame, so a queue fills far sooner than a ring does.
pub const LONGEST_BUSY_SLEEP: Duration = Duration::from_millis(2);

/// The interfaces whose frames the program redirects.
pub struct Ports {
    map: PortMap,
    /// Holds the map's entries.
    _sockets: XskMap<MapData>,
    /// In the order of the interfaces, each with the index that it had at the start.
    open: Vec<Option<(u32, Port)>>,
}

/// The receive queues of each interface. It refuses one that the host seems to use.
pub fn survey(interfaces: &[Interface], config: &CaptureConfig) -> Result<Vec<u32>> {
    let survey = |interface: &Interface| {
        // It may have been given by an alternative name.
        let name = if_indextoname(interface.status.index)?;
        if !config.allow_interface_address {
            refuse_address(&name.to_string_lossy())?;
        }
        Ok(Ethtool::open(&name.to_string_lossy())?.all_receive_queues().unwrap_or(1).max(1))
    };
    interfaces.iter().map(survey).collect()
}

fn refuse_address(name: &str) -> Result<()> {
    let addresses = netlink::addresses(name).context("cannot list the host's addresses")?;
    // Every interface gives itself an IPv6 link-local address.
    let is_automatic = |it: &IpAddr| matches!(it, IpAddr::V6(it) if it.is_unicast_link_local());
    if let Some(address) = addresses.iter().find(|it| !is_automatic(it)) {
        bail!(
            "{name} has the address {address}, and AF_XDP would take its Ultra Messaging traffic \
             away from this host: use a dedicated port or --capture xdp, or set \
             capture.allow_interface_address = true"
        );
    }
    Ok(())
}

impl Ports {
    /// The program must be attached: some drivers offer zero-copy only then.
    pub fn open(
        program: &mut Program,
        interfaces: &[Interface],
        queue_counts: &[u32],
        config: &CaptureConfig,
    ) -> Result<(Ports, Vec<Queue>)> {
        let (mut map, mut sockets) = program.take_socket_maps()?;
        let chunks = chunks_each(config.umem_bytes, queue_counts.iter().sum());
        let (mut queues, mut open) = (Vec::new(), Vec::new());
        for (interface, &count) in interfaces.iter().zip(queue_counts) {
            let name = &interface.name;
            let is_jumbo = interface.status.mtu + FRAMING > ROOM;
            let plan = Plan {
                interface: interface.status.index,
                chunks,
                must_copy: interface.is_generic,
                wants_chains: is_jumbo,
            };
            let mut port =
                Port { first_socket: queues.len() as u32, queues: count, longest_frame: u32::MAX };
            let mut zero_copy = 0;
            for number in 0..count {
                let socket = Socket::bind(&plan, number).map_err(|it| explain(it, name, number))?;
                zero_copy += u32::from(socket.is_zero_copy());
                port.longest_frame = port.longest_frame.min(socket.longest_frame);
                sockets.set(queues.len() as u32, socket.rx.as_raw_fd(), 0)?;
                queues.push(Queue::new(socket));
            }
            map.insert(plan.interface, Plain(port), 0)?;
            open.push(Some((plan.interface, port)));
            let mode = match zero_copy {
                0 => "copy mode".to_owned(),
                all if all == count => "zero-copy mode".to_owned(),
                some => format!("zero-copy mode on {some}, else copy mode"),
            };
            info!("AF_XDP on {name} in {mode}; receive queues: {count}, of {chunks} frames each");
            if is_jumbo && port.longest_frame == ROOM {
                warn!("on {name}, frames over {ROOM} bytes need Linux 6.6 to come through AF_XDP");
            }
        }
        Ok((Ports { map, _sockets: sockets, open }, queues))
    }

    /// An interface's sockets end with it, and opening others takes a capability that is gone.
    pub fn close(&mut self, nth: usize, name: &str, queues: &mut [Queue]) -> Result<()> {
        if let Some((index, port)) = self.open[nth].take() {
            self.map.remove(&index).context("cannot update the XDP program's interfaces")?;
            let own = &mut queues[port.first_socket as usize..][..port.queues as usize];
            own.iter_mut().for_each(|queue| queue.is_retired = true);
            warn!("{name} goes on with plain XDP once it is back: restart for AF_XDP");
        }
        Ok(())
    }
}

/// The largest power of two that keeps `queues` queues within the budget.
fn chunks_each(budget: usize, queues: u32) -> u32 {
    1 << (budget / queues.max(1) as usize / CHUNK as usize).max(FEWEST_CHUNKS).ilog2()
}

fn explain(errno: Errno, name: &str, queue: u32) -> Error {
    let remedy = match errno {
        Errno::ENOBUFS | Errno::ENOMEM => {
            "lower capture.umem_bytes, or raise the limit on locked memory (`ulimit -l`, or \
             LimitMEMLOCK= under systemd)"
        }
        Errno::EBUSY => "stop the program that has a socket on it",
        Errno::EAFNOSUPPORT => "allow the address family AF_XDP, or use --capture xdp",
        _ => "see dmesg, or use --capture xdp",
    };
    anyhow!("cannot open an AF_XDP socket on queue {queue} of {name} ({errno}): {remedy}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn queues_share_the_budget_down_to_a_floor() {
        let chunks = [1, 6, 128].map(|queues| super::chunks_each(64 << 20, queues));
        assert_eq!(chunks, [32_768, 4096, 1024]);
    }
}
