//! `capture.cpu`.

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
