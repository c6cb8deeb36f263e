//! Makes random plants (simulated UM networks), runs the sensor on each, and counts its mistakes.
//!
//! The tests include this module by its path, so it uses nothing else of xtask.

pub mod deafness;
mod draw;
mod history;
mod outputs;
mod plant;
mod remedies;
mod run;
mod table;
mod um_config;
mod verdicts;

use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result};
pub use run::Programs;
use run::Run;
use table::{Count, Score};

/// With `keep`, each plant's files stay in a folder under it.
pub fn score(programs: &Programs, seeds: Range<u64>, keep: Option<&Path>) -> Result<Score> {
    let (seeds, score) = (Mutex::new(seeds), Mutex::new(Score::default()));
    let next_seed = || seeds.lock().unwrap().next();
    let work = || -> Result<()> {
        while let Some(seed) = next_seed() {
            let scratch = tempfile::tempdir()?;
            let folder = keep.unwrap_or(scratch.path()).join(format!("seed-{seed}"));
            let counts = score_plant(programs, seed, &folder)
                // An error stops the other threads too.
                .inspect_err(|_| *seeds.lock().unwrap() = 0..0)
                .with_context(|| format!("seed {seed}"))?;
            score.lock().unwrap().add(seed, counts);
        }
        Ok(())
    };
    let cores = thread::available_parallelism()?.get();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().unwrap())
    })?;
    Ok(score.into_inner()?)
}

/// A count for each row of the table.
fn score_plant(programs: &Programs, seed: u64, folder: &Path) -> Result<[Count; 6]> {
    let plant = draw::plant(seed);
    let run = Run::simulate(programs, &plant, folder)?;
    let (truth, analysis, alerts) = (run.truth()?, run.analyze()?, run.alerts()?);
    Ok([
        verdicts::hidden_losses(&plant, &truth, &analysis, &alerts),
        verdicts::false_pages(&plant, &truth, &analysis, &alerts),
        verdicts::wrong_outcomes(&plant, &truth, &analysis),
        remedies::failed_remedies(programs, &plant, &truth, &analysis, folder)?,
        history::changed_verdicts(programs, seed, folder)?,
        deafness::wrong_causes(programs, seed, folder)?,
    ])
}
