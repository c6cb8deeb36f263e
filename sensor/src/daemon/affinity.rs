//! The CPU affinity and the priority of the daemon's threads.

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Checks that each of the threads can have a CPU, from `first` on.
pub fn check_all(first: usize, threads: usize) -> Result<()> {
    let last = first.saturating_add(threads - 1);
    match (first..=last).try_for_each(check) {
        Err(error) if threads > 1 => Err(error.context(format!(
            "{threads} threads need CPUs {first} to {last}, so lower capture.cpu or the threads"
        ))),
        result => result,
    }
}

/// Checks that a thread can run on `cpu`, by pinning this one and undoing that. Reading the current
/// affinity would not do, because it leaves out isolated CPUs.
fn check(cpu: usize) -> Result<()> {
    let before = sched_getaffinity(THIS_THREAD).context("cannot ask for this thread's CPUs")?;
    pin(cpu)?;
    Ok(sched_setaffinity(THIS_THREAD, &before)?)
}

/// Keeps the calling thread on `cpu`.
pub fn pin(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    ensure!(
        only.set(cpu).and_then(|()| sched_setaffinity(THIS_THREAD, &only)).is_ok(),
        "cannot run on CPU {cpu}: set capture.cpu to one that `lscpu -e` shows online, and that \
         this process's cpuset allows"
    );
    Ok(())
}

/// Makes the calling thread nicer, so that it gets about a tenth of a CPU that it shares with the
/// capture. Otherwise a large scrape of the metrics takes half, and the rings overflow.
#[allow(unsafe_code, reason = "nix has no call for this")]
pub fn lower_priority() {
    const NICER_BY: i32 = 10;
    // SAFETY: neither call takes a pointer. On Linux the process's id names its main thread, and 0
    // names the calling thread. Raising the nice value needs no privilege.
    unsafe {
        let usual = libc::getpriority(libc::PRIO_PROCESS, std::process::id());
        libc::setpriority(libc::PRIO_PROCESS, 0, usual + NICER_BY);
    }
}
