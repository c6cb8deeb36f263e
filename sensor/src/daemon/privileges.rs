//! Gives up what only opening the source needed.

use anyhow::{Context, Result};
use caps::{CapSet, Capability, CapsHashSet};

/// Capabilities belong to a thread and pass to those it starts, so this comes before any starts.
pub fn drop_all_but(kept: &[Capability]) -> Result<()> {
    restrict(kept.iter().copied().collect()).context(
        "cannot drop capabilities; if a system call filter is in force, allow capset and prctl",
    )
}

fn restrict(kept: CapsHashSet) -> Result<()> {
    // Without CAP_SETPCAP the bounding set cannot shrink, but with this nothing can draw on it.
    nix::sys::prctl::set_no_new_privs()?;
    if caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)? {
        for &capability in caps::read(None, CapSet::Bounding)?.difference(&kept) {
            caps::drop(None, CapSet::Bounding, capability)?;
        }
    }
    // The ambient set goes with the inheritable one.
    caps::clear(None, CapSet::Inheritable)?;
    let kept = &kept & &caps::read(None, CapSet::Effective)?;
    caps::set(None, CapSet::Effective, &kept)?;
    Ok(caps::set(None, CapSet::Permitted, &kept)?)
}
