//! Hands whole frames to the AF_XDP sockets.

use aya_ebpf::Global;
use aya_ebpf::helpers::generated::bpf_xdp_adjust_meta;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, XskMap};
use aya_ebpf::programs::XdpContext;
use sensor_ebpf::maps::{Cpu, Port, Stamp};
use sensor_ebpf::{Frame, Piece};

use crate::barrier::opaque;
use crate::packet::Packet;
use crate::{SETTINGS, ring};

const REMEMBERED_DATAGRAMS: u32 = 1 << 12;

#[unsafe(no_mangle)]
static STAMPS: Global<u32> = Global::new(1);

// The loader sets both sizes.
#[map]
static PORTS: HashMap<u32, Port> = HashMap::with_max_entries(1, 0);
#[map]
static SOCKETS: XskMap = XskMap::with_max_entries(1, 0);

/// Recent multicast datagrams whose first fragment was UM's. A later one does not say whose it is.
#[map]
static DATAGRAMS: Array<[u32; 4]> = Array::with_max_entries(REMEMBERED_DATAGRAMS, 0);

/// The socket that can take this frame, or [`Cpu::NO_SOCKET`].
#[inline(always)]
pub fn find(context: &XdpContext) -> u64 {
    // SAFETY: the context is the one that the program was called with.
    let (interface, queue) =
        unsafe { ((*context.ctx).ingress_ifindex, (*context.ctx).rx_queue_index) };
    let Some(port) = PORTS.get_ptr(interface) else { return Cpu::NO_SOCKET };
    // SAFETY: a removed entry stays valid until the program returns.
    let port = unsafe { &*port };
    if queue >= port.queues || Packet::new(context).wire_len() > port.longest_frame as usize {
        return Cpu::NO_SOCKET;
    }
    u64::from(port.first_socket + queue)
}

/// Gives the frame's verdict. Nothing of the frame may be read after this.
#[inline(always)]
pub fn redirect(context: &XdpContext, socket: u64) -> u32 {
    const LEN: usize = size_of::<Stamp>();
    // SAFETY: as in `find`. A driver that has no metadata refuses.
    if STAMPS.load() != 0 && unsafe { bpf_xdp_adjust_meta(context.ctx, -(LEN as i32)) } == 0 {
        let stamp = Stamp::new(ring::now());
        let at = opaque(context.metadata());
        if opaque(at + LEN) <= context.data() {
            // SAFETY: the bytes lie in the metadata, which is the program's to write.
            unsafe { (at as *mut Stamp).write(stamp) };
        }
    }
    let verdict = SETTINGS.load().verdict;
    SOCKETS.redirect(socket as u32, verdict.into()).unwrap_or(verdict)
}

#[inline(always)]
pub fn remember(piece: &Piece) {
    if let Some(entry) = entry(piece) {
        let [source, destination, id] = piece.datagram;
        // SAFETY: a map value. A race between CPUs costs at most a datagram's later fragments.
        unsafe { entry.write_volatile([source, destination, id, 0]) };
    }
}

#[inline(always)]
pub fn recalls(piece: &Piece) -> bool {
    let Some(entry) = entry(piece) else { return false };
    // SAFETY: as in `remember`.
    let (held, [source, destination, id]) = (unsafe { &*entry }, piece.datagram);
    (held[0] ^ source) | (held[1] ^ destination) | (held[2] ^ id) == 0
}

#[inline(always)]
fn entry(piece: &Piece) -> Option<*mut [u32; 4]> {
    let [source, destination, id] = piece.datagram;
    let mixed = (source.rotate_left(16) ^ destination ^ id).wrapping_mul(0x9e37_79b1);
    DATAGRAMS.get_ptr_mut(mixed >> (u32::BITS - REMEMBERED_DATAGRAMS.ilog2()))
}
