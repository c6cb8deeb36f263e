//! One boot of the guest. It is emulated, has no network device, and can write to the host only
//! in its job's folder.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::tool::{self, output};

const QEMU: &str = "qemu-system-x86_64";
const REFERENCE_VARIABLE: &str = "LBT_REFERENCE_DIR";
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=-1 oops=panic mitigations=off \
    systemd.unit=job.service systemd.show_status=error";
/// The status with which `timeout` says that it ended its command.
const TIMED_OUT: i32 = 124;

/// Where the guest mounts its job's folder.
pub const JOB_FOLDER: &str = "/job";

/// Whether this process runs in the guest. `xtask/vm/job.sh` sets the variable.
pub fn is_guest() -> bool {
    env::var_os("LBT_DISPOSABLE_KERNEL").is_some()
}

pub struct Guest<'a> {
    workspace: &'a Path,
    image: PathBuf,
    job: TempDir,
    timeout: Duration,
    /// The file in `image`.
    kernel: &'static str,
}

impl<'a> Guest<'a> {
    pub fn prepare(workspace: &'a Path, timeout: Duration) -> Result<Self> {
        tool::require(&[(QEMU, "qemu-system-x86")])?;
        let (image, job) = (image(workspace)?, tempfile::tempdir()?);
        Ok(Guest { workspace, image, job, timeout, kernel: "vmlinuz" })
    }

    /// Boots Debian 11's Linux 5.10 in place of Debian 12's 6.1.
    pub fn with_old_kernel(self) -> Self {
        Guest { kernel: "vmlinuz-old", ..self }
    }

    /// The folder that the guest mounts as `/job`.
    pub fn job_folder(&self) -> &Path {
        self.job.path()
    }

    /// Copies a file into the job's folder, and returns its path in the guest.
    pub fn copy_in(&self, file: &Path, name: &str) -> Result<PathBuf> {
        fs::copy(file, self.job_folder().join(name))
            .with_context(|| format!("cannot copy {}", file.display()))?;
        Ok(Path::new(JOB_FOLDER).join(name))
    }

    /// Fails unless the guest reports that `command` succeeded.
    pub fn run(&self, command: &[OsString]) -> Result<()> {
        let reference = env::var_os(REFERENCE_VARIABLE).map(PathBuf::from).filter(|it| it.is_dir());
        let words: Vec<String> = command.iter().map(|word| quoted(word)).collect();
        // The guest mounts the workspace at the host's path, because the tests have it compiled in.
        let workspace = quoted(self.workspace.as_os_str());
        let mut script = format!("share workspace {workspace}\ncd {workspace}\n");
        if reference.is_some() {
            script +=
                &format!("share reference /reference\nexport {REFERENCE_VARIABLE}=/reference\n");
        }
        fs::write(self.job_folder().join("command"), script + &words.join(" "))?;

        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", "--kill-after=10", &self.timeout.as_secs().to_string(), QEMU])
            .args(["-accel", "tcg", "-m", "2048", "-smp", "2", "-nodefaults", "-nic", "none"])
            .args(["-display", "none", "-serial", "stdio", "-no-reboot"])
            .args(["-kernel", self.kernel, "-initrd", "root.cpio", "-append", KERNEL_OPTIONS])
            .args(share("job", self.job_folder(), "off"))
            .args(share("modules", &self.image.join("kernel/lib/modules"), "on"))
            .args(share("workspace", self.workspace, "on"))
            .args(reference.iter().flat_map(|folder| share("reference", folder, "on")))
            .current_dir(&self.image)
            .stdin(Stdio::null());
        let ended = qemu.status().context("cannot run QEMU")?;

        let seconds = self.timeout.as_secs();
        ensure!(ended.code() != Some(TIMED_OUT), "the guest was still running after {seconds} s");
        let Ok(status) = fs::read_to_string(self.job_folder().join("status")) else {
            bail!("the guest ended without reporting: see its console above");
        };
        ensure!(status.trim() == "0", "the guest's command ended with status {}", status.trim());
        Ok(())
    }
}

/// The folder with the guest's kernel and root file system. Rebuilt when their scripts change.
fn image(workspace: &Path) -> Result<PathBuf> {
    let scripts = workspace.join("xtask/vm");
    let mut hasher = DefaultHasher::new();
    for name in ["make-root.sh", "init.sh", "job.sh", "job.service"] {
        fs::read(scripts.join(name))?.hash(&mut hasher);
    }
    let cache = workspace.join("target/vm");
    let image = cache.join(format!("{:016x}", hasher.finish()));
    if !image.exists() {
        tool::require(&[("mmdebstrap", "mmdebstrap"), ("depmod", "kmod"), ("cpio", "cpio")])?;
        eprintln!("making the guest in {}", image.display());
        fs::create_dir_all(&cache)?;
        // Kept on failure: the host's /dev may still be mounted in it, so removing it is unsafe.
        let unfinished = tempfile::tempdir_in(&cache)?.keep();
        output(Command::new(scripts.join("make-root.sh")).arg(&unfinished))?;
        fs::rename(unfinished, &image)?;
    }
    Ok(image)
}

fn share(tag: &str, folder: &Path, read_only: &str) -> [String; 2] {
    let path = folder.display().to_string().replace(',', ",,");
    let options = format!("security_model=none,multidevs=remap,readonly={read_only}");
    ["-virtfs".to_owned(), format!("local,path={path},mount_tag={tag},{options}")]
}

fn quoted(word: &OsStr) -> String {
    format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))
}
