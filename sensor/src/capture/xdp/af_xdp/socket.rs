//! One AF_XDP socket, and the memory (UMEM) that its frames arrive in.
#![allow(unsafe_code, reason = "the memory is shared with the kernel")]

use std::num::NonZeroU32;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use memmap2::{MmapMut, MmapRaw};
use nix::errno::Errno;
use nix::sys::socket::getsockopt;
use nix::{getsockopt_impl, sockopt_impl};
use sensor_ebpf::maps::Stamp;
use xdpilone::xdp::{SockAddrXdp, XdpDesc};
use xdpilone::{DeviceQueue, IfInfo, RingRx, SocketConfig, Umem, UmemConfig};

sockopt_impl!(XdpOptions, GetOnly, libc::SOL_XDP, libc::XDP_OPTIONS, u32);

pub const CHUNK: u32 = 2048;
/// What the kernel's headroom leaves of a chunk.
pub const ROOM: u32 = CHUNK - 256;
/// The kernel chains 17 buffers at least.
const LONGEST_CHAIN: u32 = 17 * ROOM;
/// The kernel frees a queue some time after its last socket has closed, as in a restart.
const REBIND_PATIENCE: Duration = Duration::from_secs(3);

pub struct Plan {
    pub interface: u32,
    /// A power of two.
    pub chunks: u32,
    /// In generic mode the driver knows nothing of XDP.
    pub must_copy: bool,
    /// Whether a frame may need several chunks. Some drivers give up zero-copy for that.
    pub wants_chains: bool,
}

pub struct Socket {
    pub rx: RingRx,
    device: DeviceQueue,
    pub chunks: u32,
    pub longest_frame: u32,
    /// Declared last, so that it is unmapped after the rings are closed.
    memory: MmapRaw,
}

fn errno(error: xdpilone::Errno) -> Errno {
    Errno::from_raw(error.get_raw().abs())
}

impl Socket {
    /// The kernel takes zero-copy if the driver has it.
    pub fn bind(plan: &Plan, queue: u32) -> nix::Result<Socket> {
        let mut socket = Socket::unbound(plan, queue)?;
        let mut all = (0..plan.chunks).map(|chunk| u64::from(chunk) * u64::from(CHUNK)).collect();
        socket.give(&mut all);
        let flags = libc::XDP_USE_NEED_WAKEUP | if plan.must_copy { libc::XDP_COPY } else { 0 };
        let address = SockAddrXdp {
            flags,
            ifindex: plan.interface,
            queue_id: queue,
            ..SockAddrXdp::default()
        };
        if plan.wants_chains {
            match socket.bind_to(SockAddrXdp { flags: flags | libc::XDP_USE_SG, ..address }) {
                // Before Linux 6.6.
                Err(Errno::EINVAL) => {}
                bound => return bound.map(|()| Socket { longest_frame: LONGEST_CHAIN, ..socket }),
            }
        }
        socket.bind_to(address).map(|()| socket)
    }

    fn unbound(plan: &Plan, queue: u32) -> nix::Result<Socket> {
        let mut memory = MmapMut::map_anon(plan.chunks as usize * CHUNK as usize)
            .map_err(|error| Errno::try_from(error).unwrap_or(Errno::ENOMEM))?;
        let config = UmemConfig {
            // Room for every chunk, however late the kernel says which it has taken.
            fill_size: 2 * plan.chunks,
            // Nothing is sent, but binding needs one.
            complete_size: 1,
            frame_size: CHUNK,
            ..UmemConfig::default()
        };
        let area = NonNull::from(&mut memory[..]);
        // SAFETY: the area is page-aligned, and lives as long as the rings that point into it.
        let umem = unsafe { Umem::new(config, area) }.map_err(errno)?;
        let mut interface = IfInfo::invalid();
        interface.from_ifindex(plan.interface).map_err(errno)?;
        interface.set_queue(queue);
        let socket = xdpilone::Socket::with_shared(&interface, &umem).map_err(errno)?;
        let device = umem.fq_cq(&socket).map_err(errno)?;
        let rings = SocketConfig { rx_size: NonZeroU32::new(plan.chunks), ..Default::default() };
        let rx = umem.rx_tx(&socket, &rings).and_then(|user| user.map_rx()).map_err(errno)?;
        Ok(Socket { rx, device, chunks: plan.chunks, longest_frame: ROOM, memory: memory.into() })
    }

    /// The crate fixes the flags with the rings, and so could not try others.
    fn bind_to(&self, address: SockAddrXdp) -> nix::Result<()> {
        let (start, len) = (Instant::now(), size_of_val(&address) as libc::socklen_t);
        loop {
            // SAFETY: the pointer and the length are those of a `sockaddr_xdp`.
            let status =
                unsafe { libc::bind(self.rx.as_raw_fd(), (&raw const address).cast(), len) };
            match Errno::result(status) {
                Err(Errno::EBUSY) if start.elapsed() < REBIND_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(50));
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    pub fn is_zero_copy(&self) -> bool {
        getsockopt(&self.fd(), XdpOptions).is_ok_and(|it| it & libc::XDP_OPTIONS_ZEROCOPY != 0)
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the ring keeps the descriptor open.
        unsafe { BorrowedFd::borrow_raw(self.rx.as_raw_fd()) }
    }

    /// The frames that the kernel had no chunk or no place for, since the start.
    pub fn dropped(&self) -> nix::Result<u64> {
        let statistics = self.device.statistics_v2().map_err(errno)?;
        Ok(statistics.rx_dropped + statistics.rx_ring_full)
    }

    /// Gives the kernel chunks to fill, and wakes a driver that has run out.
    pub fn give(&mut self, chunks: &mut Vec<u64>) {
        while !chunks.is_empty() {
            let mut fill = self.device.fill(chunks.len() as u32);
            let taken = fill.insert(chunks.iter().copied());
            fill.commit();
            if chunks.drain(..taken as usize).len() == 0 {
                break;
            }
        }
        if self.device.needs_wakeup() {
            self.device.wake();
        }
    }

    /// # Safety
    /// `descriptor` must come from this socket, and its chunk must not be back in the fill ring.
    #[inline]
    pub unsafe fn bytes(&self, descriptor: &XdpDesc) -> &[u8] {
        let (at, len) = (descriptor.addr as usize, descriptor.len as usize);
        assert!(at + len <= self.memory.len());
        // SAFETY: the bytes are inside the mapping. The kernel does not write the chunk until
        // `refill`, which needs this borrow to end.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(at), len) }
    }

    /// Reads the timestamp before a frame, and clears it so that the next frame cannot inherit it.
    /// # Safety
    /// The same as for [`Self::bytes`].
    #[inline]
    pub unsafe fn take_stamp(&mut self, descriptor: &XdpDesc) -> Option<u64> {
        let end = descriptor.addr as usize;
        assert!(end <= self.memory.len());
        let at = end.checked_sub(size_of::<Stamp>())?;
        // SAFETY: the bytes are inside the mapping, in a chunk that the kernel is not using.
        let bytes = unsafe {
            self.memory.as_mut_ptr().add(at).cast::<[u8; size_of::<Stamp>()]>().replace([0; _])
        };
        bytemuck::cast::<_, Stamp>(bytes).at()
    }
}
