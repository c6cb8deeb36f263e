//! A small disk that a test can fill.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use super::Folder;

pub struct Disk {
    /// A folder on the disk, for `--state-dir`.
    pub state: PathBuf,
    filler: PathBuf,
}

/// Runs `test` with a tmpfs that only its thread, and the programs that it starts, can see.
pub fn with_disk(kibibytes: u32, test: impl FnOnce(&Disk) + Send) {
    const NONE: Option<&str> = None;
    let folder = Folder::new();
    let mount_and_test = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
        let (kind, size) = (Some("tmpfs"), format!("size={kibibytes}k"));
        mount(kind, &folder.path(""), kind, MsFlags::empty(), Some(size.as_str())).unwrap();
        test(&Disk { state: folder.path("state"), filler: folder.path("filler") });
    };
    let outcome = std::thread::scope(|scope| scope.spawn(mount_and_test).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

impl Disk {
    pub fn fill(&self) {
        let mut filler =
            std::fs::File::options().create(true).append(true).open(&self.filler).unwrap();
        let error =
            std::iter::repeat_with(|| filler.write_all(&[0; 1 << 16])).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        std::fs::write(&self.filler, []).unwrap();
    }
}
