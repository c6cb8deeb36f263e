//! Where the daemon's threads run, and which gives way to which.

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Tries it, and leaves the thread as it was. An isolated CPU is in no thread's set until asked for.
pub fn check(cpu: usize) -> Result<()> {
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

/// Lets the sensing go first wherever it shares a CPU with the calling thread, which keeps about a
/// tenth of that CPU. A scrape of a large plant otherwise takes half, and the rings overflow.
#[allow(unsafe_code, reason = "nix has no call for this")]
pub fn give_way() {
    const NICER_BY: i32 = 10;
    // SAFETY: neither takes a pointer. On Linux the process's id names its main thread, and 0 the
    // calling one. Raising the value needs no privilege.
    unsafe {
        let usual = libc::getpriority(libc::PRIO_PROCESS, std::process::id());
        libc::setpriority(libc::PRIO_PROCESS, 0, usual + NICER_BY);
    }
}
