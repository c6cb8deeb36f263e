//! The capabilities that live capture needs. Checking first gives a clearer error than `EPERM`.

use anyhow::{Result, ensure};
use caps::Capability::{self, CAP_BPF, CAP_NET_ADMIN, CAP_NET_RAW, CAP_PERFMON, CAP_SYS_ADMIN};

pub const NEEDED: [Capability; 4] = [CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN, CAP_NET_RAW];

/// The names of the needed capabilities that this thread lacks.
pub fn missing() -> Result<Vec<String>> {
    let held = caps::read(None, caps::CapSet::Effective)?;
    let is_implied = |it| matches!(it, CAP_BPF | CAP_PERFMON) && held.contains(&CAP_SYS_ADMIN);
    let missing = NEEDED.into_iter().filter(|&it| !held.contains(&it) && !is_implied(it));
    Ok(missing.map(|it| it.to_string()).collect())
}

pub fn check() -> Result<()> {
    // If the capabilities cannot be read, go on and let the kernel decide.
    let missing = missing().unwrap_or_default().join(", ");
    ensure!(
        missing.is_empty(),
        "live capture lacks privileges ({missing}): run as root, or grant them with \
         `setcap cap_bpf,cap_perfmon,cap_net_admin,cap_net_raw=ep` on the binary"
    );
    Ok(())
}
