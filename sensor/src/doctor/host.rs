//! The checks that need no interface.

use anyhow::{Context, Result};

use super::Check;
use crate::capture::capabilities;
use crate::capture::xdp::{self, LiveCapture};
use crate::config::Config;

pub fn capabilities(uses_xdp: bool) -> Result<Check> {
    let needed = if uses_xdp { capabilities::FOR_XDP } else { capabilities::FOR_AF_PACKET };
    let missing = capabilities::missing(needed).context("cannot read the capabilities")?;
    if missing.is_empty() {
        let names: Vec<_> = needed.iter().map(ToString::to_string).collect();
        return Ok(Check::ok("capabilities", names.join(", ")));
    }
    let fallback = if uses_xdp { "; --capture af-packet needs only CAP_NET_RAW" } else { "" };
    Ok(Check::failure("capabilities", format!("this process lacks {}", missing.join(", ")))
        .fix(format!("run it with sudo; the packaged service is given its own{fallback}")))
}

/// Opens a capture as a test. Vendors backport features, so the kernel's version proves nothing.
pub fn kernel(is_privileged: bool, uses_xdp: bool) -> Result<Check> {
    let system = nix::sys::utsname::uname()?;
    let linux = format!("Linux {}", system.release().to_string_lossy());
    if !is_privileged {
        let found = format!("{linux}, not tried without the capabilities");
        return Ok(Check::warning("kernel", found));
    }
    let config = Config::default();
    let (trial, success) = if uses_xdp {
        (LiveCapture::open(&[], &config, None).map(drop), "accepts the XDP program")
    } else {
        (xdp::try_packet_ring(), "gives a packet socket with a ring")
    };
    Ok(match trial {
        Ok(()) => Check::ok("kernel", format!("{linux} {success}")),
        Err(refusal) => Check::failure("kernel", format!("{linux}: {refusal:#}")),
    })
}

/// Only the host's own network namespace has the setting.
pub fn jit() -> Option<Check> {
    let setting = std::fs::read_to_string("/proc/sys/net/core/bpf_jit_enable").ok()?;
    Some(match setting.trim() {
        "0" => Check::warning("jit", "BPF is interpreted, which is much slower")
            .fix("sysctl -w net.core.bpf_jit_enable=1"),
        _ => Check::ok("jit", "BPF is compiled to machine code"),
    })
}
