//! AF_XDP against plain XDP. AF_XDP sockets have crashed kernels, so both run in the QEMU guest.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::live::{Load, without_drops};
use super::pcap::Pcap;
use super::sender::Control;
use super::table::Row;
use super::workload::Plant;
use super::{Args, Bench, mirror};
use crate::vm::{self, Guest};

/// 40,000 originals, at a rate that the emulated CPUs can keep up.
const PLANT: Plant = Plant { sessions: 100, rate: 10_000, seconds: 4.0, ..Plant::DEFAULT };

/// 4,096 frames, which is 0.4 s of the workload.
const KEYS: &str = "umem_bytes = 8388608";

/// The file in the job's folder in which the guest returns its figures.
const FIGURES: &str = "figures.json";

/// Nanoseconds of CPU time for each frame.
#[derive(Serialize, Deserialize)]
struct Cost {
    /// The daemon and the kernel's receive path together.
    total: f64,
    daemon: f64,
}

/// The host's part, which only starts the guest.
pub fn against_xdp(bench: &Bench) -> Result<Vec<Row>> {
    let timeout = Duration::from_secs(180 + 60 * bench.rounds as u64);
    let guest = Guest::prepare(&bench.workspace, timeout)?;
    let mut command: Vec<OsString> = vec![
        guest.copy_in(&env::current_exe()?, "xtask")?.into(),
        "bench-in-guest".into(),
        format!("--rounds={}", bench.rounds).into(),
        format!("--max-frames={}", bench.max_frames).into(),
        "--binary".into(),
        guest.copy_in(&bench.binary, "lbt-sensor")?.into(),
    ];
    command.extend(bench.quick.then(|| "--quick".into()));
    guest.run(&command)?;
    let sides: [Vec<Cost>; 2] =
        serde_json::from_slice(&fs::read(guest.job_folder().join(FIGURES))?)?;
    let row = |what, part: fn(&Cost) -> f64| {
        let [af_xdp, xdp] = sides.each_ref().map(|side| Vec::from_iter(side.iter().map(part)));
        Row::ratio(what, " ns", &af_xdp, &xdp)
    };
    Ok(vec![
        row("CPU per packet with AF_XDP, against plain XDP, both emulated", |cost| cost.total),
        row("The same for the daemon's threads alone", |cost| cost.daemon),
    ])
}

/// The guest's part, which opens the AF_XDP sockets.
pub fn in_guest(args: &Args, workspace: &Path) -> Result<()> {
    ensure!(vm::is_guest(), "this runs only in the guest: use `cargo xtask bench --rows af-xdp`");
    // The guest cannot write to the workspace.
    let bench = &Bench::new(args, workspace, env::temp_dir())?;
    let workload = PLANT.workload(bench)?;
    let capture = Pcap::read(&workload.path)?;
    let frames = capture.frames(bench.max_frames);
    let load = Load { bench, workload: &workload, frames, control: Control::Sent };
    let cost = |mode: &str| {
        let watch = |rate| load.sensor(KEYS, &["--threads", "1", "--capture", mode], rate);
        let (step, _) = without_drops(PLANT.rate.into(), watch)?;
        Ok(Cost { total: step.cost()?, daemon: step.watching })
    };
    let sides = mirror::inside(|| bench.interleave([&|| cost("af-xdp"), &|| cost("xdp")]))?;
    Ok(fs::write(Path::new(vm::JOB_FOLDER).join(FIGURES), serde_json::to_vec(&sides)?)?)
}
