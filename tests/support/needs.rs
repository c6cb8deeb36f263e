//! What a test needs from the machine.

use std::path::PathBuf;

/// The environment variable for the folder of the reference capture, `test.pcap`.
const REFERENCE_VARIABLE: &str = "LBT_REFERENCE_DIR";

pub const IP: Need = Need::Tool("ip");
pub const CHROMIUM: Need = Need::Tool("chromedriver");
pub const ALERTMANAGER: Need = Need::Tool("prometheus-alertmanager");

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Root,
    /// A program on the PATH.
    Tool(&'static str),
    /// The reference capture.
    Reference,
    /// The test is listed only in the QEMU guest, because it could crash the kernel.
    Guest,
    /// The test is listed only outside the QEMU guest.
    Host,
}

impl Need {
    /// Why a test with this need cannot run here, or `None` if it can.
    pub fn unmet(self) -> Option<String> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let on_path = |name| std::env::split_paths(&path).any(|dir| dir.join(name).is_file());
        match self {
            Need::Root if !nix::unistd::geteuid().is_root() => Some("needs root".to_owned()),
            Need::Tool(name) if !on_path(name) => Some(format!("needs {name} on the PATH")),
            Need::Reference if !reference_capture().is_file() => {
                Some(format!("needs the reference capture's folder in {REFERENCE_VARIABLE}"))
            }
            _ => None,
        }
    }
}

/// Whether the tests are running in the QEMU guest. `xtask/vm/job.sh` sets the variable.
pub fn is_guest() -> bool {
    std::env::var_os("LBT_DISPOSABLE_KERNEL").is_some()
}

pub fn reference_file(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(REFERENCE_VARIABLE).unwrap_or_default()).join(name)
}

pub fn reference_capture() -> PathBuf {
    reference_file("test.pcap")
}
