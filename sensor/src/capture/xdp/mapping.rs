//! Memory that is shared with the kernel.
#![allow(unsafe_code, reason = "mapping memory")]

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

pub struct Mapping {
    pub start: NonNull<c_void>,
    pub len: usize,
}

// SAFETY: a mapping belongs to no thread, and each of its users keeps to its own part of it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn of(map: BorrowedFd<'_>, len: usize, access: ProtFlags) -> nix::Result<Mapping> {
        let length = NonZeroUsize::new(len).ok_or(Errno::EINVAL)?;
        // SAFETY: the kernel picks an unused address, and refuses a length beyond the map.
        let start = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, map, 0) }?;
        Ok(Mapping { start, len })
    }

    pub fn zeroed(len: usize) -> nix::Result<Mapping> {
        let length = NonZeroUsize::new(len).ok_or(Errno::EINVAL)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap_anonymous(None, length, access, MapFlags::MAP_PRIVATE) }?;
        Ok(Mapping { start, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: all that pointed into it is gone. The kernel holds the pages that it still uses.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}
