//! Asks for capabilities by name, before the kernel refuses with a bare error number.

use anyhow::{Result, ensure};

const ADVICE: &str = "run as root, or grant them with \
    `setcap cap_bpf,cap_perfmon,cap_net_admin,cap_net_raw=ep` on the binary";

const SYS_ADMIN: u64 = 1 << 21;

/// Each capability, and the bits of which any one will do.
const NEEDED: [(&str, u64); 4] = [
    ("CAP_BPF", 1 << 39 | SYS_ADMIN),
    ("CAP_PERFMON", 1 << 38 | SYS_ADMIN),
    ("CAP_NET_ADMIN", 1 << 12),
    ("CAP_NET_RAW", 1 << 13),
];

pub fn check() -> Result<()> {
    // If they cannot be read, the kernel has the last word.
    let held = effective().unwrap_or(u64::MAX);
    let missing: Vec<&str> =
        NEEDED.iter().filter(|(_, bits)| held & bits == 0).map(|(name, _)| *name).collect();
    ensure!(missing.is_empty(), "live capture lacks privileges ({}): {ADVICE}", missing.join(", "));
    Ok(())
}

fn effective() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/thread-self/status").ok()?;
    let bits = status.lines().find_map(|line| line.strip_prefix("CapEff:"))?;
    u64::from_str_radix(bits.trim(), 16).ok()
}
