//! Redirects whole frames to the AF_XDP sockets.

use aya_ebpf::Global;
use aya_ebpf::helpers::generated::bpf_xdp_adjust_meta;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, XskMap};
use aya_ebpf::programs::XdpContext;
use sensor_ebpf::maps::{CpuState, SocketRange, Timestamp};
use sensor_ebpf::{Frame, IpFragment};

use crate::barrier::opaque;
use crate::xdp_frame::XdpFrame;
use crate::{SETTINGS, ring};

const REMEMBERED_DATAGRAMS: u32 = 1 << 12;

#[unsafe(no_mangle)]
static STAMPS: Global<u32> = Global::new(1);

// The loader sets both sizes.
#[map]
static PORTS: HashMap<u32, SocketRange> = HashMap::with_max_entries(1, 0);
#[map]
static SOCKETS: XskMap = XskMap::with_max_entries(1, 0);

/// Recent multicast datagrams whose first fragment was UM's. Later fragments are looked up here.
#[map]
static DATAGRAMS: Array<[u32; 4]> = Array::with_max_entries(REMEMBERED_DATAGRAMS, 0);

/// The socket that can take this frame, or [`CpuState::NO_SOCKET`].
#[inline(always)]
pub fn find(context: &XdpContext) -> u64 {
    // SAFETY: the context is the one that the program was called with.
    let (interface, queue) =
        unsafe { ((*context.ctx).ingress_ifindex, (*context.ctx).rx_queue_index) };
    let Some(sockets) = PORTS.get_ptr(interface) else { return CpuState::NO_SOCKET };
    // SAFETY: a removed entry stays valid until the program returns.
    let sockets = unsafe { &*sockets };
    if queue >= sockets.queues || XdpFrame::new(context).wire_len() > sockets.max_frame_len as usize
    {
        return CpuState::NO_SOCKET;
    }
    u64::from(sockets.first_socket + queue)
}

/// Returns the XDP action. This invalidates every pointer into the frame.
#[inline(always)]
pub fn redirect(context: &XdpContext, socket: u64) -> u32 {
    const LEN: usize = size_of::<Timestamp>();
    // SAFETY: as in `find`. A driver that has no metadata refuses.
    if STAMPS.load() != 0 && unsafe { bpf_xdp_adjust_meta(context.ctx, -(LEN as i32)) } == 0 {
        let timestamp = Timestamp::new(ring::now());
        let at = opaque(context.metadata());
        if opaque(at + LEN) <= context.data() {
            // SAFETY: the bytes lie in the metadata, which is the program's to write.
            unsafe { (at as *mut Timestamp).write(timestamp) };
        }
    }
    let verdict = SETTINGS.load().verdict;
    SOCKETS.redirect(socket as u32, verdict.into()).unwrap_or(verdict)
}

#[inline(always)]
pub fn remember(fragment: &IpFragment) {
    if let Some(entry) = entry(fragment) {
        let [source, destination, id] = fragment.datagram;
        // SAFETY: a map value. A race between CPUs costs at most a datagram's later fragments.
        unsafe { entry.write_volatile([source, destination, id, 0]) };
    }
}

#[inline(always)]
pub fn is_remembered(fragment: &IpFragment) -> bool {
    let Some(entry) = entry(fragment) else { return false };
    // SAFETY: as in `remember`.
    let (held, [source, destination, id]) = (unsafe { &*entry }, fragment.datagram);
    (held[0] ^ source) | (held[1] ^ destination) | (held[2] ^ id) == 0
}

#[inline(always)]
fn entry(fragment: &IpFragment) -> Option<*mut [u32; 4]> {
    let [source, destination, id] = fragment.datagram;
    let mixed = (source.rotate_left(16) ^ destination ^ id).wrapping_mul(0x9e37_79b1);
    DATAGRAMS.get_ptr_mut(mixed >> (u32::BITS - REMEMBERED_DATAGRAMS.ilog2()))
}
