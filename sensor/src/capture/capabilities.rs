//! The capabilities that live capture needs. Checking first gives a clearer error than `EPERM`.

use anyhow::{Result, ensure};
use caps::Capability::{self, CAP_BPF, CAP_NET_ADMIN, CAP_NET_RAW, CAP_PERFMON, CAP_SYS_ADMIN};

pub const FOR_XDP: &[Capability] = &[CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN, CAP_NET_RAW];
pub const FOR_AF_PACKET: &[Capability] = &[CAP_NET_RAW];

/// The names of those of `needed` that this thread lacks.
pub fn missing(needed: &[Capability]) -> Result<Vec<String>> {
    let held = caps::read(None, caps::CapSet::Effective)?;
    let is_implied = |it| matches!(it, CAP_BPF | CAP_PERFMON) && held.contains(&CAP_SYS_ADMIN);
    let missing = needed.iter().copied().filter(|&it| !held.contains(&it) && !is_implied(it));
    Ok(missing.map(|it| it.to_string()).collect())
}

/// Whether `operation` works without the capabilities for BPF. They are back afterwards.
pub fn works_without_bpf(operation: impl FnOnce() -> bool) -> Result<bool> {
    let held = caps::read(None, caps::CapSet::Effective)?;
    let fewer = held.iter().copied().filter(|it| !matches!(it, CAP_BPF | CAP_SYS_ADMIN));
    caps::set(None, caps::CapSet::Effective, &fewer.collect())?;
    let works = operation();
    caps::set(None, caps::CapSet::Effective, &held)?;
    Ok(works)
}

pub fn check(needed: &[Capability]) -> Result<()> {
    // If the capabilities cannot be read, go on and let the kernel decide.
    let missing = missing(needed).unwrap_or_default().join(", ");
    let names: Vec<_> = needed.iter().map(|it| it.to_string().to_lowercase()).collect();
    let fallback = match needed == FOR_AF_PACKET {
        true => "",
        false => "; or use --capture af-packet, which needs only CAP_NET_RAW",
    };
    ensure!(
        missing.is_empty(),
        "live capture lacks privileges ({missing}): run as root, or grant them with \
         `setcap {}=ep` on the binary{fallback}",
        names.join(",")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probe_runs_without_cap_bpf_and_gives_it_back() {
        let has = |it| caps::has_cap(None, caps::CapSet::Effective, it).unwrap();
        let before = [CAP_BPF, CAP_SYS_ADMIN].map(has);
        assert!(!works_without_bpf(|| has(CAP_BPF) || has(CAP_SYS_ADMIN)).unwrap());
        assert!(works_without_bpf(|| true).unwrap());
        assert_eq!([CAP_BPF, CAP_SYS_ADMIN].map(has), before);
    }
}
