//! Drops the capabilities that were needed only to open the capture.

use anyhow::{Context, Result};
use caps::{CapSet, Capability, CapsHashSet};

/// Call this before starting any thread: each thread inherits its own copy of the capabilities.
pub fn drop_all_but(kept: &[Capability]) -> Result<()> {
    restrict(kept.iter().copied().collect()).context(
        "cannot drop capabilities; if a system call filter is in force, allow capset and prctl",
    )
}

fn restrict(kept: CapsHashSet) -> Result<()> {
    // Shrinking the bounding set needs CAP_SETPCAP. With `no_new_privs`, `exec` cannot use the set.
    nix::sys::prctl::set_no_new_privs()?;
    if caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)? {
        for &capability in caps::read(None, CapSet::Bounding)?.difference(&kept) {
            caps::drop(None, CapSet::Bounding, capability)?;
        }
    }
    // Clearing the inheritable set also clears the ambient set.
    caps::clear(None, CapSet::Inheritable)?;
    let kept = &kept & &caps::read(None, CapSet::Effective)?;
    caps::set(None, CapSet::Effective, &kept)?;
    Ok(caps::set(None, CapSet::Permitted, &kept)?)
}
