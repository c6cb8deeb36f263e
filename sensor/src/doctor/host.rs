//! The checks that need no interface.

use std::io;

use anyhow::{Context, Result};
use aya::EbpfLoader;
use aya::programs::{Program, ProgramError};
use caps::CapSet;
use caps::Capability::{CAP_BPF, CAP_NET_ADMIN, CAP_NET_RAW, CAP_PERFMON, CAP_SYS_ADMIN};

use super::Check;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../capture/xdp/program.o");

pub fn capabilities() -> Result<Check> {
    let held = caps::read(None, CapSet::Effective).context("cannot read the capabilities")?;
    let needed = [CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN, CAP_NET_RAW];
    let implied = |it| matches!(it, CAP_BPF | CAP_PERFMON) && held.contains(&CAP_SYS_ADMIN);
    let missing: Vec<String> = needed
        .into_iter()
        .filter(|&it| !held.contains(&it) && !implied(it))
        .map(|it| it.to_string())
        .collect();
    Ok(if missing.is_empty() {
        Check::ok("capabilities", needed.map(|it| it.to_string()).join(", "))
    } else {
        Check::failure("capabilities", format!("this process lacks {}", missing.join(", ")))
            .mend("run it with sudo; the packaged service is given its own")
    })
}

/// Vendors backport, so the version proves nothing: the kernel is given the program itself.
pub fn kernel(is_privileged: bool) -> Result<Check> {
    let system = nix::sys::utsname::uname()?;
    let linux = format!("Linux {}", system.release().to_string_lossy());
    if !is_privileged {
        return Ok(Check::warning(
            "kernel",
            format!("{linux}, not tried without the capabilities"),
        ));
    }
    let Err(error) = load() else {
        return Ok(Check::ok("kernel", format!("{linux} accepts the XDP program")));
    };
    // The whole of a load error is the verifier's log.
    let cause = match error.downcast_ref() {
        Some(ProgramError::LoadError { io_error, .. }) => Some(io_error),
        _ => error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()),
    };
    Ok(if cause.and_then(io::Error::raw_os_error) == Some(libc::EPERM) {
        Check::failure("kernel", format!("{linux} does not let this process load BPF"))
            .mend("run outside any user namespace, and allow the bpf system call")
    } else {
        let cause = cause.map_or_else(|| error.to_string(), io::Error::to_string);
        Check::failure("kernel", format!("{linux} refuses the XDP program: {cause}"))
            .mend("use Linux 5.18 or later, or a kernel with XDP multi-buffer backported")
    })
}

/// With maps of one entry, and attached to nothing.
fn load() -> Result<()> {
    let mut object = EbpfLoader::new().btf(None).load(OBJECT)?;
    for (_, program) in object.programs_mut() {
        if let Program::Xdp(program) = program {
            program.load()?;
        }
    }
    Ok(())
}

/// Only the host's own network namespace has the setting.
pub fn jit() -> Option<Check> {
    let setting = std::fs::read_to_string("/proc/sys/net/core/bpf_jit_enable").ok()?;
    Some(match setting.trim() {
        "0" => Check::warning("jit", "BPF is interpreted, which is much slower")
            .mend("sysctl -w net.core.bpf_jit_enable=1"),
        _ => Check::ok("jit", "BPF is compiled to machine code"),
    })
}
