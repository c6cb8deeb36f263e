//! The checks that need no interface.

use anyhow::{Context, Result};
use caps::CapSet;
use caps::Capability::{CAP_BPF, CAP_NET_ADMIN, CAP_NET_RAW, CAP_PERFMON, CAP_SYS_ADMIN};

use super::Check;
use crate::capture::xdp::Live;
use crate::config::Config;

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
    let no_interfaces: &[String] = &[];
    Ok(match Live::open(no_interfaces, &Config::default()) {
        Ok(_) => Check::ok("kernel", format!("{linux} accepts the XDP program")),
        Err(refusal) => Check::failure("kernel", format!("{linux}: {refusal:#}")),
    })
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
