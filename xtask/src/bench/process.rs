//! The time and the memory that other programs take.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// How long a process took, in nanoseconds.
#[derive(Clone, Copy)]
pub struct Times {
    pub wall: f64,
    /// User and system time of all threads.
    pub cpu: f64,
}

impl Times {
    pub fn per(self, frames: u64) -> Times {
        Times { wall: self.wall / frames as f64, cpu: self.cpu / frames as f64 }
    }
}

/// Runs a command that must succeed.
pub fn time(command: &mut Command) -> Result<Times> {
    let name =
        Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    let cpu_so_far = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        anyhow::Ok((usage.user_time() + usage.system_time()).num_microseconds())
    };
    let (cpu_before, start) = (cpu_so_far()?, Instant::now());
    let ended = command.output().with_context(|| format!("cannot run {name}"))?;
    let (took, cpu) = (start.elapsed(), cpu_so_far()? - cpu_before);
    let complaint = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "{name} failed ({}): {}", ended.status, complaint.trim());
    // If the CPU time is far below the elapsed time, the machine was busy with something else.
    eprintln!("  {name}: {} ms, {} ms of CPU", took.as_millis(), cpu / 1000);
    Ok(Times { wall: took.as_nanos() as f64, cpu: cpu as f64 * 1e3 })
}

/// A child that ends when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Process> {
        let child = command.spawn();
        Ok(Process(child.with_context(|| format!("cannot run {:?}", command.get_program()))?))
    }

    /// CPU time so far, in nanoseconds, of the threads whose name starts with `threads`.
    pub fn cpu(&self, threads: &str) -> Result<f64> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.0.id()))?;
        let times = tasks.flatten().filter_map(|task| {
            let read = |file| fs::read_to_string(task.path().join(file)).ok();
            read("comm").filter(|name| name.starts_with(threads))?;
            leading_number(&read("schedstat")?)
        });
        times.reduce(|sum, time| sum + time).with_context(|| format!("no thread {threads}"))
    }

    /// Peak resident memory so far, in MiB. `getrusage` would include the parent's at the fork.
    pub fn peak_memory(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let kib = field(&status, "VmHWM").and_then(leading_number);
        Ok(kib.context("the process has ended")? / 1024.0)
    }

    pub fn succeed(&mut self) -> Result<()> {
        let status = self.0.wait()?;
        ensure!(status.success(), "the process failed ({status})");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a command that must succeed, and returns the last peak memory that was read, in MiB.
pub fn peak_memory(command: &mut Command) -> Result<f64> {
    let mut process = Process::start(command)?;
    let mut peak = process.peak_memory()?;
    while let Ok(so_far) = process.peak_memory() {
        peak = so_far;
        std::thread::sleep(Duration::from_millis(1));
    }
    process.succeed()?;
    Ok(peak)
}

/// The value of a `name: value` line, as in `/proc`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().strip_prefix(':')?.trim()))
}

pub fn leading_number(text: &str) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok()
}
