//! Development tasks: `cargo xtask --help`.

mod bench;
mod ebpf;
mod package;
mod score;
mod tool;
mod vm;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

/// Development tasks of lbt-sensor.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure speed and memory against peers, and print a table
    Bench(bench::Args),
    /// The part of `bench --rows af-xdp` that runs in the QEMU guest
    #[command(hide = true)]
    BenchInGuest(bench::Args),
    /// Rebuild the committed object of the XDP program
    Ebpf(ebpf::Args),
    /// Build a statically linked binary, and a .deb and an .rpm of it
    Package(package::Args),
    /// Score the verdicts on seeded plants against the ground truth, and print a table
    Score(score::Args),
    /// Boot Debian 12 in QEMU, and check the packaged service or run a command there
    Vm(vm::Args),
}

fn main() -> ExitCode {
    run(Task::parse()).map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> anyhow::Result<()> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?;
    match task {
        Task::Bench(args) => bench::run(&args, &workspace),
        Task::BenchInGuest(args) => bench::in_guest(&args, &workspace),
        Task::Ebpf(args) => ebpf::run(&args, &workspace),
        Task::Package(args) => package::run(&args, &workspace),
        Task::Score(args) => score::run(&args, &workspace),
        Task::Vm(args) => vm::run(&args, &workspace),
    }
}
