//! Runs the packaged service, the system tests or any command on one of Debian's kernels, in QEMU.

mod guest;
mod service;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::tool;
pub use guest::{Guest, JOB_FOLDER, is_guest};

#[derive(clap::Args)]
pub struct Args {
    /// Check a package of this binary, in place of a static release build
    #[arg(long, value_name = "PATH", conflicts_with_all = ["tests", "command"])]
    binary: Option<PathBuf>,
    /// Run the system tests, with what follows -- as their arguments
    #[arg(long)]
    tests: bool,
    /// Boot Debian 11's Linux 5.10, which has no XDP frags, in place of Debian 12's 6.1
    #[arg(long)]
    old_kernel: bool,
    /// Fail if the guest has not reported by then
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
    /// Run this as root, in the guest's read-only view of the workspace
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(args: &Args, workspace: &Path) -> Result<()> {
    let guest = Guest::prepare(workspace, Duration::from_secs(args.timeout))?;
    let guest = if args.old_kernel { guest.with_old_kernel() } else { guest };
    let mut command = args.command.clone();
    if args.tests {
        let build = ["test", "--locked", "--no-run", "--test=system"];
        command.insert(0, tool::executable(tool::cargo(workspace).args(build), "system")?.into());
    }
    if command.is_empty() {
        return service::check(&guest, workspace, args.binary.as_deref());
    }
    guest.run(&command)
}
