//! What the links thread holds in the kernel: the XDP program with its maps, or packet sockets.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;

use crate::capture::xdp::af_xdp::SocketMaps;
use crate::capture::xdp::interface::Receiver;
use crate::capture::xdp::program::Program;
use crate::capture::xdp::session_map::SessionMap;

pub enum Kernel {
    Xdp(Box<Xdp>),
    /// In the order of the interfaces.
    PacketSockets(Vec<OwnedFd>),
}

pub struct Xdp {
    pub program: Program,
    /// `None` with plain XDP.
    pub socket_maps: Option<SocketMaps>,
    pub sessions: SessionMap,
}

impl Kernel {
    pub fn xdp(&mut self) -> Option<&mut Xdp> {
        match self {
            Kernel::Xdp(xdp) => Some(xdp),
            Kernel::PacketSockets(_) => None,
        }
    }

    /// What takes the frames of the `nth` interface.
    pub fn receiver(&self, nth: usize) -> Result<Receiver<'_>> {
        match self {
            Kernel::Xdp(xdp) => xdp.program.receiver(),
            Kernel::PacketSockets(sockets) => Ok(Receiver::PacketSocket(sockets[nth].as_fd())),
        }
    }
}
