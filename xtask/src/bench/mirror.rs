//! A veth pair in a network namespace with no way out, and a CPU to send from.

use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use aya::maps::MapInfo;
use aya::programs::{ProgramInfo, loaded_programs};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, unshare};
use nix::unistd::Pid;
use serde_json::Value;

use super::process;
use crate::tool;

/// The end of the pair that is watched.
pub const MIRROR: &str = "mirror";
/// The end that sends.
pub const SWITCH: &str = "switch";
/// The sending end of a second pair, which nobody watches.
pub const CONTROL: &str = "control";

/// The CPUs in the main thread's affinity mask.
static CPUS: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(Pid::this()).unwrap_or_default();
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect()
});

/// Runs `work` in a new network namespace, on every CPU but the first, which is for the sender.
pub fn inside<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    tool::require(&[("ip", "iproute2")])?;
    ensure!(CPUS.len() > 1, "these rows need two CPUs");
    on_cpus(&CPUS[1..], || {
        unshare(CloneFlags::CLONE_NEWNET).context("these rows need root")?;
        // With IPv6 on, the kernel sends frames of its own. The write fails if it has no IPv6.
        let _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        ip("link set lo up")?;
        for (receiving, sending) in [(MIRROR, SWITCH), ("unwatched", CONTROL)] {
            ip(&format!("link add {receiving} up type veth peer name {sending}"))?;
            ip(&format!("link set {sending} up"))?;
        }
        work()
    })
}

pub fn on_senders_cpu<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_cpus(&CPUS[..1], work)
}

fn on_cpus<T: Send>(cpus: &[usize], work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pinned = || {
        let mut set = CpuSet::new();
        cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
        sched_setaffinity(Pid::from_raw(0), &set)?;
        work()
    };
    let outcome = std::thread::scope(|scope| scope.spawn(pinned).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn ip(arguments: &str) -> Result<Vec<u8>> {
    tool::output(Command::new("ip").args(arguments.split(' ')))
}

/// The XDP program that is attached to the mirror.
pub fn program() -> Result<ProgramInfo> {
    let links: Value = serde_json::from_slice(&ip(&format!("-json link show {MIRROR}"))?)?;
    let id = &links[0]["xdp"]["prog"]["id"];
    loaded_programs().flatten().find(|program| *id == program.id()).context("no XDP program")
}

/// The MiB that the kernel accounts to that program's maps.
pub fn map_memory() -> Result<f64> {
    let size = |id| {
        let map = MapInfo::from_id(id)?.fd()?;
        let facts =
            std::fs::read_to_string(format!("/proc/self/fdinfo/{}", map.as_fd().as_raw_fd()))?;
        let bytes = process::field(&facts, "memlock").and_then(process::leading_number);
        Ok(bytes.context("a map of unknown size")? / f64::from(1 << 20))
    };
    program()?.map_ids()?.context("the kernel lists no maps")?.into_iter().map(size).sum()
}

/// Hands `items` to `deliver` in small batches, at no more than `rate` a second.
pub fn pace<T>(
    items: &mut [T],
    rate: f64,
    mut deliver: impl FnMut(&mut [T]) -> Result<()>,
) -> Result<()> {
    const BATCH: usize = 64;
    let start = Instant::now();
    for (nth, batch) in items.chunks_mut(BATCH).enumerate() {
        let due = Duration::from_secs_f64((nth * BATCH) as f64 / rate);
        std::thread::sleep(due.saturating_sub(start.elapsed()));
        deliver(batch)?;
    }
    Ok(())
}
