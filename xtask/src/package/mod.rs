//! Builds the packages with `dpkg-deb` and `rpmbuild`, from one tree of files.
//!
//! `cargo-generate-rpm` 0.21 cannot make this package: it writes no symbolic link, which the manual
//! needs, and no `Requires(pre)`. `cargo-deb` could make the .deb, but it would need a second list
//! of the files, and would replace only `Packager::deb`.

mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::tool::{self, output};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DESCRIPTION: &str = "deploy/package/description";

#[derive(clap::Args)]
pub struct Args {
    /// Package this binary, with light compression, in place of a static release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Which packages to build
    #[arg(long, value_delimiter = ',', default_value = "deb,rpm")]
    format: Vec<Format>,
    /// Where to put them [default: target/package]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Deb,
    Rpm,
}

impl Format {
    pub fn require_tools(self) -> Result<()> {
        let builder = match self {
            Format::Deb => ("dpkg-deb", "dpkg"),
            Format::Rpm => ("rpmbuild", "rpm"),
        };
        tool::require(&[builder, ("strip", "binutils")])
    }
}

pub struct Packager<'a> {
    workspace: &'a Path,
    pub binary: PathBuf,
    gzip_level: u8,
}

pub fn run(args: &Args, workspace: &Path) -> Result<()> {
    args.format.iter().try_for_each(|format| format.require_tools())?;
    let out = args.out.clone().unwrap_or_else(|| workspace.join("target/package"));
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    let packager = Packager::new(workspace, args.binary.as_deref())?;
    for &format in &args.format {
        println!("{}", packager.build(format, &out)?.display());
    }
    Ok(())
}

impl<'a> Packager<'a> {
    pub fn new(workspace: &'a Path, binary: Option<&Path>) -> Result<Self> {
        let (binary, gzip_level) = match binary {
            Some(path) => (tool::find(path)?, 1),
            None => (static_binary(workspace)?, 9),
        };
        Ok(Packager { workspace, binary, gzip_level })
    }

    /// Returns the package's path.
    pub fn build(&self, format: Format, out: &Path) -> Result<PathBuf> {
        let scratch = tempfile::tempdir()?;
        let root = scratch.path().join("root");
        tree::lay_out(&root, self.workspace, &self.binary, format)?;
        match format {
            Format::Deb => self.deb(&root, out),
            Format::Rpm => self.rpm(&root, scratch.path(), &out.canonicalize()?),
        }
    }

    fn deb(&self, root: &Path, out: &Path) -> Result<PathBuf> {
        let text = |command: &mut Command| anyhow::Ok(String::from_utf8(output(command)?)?);
        let architecture = text(Command::new("dpkg").arg("--print-architecture"))?;
        let size = text(Command::new("du").args(["-sk", "--apparent-size"]).arg(root))?;
        let find = |arguments: &str| {
            text(Command::new("find").current_dir(root).args(arguments.split(' ')))
        };
        let (sums, config_files) =
            (find("usr lib -type f -exec md5sum {} +")?, find("etc -type f -printf /%p\\n")?);
        let description = fs::read_to_string(self.workspace.join(DESCRIPTION))?;

        let folder = root.join("DEBIAN");
        tree::copy(&self.workspace.join("deploy/package/deb"), &folder)?;
        let control = fs::read_to_string(folder.join("control"))?
            .replace("@VERSION@", &package_version())
            .replace("@ARCHITECTURE@", architecture.trim())
            .replace("@SIZE@", size.split('\t').next().unwrap_or_default())
            .replace("@DESCRIPTION@", &description.trim().replace('\n', "\n "));
        fs::write(folder.join("control"), control)?;
        fs::write(folder.join("conffiles"), config_files)?;
        fs::write(folder.join("md5sums"), sums)?;
        tree::set_modes(&folder)?;

        let name = format!("lbt-sensor_{}-1_{}.deb", package_version(), architecture.trim());
        let package = out.join(name);
        let level = format!("-z{}", self.gzip_level);
        let options = ["--root-owner-group", "-Zgzip", &level, "--build"];
        output(Command::new("dpkg-deb").args(options).arg(root).arg(&package))?;
        Ok(package)
    }

    fn rpm(&self, root: &Path, scratch: &Path, out: &Path) -> Result<PathBuf> {
        let description = self.workspace.join(DESCRIPTION);
        let summary = fs::read_to_string(&description)?.lines().take(1).collect::<String>();
        let name = format!("lbt-sensor-{}-1.{}.rpm", package_version(), std::env::consts::ARCH);
        let macros = [
            format!("lbt_version {}", package_version()),
            format!("lbt_summary {summary}"),
            format!("lbt_description {}", description.display()),
            format!("lbt_tree {}", root.display()),
            format!("_topdir {}", scratch.display()),
            format!("_dbpath {}", scratch.display()),
            format!("_rpmdir {}", out.display()),
            format!("_rpmfilename {name}"),
            format!("_binary_payload w{}.gzdio", self.gzip_level),
            "_buildhost localhost".to_owned(),
        ];
        output(
            Command::new("rpmbuild")
                .args(["-bb", "--quiet"])
                .args(macros.iter().flat_map(|definition| ["--define", definition]))
                .arg(self.workspace.join("deploy/package/lbt-sensor.spec")),
        )?;
        Ok(out.join(name))
    }
}

/// A pre-release such as 1.0-rc1 becomes 1.0~rc1, which dpkg and rpm sort before 1.0.
fn package_version() -> String {
    VERSION.replace('-', "~")
}

/// With `--target`, the flag does not apply to build scripts and macros, which cannot be static.
fn static_binary(workspace: &Path) -> Result<PathBuf> {
    let target = format!("--target={}-unknown-linux-gnu", std::env::consts::ARCH);
    tool::executable(
        tool::cargo(workspace)
            .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
            .args(["build", "--release", "--locked", "--package=lbt-sensor", &target]),
        "lbt-sensor",
    )
}
