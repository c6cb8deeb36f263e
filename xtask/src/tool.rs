//! Running other programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Fails unless each program is on the PATH. Each is given with the Debian package that has it.
pub fn require(programs: &[(&str, &str)]) -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_there = |name| std::env::split_paths(&path).any(|folder| folder.join(name).is_file());
    let (missing, packages): (Vec<_>, Vec<_>) =
        programs.iter().copied().filter(|&(name, _)| !is_there(name)).unzip();
    ensure!(
        missing.is_empty(),
        "{} not on the PATH: try `apt-get install {}`",
        missing.join(", "),
        packages.join(" ")
    );
    Ok(())
}

/// The standard output of a command that must succeed. Its errors go to ours.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().display().to_string();
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    Ok(output.stdout)
}

pub fn cargo(workspace: &Path) -> Command {
    let mut command = Command::new("cargo");
    command.current_dir(workspace);
    command
}

/// Runs a build, and returns the executable of the target with that name.
pub fn executable(build: &mut Command, target: &str) -> Result<PathBuf> {
    let messages = output(build.arg("--message-format=json-render-diagnostics"))?;
    serde_json::Deserializer::from_slice(&messages)
        .into_iter::<Value>()
        .flatten()
        .filter(|message| message["target"]["name"] == target)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no {target}"))
}

/// The absolute path of a file that was named on the command line.
pub fn find(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
}

/// The binary that was named on the command line, or else a release build of the workspace.
pub fn sensor_binary(named: Option<&Path>, workspace: &Path) -> Result<PathBuf> {
    let build = ["build", "--release", "--locked", "--package=lbt-sensor"];
    named.map_or_else(|| executable(cargo(workspace).args(build), "lbt-sensor"), find)
}
