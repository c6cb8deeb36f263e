//! The blocks that a packet socket shares with the kernel. The kernel fills them in turn, and hands
//! each over when it is full or its time is up.
#![allow(unsafe_code, reason = "the memory is shared with the kernel")]

use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{SOL_PACKET, tpacket_block_desc, tpacket_hdr_v1, tpacket_req3};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::socket::setsockopt;
use nix::{setsockopt_impl, sockopt_impl};

use crate::capture::packet_socket;

sockopt_impl!(Version, SetOnly, SOL_PACKET, libc::PACKET_VERSION, libc::c_int);
sockopt_impl!(ReceiveRing, SetOnly, SOL_PACKET, libc::PACKET_RX_RING, tpacket_req3);

/// A frame that is longer than a block is cut off.
pub const BLOCK_BYTES: usize = 64 << 10;
/// The kernel hands over a block after this time, however little is in it. So a shorter time makes
/// the ring last less long while the daemon is held up.
const BLOCK_TIMEOUT_MILLIS: u32 = 8;

pub const BLOCK_HEADER_AT: usize = offset_of!(tpacket_block_desc, hdr);
const STATUS_AT: usize = BLOCK_HEADER_AT + offset_of!(tpacket_hdr_v1, block_status);
pub const FRAMES_AT: usize = BLOCK_HEADER_AT + offset_of!(tpacket_hdr_v1, num_pkts);

pub struct Ring {
    pub socket: OwnedFd,
    memory: MmapRaw,
    pub blocks: usize,
    /// The oldest block that has not gone back to the kernel.
    first: usize,
    /// How many blocks from `first` on have been collected.
    held: usize,
}

impl Ring {
    pub fn open(blocks: usize) -> nix::Result<Ring> {
        let socket = packet_socket::open()?;
        setsockopt(&socket, Version, &(libc::tpacket_versions::TPACKET_V3 as libc::c_int))?;
        // On a kernel that lacks this option, the reader skips outgoing frames.
        let _ = setsockopt(&socket, packet_socket::IgnoreOutgoing, &true);
        let request = tpacket_req3 {
            tp_block_size: BLOCK_BYTES as u32,
            tp_block_nr: blocks as u32,
            // Frames have no fixed size in this version, but the kernel checks these two.
            tp_frame_size: BLOCK_BYTES as u32,
            tp_frame_nr: blocks as u32,
            tp_retire_blk_tov: BLOCK_TIMEOUT_MILLIS,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        setsockopt(&socket, ReceiveRing, &request)?;
        let memory = MmapOptions::new().len(blocks * BLOCK_BYTES).map_raw(&socket);
        let memory = memory.map_err(|error| Errno::try_from(error).unwrap_or(Errno::ENOMEM))?;
        Ok(Ring { socket, memory, blocks, first: 0, held: 0 })
    }

    pub fn held(&self) -> usize {
        self.held
    }

    /// The blocks that the kernel has handed over, collected or not.
    pub fn handed_over(&self) -> usize {
        let is_ours = |&nth: &usize| {
            self.word(nth, STATUS_AT).load(Ordering::Acquire) & libc::TP_STATUS_USER != 0
        };
        self.held + (self.held..self.blocks).take_while(is_ours).count()
    }

    /// Takes the blocks that have been handed over. Returns whether later frames are in the ring.
    pub fn collect(&mut self) -> bool {
        self.held = self.handed_over();
        self.held < self.blocks && self.word(self.held, FRAMES_AT).load(Ordering::Acquire) > 0
    }

    /// The `nth` of the collected blocks.
    #[inline]
    pub fn block(&self, nth: usize) -> &[u8] {
        assert!(nth < self.held);
        // SAFETY: the block is inside the mapping. The kernel does not write to it until
        // `release_first`, which needs this borrow to end.
        unsafe { std::slice::from_raw_parts(self.start_of(nth), BLOCK_BYTES) }
    }

    pub fn release_first(&mut self) {
        assert!(self.held > 0);
        // The kernel clears the count only when it begins the block. `collect` may look sooner.
        self.word(0, FRAMES_AT).store(0, Ordering::Relaxed);
        self.word(0, STATUS_AT).store(libc::TP_STATUS_KERNEL, Ordering::Release);
        (self.first, self.held) = ((self.first + 1) % self.blocks, self.held - 1);
    }

    #[inline]
    fn start_of(&self, nth: usize) -> *mut u8 {
        let block = self.first + nth;
        let block = if block < self.blocks { block } else { block - self.blocks };
        self.memory.as_mut_ptr().wrapping_add(block * BLOCK_BYTES)
    }

    fn word(&self, nth: usize, at: usize) -> &AtomicU32 {
        assert!(nth < self.blocks);
        // SAFETY: `at` is an aligned field in the header of a block, which is inside the mapping.
        unsafe { AtomicU32::from_ptr(self.start_of(nth).add(at).cast()) }
    }
}
