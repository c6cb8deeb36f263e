//! The files that a package installs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Format;
use crate::tool::output;

const MAN_PAGE: &str = "usr/share/man/man1/lbt-sensor.1";

pub fn lay_out(root: &Path, workspace: &Path, binary: &Path, format: Format) -> Result<()> {
    let (units, zsh_functions) = match format {
        Format::Deb => ("lib/systemd/system", "usr/share/zsh/vendor-completions"),
        Format::Rpm => ("usr/lib/systemd/system", "usr/share/zsh/site-functions"),
    };
    let place = |path: &str| -> Result<PathBuf> {
        let path = root.join(path);
        fs::create_dir_all(path.parent().context("no folder")?)?;
        Ok(path)
    };

    output(Command::new("strip").arg(binary).arg("-o").arg(place("usr/bin/lbt-sensor")?))?;

    for (from, to) in [
        ("deploy/systemd/lbt-sensor.service", &*format!("{units}/lbt-sensor.service")),
        ("deploy/systemd/lbt-sensor.env", "etc/lbt-sensor/lbt-sensor.env"),
        ("deploy/lbt-sensor.toml", "etc/lbt-sensor/lbt-sensor.toml"),
        ("deploy", "usr/share/lbt-sensor"),
        ("deploy/package/copyright", "usr/share/doc/lbt-sensor/copyright"),
    ] {
        copy(&workspace.join(from), &place(to)?)?;
    }
    // These folders are useful only with the source code.
    for folder in ["package", "container"] {
        output(Command::new("rm").arg("-rf").arg(root.join("usr/share/lbt-sensor").join(folder)))?;
    }
    // The manual keeps the repository's layout, so that its relative links work.
    let manual = root.join("usr/share/doc/lbt-sensor");
    for name in ["README.md", "docs", "LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&workspace.join(name), &manual.join(name))?;
    }
    symlink("../../lbt-sensor", manual.join("deploy"))?;

    for (document, to) in [
        ("man", MAN_PAGE),
        ("bash", "usr/share/bash-completion/completions/lbt-sensor"),
        ("zsh", &format!("{zsh_functions}/_lbt-sensor")),
        ("fish", "usr/share/fish/vendor_completions.d/lbt-sensor.fish"),
    ] {
        fs::write(place(to)?, output(Command::new(binary).args(["generate", document]))?)?;
    }
    output(Command::new("gzip").arg("-9n").arg(root.join(MAN_PAGE)))?;
    set_modes(root)
}

/// Copies a file or a folder.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    output(Command::new("cp").arg("-RT").arg(from).arg(to)).map(drop)
}

/// Sets the usual modes, so that the builder's umask does not affect the package.
pub fn set_modes(folder: &Path) -> Result<()> {
    output(Command::new("chmod").args(["-R", "u=rwX,go=rX,a-s"]).arg(folder)).map(drop)
}
