//! Captures whole frames through AF_XDP. A frame that no socket can take goes through the rings, as
//! with plain XDP, so it is still counted.

mod queue;
mod socket;

use std::net::IpAddr;
use std::ops::Range;

use anyhow::{Context, Error, Result, anyhow, bail};
use aya::maps::{MapData, XskMap};
use nix::errno::Errno;
use nix::net::if_::if_indextoname;
use queue::RxQueue;
use sensor_ebpf::maps::SocketRange;
use socket::{BindOptions, CHUNK_BYTES, CHUNK_PAYLOAD, XdpSocket};
use tracing::{info, warn};

use super::AyaPod;
use super::frame_queue::FrameQueue;
use super::interface::Interface;
use super::program::{Program, SocketRangeMap};
use crate::capture::netlink;
use crate::config::CaptureConfig;

/// A driver in zero-copy mode fills its own receive ring from these chunks.
const MIN_CHUNKS: usize = 1024;
/// An Ethernet header and three tags.
const MAX_HEADER_LEN: u32 = 26;

/// The interfaces whose frames the program redirects.
pub struct SocketMaps {
    map: SocketRangeMap,
    /// Keeps the socket map open, and so keeps its entries.
    _sockets: XskMap<MapData>,
    /// In the order of the interfaces, each with the index that it had at the start.
    open: Vec<Option<(u32, SocketRange)>>,
}

/// Fails if the host seems to use one of the interfaces.
pub fn check_unused(interfaces: &[Interface], config: &CaptureConfig) -> Result<()> {
    for interface in interfaces.iter().filter(|_| !config.allow_interface_address) {
        // The user may have given an alternative name.
        refuse_address(&if_indextoname(interface.status.index)?.to_string_lossy())?;
    }
    Ok(())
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

impl SocketMaps {
    /// The program must be attached: some drivers offer zero-copy only then.
    pub fn open(
        program: &mut Program,
        interfaces: &[Interface],
        queue_counts: &[u32],
        config: &CaptureConfig,
    ) -> Result<(SocketMaps, Vec<Box<dyn FrameQueue>>)> {
        let (mut map, mut sockets) = program.take_socket_maps()?;
        let chunks = chunks_each(config.umem_bytes, queue_counts.iter().sum());
        let (mut queues, mut open) = (Vec::new(), Vec::new());
        for (interface, &count) in interfaces.iter().zip(queue_counts) {
            let name = &interface.name;
            let is_jumbo = interface.status.mtu + MAX_HEADER_LEN > CHUNK_PAYLOAD;
            let options = BindOptions {
                interface: interface.status.index,
                chunks,
                must_copy: interface.is_generic,
                wants_chains: is_jumbo,
            };
            let mut range = SocketRange {
                first_socket: queues.len() as u32,
                queues: count,
                max_frame_len: u32::MAX,
            };
            let mut zero_copy = 0;
            for number in 0..count {
                let socket =
                    XdpSocket::bind(&options, number).map_err(|it| explain(it, name, number))?;
                zero_copy += u32::from(socket.is_zero_copy());
                range.max_frame_len = range.max_frame_len.min(socket.max_frame_len);
                sockets.set(queues.len() as u32, socket.rx.as_raw_fd(), 0)?;
                queues.push(Box::new(RxQueue::new(socket)) as Box<dyn FrameQueue>);
            }
            map.insert(options.interface, AyaPod(range), 0)?;
            open.push(Some((options.interface, range)));
            let mode = match zero_copy {
                0 => "copy mode".to_owned(),
                all if all == count => "zero-copy mode".to_owned(),
                some => format!("zero-copy mode on {some}, else copy mode"),
            };
            info!("AF_XDP on {name} in {mode}; receive queues: {count}, of {chunks} frames each");
            if is_jumbo && range.max_frame_len == CHUNK_PAYLOAD {
                warn!(
                    "on {name}, frames over {CHUNK_PAYLOAD} bytes need Linux 6.6 to come through AF_XDP"
                );
            }
        }
        Ok((SocketMaps { map, _sockets: sockets, open }, queues))
    }

    /// Stops using a removed interface's sockets, and returns the numbers of their queues. New
    /// sockets would need capabilities that were dropped.
    pub fn close(&mut self, nth: usize, name: &str) -> Result<Option<Range<usize>>> {
        let Some((index, range)) = self.open[nth].take() else { return Ok(None) };
        self.map.remove(&index).context("cannot update the XDP program's interfaces")?;
        warn!("{name} goes on with plain XDP once it is back: restart for AF_XDP");
        Ok(Some(range.first_socket as usize..(range.first_socket + range.queues) as usize))
    }
}

/// The largest power of two that keeps `queues` queues within the budget.
fn chunks_each(budget: usize, queues: u32) -> u32 {
    1 << (budget / queues.max(1) as usize / CHUNK_BYTES as usize).max(MIN_CHUNKS).ilog2()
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
