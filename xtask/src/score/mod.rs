//! `cargo xtask score`: the sensor's verdicts against the simulator's ground truth.

mod scoring;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::tool;
use scoring::Programs;

#[derive(clap::Args)]
pub struct Args {
    /// How many random plants (simulated UM networks) to score
    #[arg(long, value_name = "N", default_value_t = 1000)]
    plants: u32,
    /// The seed of the first plant. The others follow it
    #[arg(long, value_name = "S", default_value_t = 1)]
    first_seed: u32,
    /// The sensor to score [default: a release build of this checkout]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// A build of this checkout to simulate with [default: a release build, made now]
    #[arg(long, value_name = "PATH")]
    simulator: Option<PathBuf>,
    /// Keep each plant's files in a folder under this one. Meant for --plants 1
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

pub fn run(args: &Args, workspace: &Path) -> Result<()> {
    let simulator = tool::sensor_binary(args.simulator.as_deref(), workspace)?;
    let sensor = tool::find(args.binary.as_ref().unwrap_or(&simulator))?;
    let first = u64::from(args.first_seed);
    let seeds = first..first + u64::from(args.plants);
    let score = scoring::score(&Programs { simulator, sensor }, seeds, args.keep.as_deref())?;
    print!("{score}");
    ensure!(
        score.holds(),
        "a Must fails; `--plants 1 --first-seed SEED --keep DIR` keeps the files of one seed"
    );
    Ok(())
}
