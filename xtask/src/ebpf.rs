//! Builds the XDP program. Its object is committed, so that users need only stable Rust.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::tool::output;

/// Each object, and the features that it is built with.
const OBJECTS: [(&str, &str); 2] = [
    ("sensor/src/capture/xdp/program.o", "program"),
    ("sensor/src/capture/xdp/program-no-frags.o", "program,no-frags"),
];
const TARGET: &str = "bpfel-unknown-none";

const RUST_FLAGS: &[&str] = &[
    // aya uses this only for the registers of kprobes, so one value serves every host.
    "--cfg=bpf_target_arch=\"x86_64\"",
    // The newest instruction set that Linux 5.10 takes.
    "-Ctarget-cpu=v3",
    // Header fields are loaded whole, not byte by byte. x86-64 and arm64 allow it.
    "-Clink-arg=--cpu-features=+allows-misaligned-mem-access",
];

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if the committed object differs from a fresh build
    #[arg(long)]
    check: bool,
    /// Run clippy on the program in place of building it
    #[arg(long, conflicts_with = "check")]
    clippy: bool,
}

pub fn run(args: &Args, workspace: &Path) -> Result<()> {
    OBJECTS.into_iter().try_for_each(|(object, features)| build(args, workspace, object, features))
}

fn build(args: &Args, workspace: &Path, object: &str, features: &str) -> Result<()> {
    let (target_dir, features) = (workspace.join("target/xdp"), ["--features", features]);
    if args.clippy {
        return output(
            cargo("clippy", workspace, &target_dir)?.args(features).args(["--", "-Dwarnings"]),
        )
        .map(drop);
    }
    ensure!(
        Command::new("bpf-linker").arg("--version").output().is_ok(),
        "bpf-linker is not on the PATH: docs/capture.md says how to install it"
    );
    output(cargo("build", workspace, &target_dir)?.args(features))?;
    let built = fs::read(target_dir.join(TARGET).join("ebpf/sensor-xdp"))?;
    let committed = workspace.join(object);
    if fs::read(&committed).is_ok_and(|bytes| bytes == built) {
        println!("{object} is up to date");
        return Ok(());
    }
    ensure!(
        !args.check,
        "{object} is stale, or from another toolchain: run `cargo xtask ebpf` and commit it"
    );
    fs::write(&committed, built).with_context(|| format!("cannot write {object}"))?;
    println!("wrote {object}");
    Ok(())
}

fn cargo(subcommand: &str, workspace: &Path, target_dir: &Path) -> Result<Command> {
    let library = standard_library()?;
    let cargo_home = env::var_os("CARGO_HOME").context("run this as `cargo xtask`")?;
    let remaps = [(workspace, "."), (Path::new(&cargo_home), "cargo"), (&library, "library")]
        .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
    let flags: Vec<&str> =
        RUST_FLAGS.iter().copied().chain(remaps.iter().map(String::as_str)).collect();
    let mut command = Command::new("cargo");
    command
        .current_dir(workspace)
        // The BPF target has no prebuilt `core`, and building one is an unstable feature.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .args([subcommand, "--locked", "--package=sensor-ebpf"])
        .args(["--profile=ebpf", "-Zbuild-std=core", "--target", TARGET, "--target-dir"])
        .arg(target_dir);
    Ok(command)
}

/// The source of `core`: where `RUST_SRC_PATH` says, or else rustup's `rust-src` component.
fn standard_library() -> Result<PathBuf> {
    let library = match env::var_os("RUST_SRC_PATH") {
        Some(path) => PathBuf::from(path),
        None => {
            let sysroot = Command::new("rustc").arg("--print=sysroot").output()?.stdout;
            Path::new(String::from_utf8(sysroot)?.trim()).join("lib/rustlib/src/rust/library")
        }
    };
    ensure!(
        library.join("core").is_dir(),
        "no Rust source in {}: run `rustup component add rust-src`, or set RUST_SRC_PATH",
        library.display()
    );
    Ok(library)
}
