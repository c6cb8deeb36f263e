//! Raw BPF calls: the floor program, which is the cheapest useful XDP program, and test runs.
#![allow(unsafe_code, reason = "aya loads only objects, and runs only what it has loaded")]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;

const MAP_CREATE: i32 = 0;
const PROG_LOAD: i32 = 5;
const PROG_TEST_RUN: i32 = 10;
const LINK_CREATE: i32 = 28;

pub const XDP_DROP: i32 = 1;
pub const XDP_PASS: i32 = 2;

/// # Safety
/// `attributes` must be the start of `bpf_attr` for `command`, and its pointers valid.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> nix::Result<i32> {
    // SAFETY: as the caller promises. The kernel takes the rest of `bpf_attr` as zero.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) };
    Errno::result(result as i32)
}

/// # Safety
/// As for [`bpf`], and `command` must give a new descriptor.
unsafe fn create<T>(command: i32, mut attributes: T) -> nix::Result<OwnedFd> {
    // SAFETY: as the caller promises.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, &mut attributes)?)) }
}

/// The opcode, the registers as `source << 4 | destination`, an offset and a constant.
#[repr(C)]
struct Instruction(u8, u8, i16, i32);

/// An XDP program that only counts on its own CPU and reads the clock.
pub fn floor(verdict: i32) -> Result<OwnedFd> {
    const PERCPU_ARRAY: u32 = 6;
    const XDP: u32 = 6;
    #[repr(C)]
    struct Load {
        program_type: u32,
        length: u32,
        instructions: u64,
        license: u64,
    }
    // SAFETY: the words are the map's type, the sizes of a key and a value, and its entries.
    let counter = unsafe { create(MAP_CREATE, [PERCPU_ARRAY, 4, 8, 1]) }.context("no BPF map")?;
    let instructions = [
        Instruction(0x62, 0x0a, -4, 0), // *(u32 *)(r10 - 4) = 0
        Instruction(0xbf, 0xa2, 0, 0),  // r2 = r10
        Instruction(0x07, 0x02, 0, -4), // r2 += -4
        Instruction(0x18, 0x11, 0, counter.as_raw_fd()), // r1 = counter
        Instruction(0, 0, 0, 0),
        Instruction(0x85, 0, 0, 1),    // r0 = bpf_map_lookup_elem(r1, r2)
        Instruction(0x15, 0, 3, 0),    // if r0 == 0 skip 3
        Instruction(0x79, 0x01, 0, 0), // r1 = *(u64 *)r0
        Instruction(0x07, 0x01, 0, 1), // r1 += 1
        Instruction(0x7b, 0x10, 0, 0), // *(u64 *)r0 = r1
        Instruction(0x85, 0, 0, 5),    // bpf_ktime_get_ns()
        Instruction(0xb7, 0, 0, verdict), // r0 = verdict
        Instruction(0x95, 0, 0, 0),    // exit
    ];
    let load = Load {
        program_type: XDP,
        length: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: c"Dual MIT/GPL".as_ptr() as u64,
    };
    // SAFETY: both pointers outlive the call.
    unsafe { create(PROG_LOAD, load) }.context("cannot load the floor program")
}

/// Attaches a program in driver mode, until the descriptor is closed.
pub fn attach(program: BorrowedFd<'_>, interface: &str) -> Result<OwnedFd> {
    const AS_XDP: u32 = 37;
    const DRIVER_MODE: u32 = 4;
    let index = nix::net::if_::if_nametoindex(interface)?;
    // SAFETY: the words are the start of `link_create`, and none is a pointer.
    unsafe { create(LINK_CREATE, [program.as_raw_fd() as u32, index, AS_XDP, DRIVER_MODE]) }
        .context("cannot attach the floor program")
}

/// Runs a program on a frame that goes nowhere. Returns the kernel's nanoseconds for each run.
pub fn test_run(program: BorrowedFd<'_>, frame: &[u8], repeat: u32) -> Result<f64> {
    /// The `test` member of `bpf_attr`, up to the last field that the kernel writes.
    #[repr(C)]
    #[derive(Default)]
    struct Test {
        program: i32,
        verdict: u32,
        size_in: u32,
        size_out: u32,
        data_in: u64,
        data_out: u64,
        repeat: u32,
        duration: u32,
    }
    let mut test = Test {
        program: program.as_raw_fd(),
        size_in: frame.len() as u32,
        data_in: frame.as_ptr() as u64,
        repeat,
        ..Test::default()
    };
    // SAFETY: the one pointer is to `size_in` bytes, which the kernel only reads.
    unsafe { bpf(PROG_TEST_RUN, &mut test) }.context("the test run failed")?;
    Ok(test.duration.into())
}
