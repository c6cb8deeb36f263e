//! Development tasks: `cargo xtask --help`.

mod ebpf;

use std::path::Path;

use clap::Parser;

/// Development tasks of lbt-sensor.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed object of the XDP program
    Ebpf(ebpf::Args),
}

fn main() -> anyhow::Result<()> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?;
    match Task::parse() {
        Task::Ebpf(args) => ebpf::run(&args, &workspace),
    }
}
