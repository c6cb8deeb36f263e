//! The checks that need no interface.

use anyhow::{Context, Result};

use super::Check;
use crate::capture::capabilities;
use crate::capture::xdp::LiveCapture;
use crate::config::Config;

pub fn capabilities() -> Result<Check> {
    let missing = capabilities::missing().context("cannot read the capabilities")?;
    Ok(if missing.is_empty() {
        Check::ok("capabilities", capabilities::NEEDED.map(|it| it.to_string()).join(", "))
    } else {
        Check::failure("capabilities", format!("this process lacks {}", missing.join(", ")))
            .fix("run it with sudo; the packaged service is given its own")
    })
}

/// Loads the program as a test. Vendors backport features, so the kernel's version proves nothing.
pub fn kernel(is_privileged: bool) -> Result<Check> {
    let system = nix::sys::utsname::uname()?;
    let linux = format!("Linux {}", system.release().to_string_lossy());
    if !is_privileged {
        let found = format!("{linux}, not tried without the capabilities");
        return Ok(Check::warning("kernel", found));
    }
    Ok(match LiveCapture::open(&[], &Config::default(), None) {
        Ok(_) => Check::ok("kernel", format!("{linux} accepts the XDP program")),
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
