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
use sensor_ebpf::maps::Timestamp;
use xdpilone::xdp::{SockAddrXdp, XdpDesc};
use xdpilone::{DeviceQueue, IfInfo, RingRx, SocketConfig, Umem, UmemConfig};

sockopt_impl!(XdpOptions, GetOnly, libc::SOL_XDP, libc::XDP_OPTIONS, u32);

pub const CHUNK_BYTES: u32 = 2048;
/// The bytes of a chunk that are left for the frame, after the kernel's headroom.
pub const CHUNK_PAYLOAD: u32 = CHUNK_BYTES - 256;
/// The kernel allows at least 17 buffers for one frame.
const MAX_CHAINED_LEN: u32 = 17 * CHUNK_PAYLOAD;
/// The kernel frees a queue some time after its last socket has closed, as in a restart.
const REBIND_TIMEOUT: Duration = Duration::from_secs(3);

pub struct BindOptions {
    pub interface: u32,
    /// A power of two.
    pub chunks: u32,
    /// Set in generic mode, where the driver cannot do zero-copy.
    pub must_copy: bool,
    /// Whether a frame may need several chunks. Some drivers give up zero-copy for that.
    pub wants_chains: bool,
}

pub struct XdpSocket {
    pub rx: RingRx,
    device: DeviceQueue,
    pub chunks: u32,
    pub max_frame_len: u32,
    /// Declared last, so that it is unmapped after the rings are closed.
    memory: MmapRaw,
}

fn errno(error: xdpilone::Errno) -> Errno {
    Errno::from_raw(error.get_raw().abs())
}

impl XdpSocket {
    /// Binds to one receive queue. The kernel chooses zero-copy if the driver supports it.
    pub fn bind(options: &BindOptions, queue: u32) -> nix::Result<XdpSocket> {
        let mut socket = XdpSocket::unbound(options, queue)?;
        let mut all =
            (0..options.chunks).map(|chunk| u64::from(chunk) * u64::from(CHUNK_BYTES)).collect();
        socket.refill(&mut all);
        let flags = libc::XDP_USE_NEED_WAKEUP | if options.must_copy { libc::XDP_COPY } else { 0 };
        let address = SockAddrXdp {
            flags,
            ifindex: options.interface,
            queue_id: queue,
            ..SockAddrXdp::default()
        };
        if options.wants_chains {
            match socket.bind_to(SockAddrXdp { flags: flags | libc::XDP_USE_SG, ..address }) {
                // Linux before 6.6 does not know the flag, so bind without it.
                Err(Errno::EINVAL) => {}
                bound => {
                    return bound.map(|()| XdpSocket { max_frame_len: MAX_CHAINED_LEN, ..socket });
                }
            }
        }
        socket.bind_to(address).map(|()| socket)
    }

    fn unbound(options: &BindOptions, queue: u32) -> nix::Result<XdpSocket> {
        let mut memory = MmapMut::map_anon(options.chunks as usize * CHUNK_BYTES as usize)
            .map_err(|error| Errno::try_from(error).unwrap_or(Errno::ENOMEM))?;
        let config = UmemConfig {
            // Room for every chunk, however late the kernel says which it has taken.
            fill_size: 2 * options.chunks,
            // Nothing is sent, but binding needs a completion ring.
            complete_size: 1,
            frame_size: CHUNK_BYTES,
            ..UmemConfig::default()
        };
        let area = NonNull::from(&mut memory[..]);
        // SAFETY: the area is page-aligned, and lives as long as the rings that point into it.
        let umem = unsafe { Umem::new(config, area) }.map_err(errno)?;
        let mut interface = IfInfo::invalid();
        interface.from_ifindex(options.interface).map_err(errno)?;
        interface.set_queue(queue);
        let socket = xdpilone::Socket::with_shared(&interface, &umem).map_err(errno)?;
        let device = umem.fq_cq(&socket).map_err(errno)?;
        let rings = SocketConfig { rx_size: NonZeroU32::new(options.chunks), ..Default::default() };
        let rx = umem.rx_tx(&socket, &rings).and_then(|user| user.map_rx()).map_err(errno)?;
        Ok(XdpSocket {
            rx,
            device,
            chunks: options.chunks,
            max_frame_len: CHUNK_PAYLOAD,
            memory: memory.into(),
        })
    }

    /// xdpilone's own bind takes its flags when the rings are made, so it cannot retry with others.
    fn bind_to(&self, address: SockAddrXdp) -> nix::Result<()> {
        let (start, len) = (Instant::now(), size_of_val(&address) as libc::socklen_t);
        loop {
            // SAFETY: the pointer and the length are those of a `sockaddr_xdp`.
            let status =
                unsafe { libc::bind(self.rx.as_raw_fd(), (&raw const address).cast(), len) };
            match Errno::result(status) {
                Err(Errno::EBUSY) if start.elapsed() < REBIND_TIMEOUT => {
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

    /// The frames dropped since the start, for lack of a free chunk or of room in the RX ring.
    pub fn dropped(&self) -> nix::Result<u64> {
        let statistics = self.device.statistics_v2().map_err(errno)?;
        Ok(statistics.rx_dropped + statistics.rx_ring_full)
    }

    /// Gives the kernel chunks to fill, and wakes a driver that has run out.
    pub fn refill(&mut self, chunks: &mut Vec<u64>) {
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
    pub unsafe fn take_timestamp(&mut self, descriptor: &XdpDesc) -> Option<u64> {
        let end = descriptor.addr as usize;
        assert!(end <= self.memory.len());
        let at = end.checked_sub(size_of::<Timestamp>())?;
        // SAFETY: the bytes are inside the mapping, in a chunk that the kernel is not using.
        let bytes = unsafe {
            self.memory.as_mut_ptr().add(at).cast::<[u8; size_of::<Timestamp>()]>().replace([0; _])
        };
        bytemuck::cast::<_, Timestamp>(bytes).at()
    }
}
