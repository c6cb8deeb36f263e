//! Compiles and runs the floor of `analyze`, which is `src/bin/floor.rs`.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::workload::{Workload, read_json};
use super::{Bench, process};
use crate::tool;

pub struct Floor(PathBuf);

impl Floor {
    /// Uses `rustc`, because a release build with Cargo would also compile xtask's dependencies.
    pub fn compile(bench: &Bench) -> Result<Floor> {
        let binary = bench.scratch.path().join("floor");
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort"]);
        rustc.arg("xtask/src/bin/floor.rs").arg("-o").arg(&binary);
        tool::output(rustc.current_dir(&bench.workspace))?;
        Ok(Floor(binary))
    }

    /// Nanoseconds of CPU time for each frame.
    pub fn cpu(&self, workload: &Workload) -> Result<f64> {
        let printed = self.0.with_extension("json");
        let mut floor = Command::new(&self.0);
        let took = process::time(floor.arg(&workload.path).stdout(File::create(&printed)?))?;
        let (found, truth) = (read_json(&printed)?, workload.truth.originals);
        // The mirror of these workloads loses nothing, so a gap means that sessions were mixed up.
        ensure!(
            found["originals"] == truth && found["gaps"] == 0,
            "the floor found {found}, but the truth is {truth} originals and no gap"
        );
        Ok(took.per(workload.truth.frames).cpu)
    }
}
