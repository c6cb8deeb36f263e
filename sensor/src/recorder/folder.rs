//! Recordings on disk: `ID.pcapng`, with its metadata in `ID.json`. Other files are left alone.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tracing::warn;

use super::recording::Recording;
use super::ring::FrameBlock;
use crate::capture::pcapng_writer;
use crate::text_file::{SizeLimit, read_text};

const FRAMES: &str = ".pcapng";
const METADATA: &str = ".json";
/// The ending of a pcapng file while it is being written.
const UNFINISHED: &str = ".unfinished";
const STICKY: u32 = 0o1000;

pub struct Folder {
    path: PathBuf,
    /// A file lock that keeps other sensors out of the folder.
    _lock: File,
}

impl Folder {
    /// Also returns the recordings that are in the folder, oldest first.
    pub fn open(path: &Path) -> Result<(Folder, VecDeque<Recording>)> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let lock = File::open(path)?;
        let status = lock.metadata()?;
        ensure!(
            status.uid() == nix::unistd::geteuid().as_raw(),
            "it belongs to another user: `chown` it, or set recorder.directory to a new folder"
        );
        if status.mode() & 0o777 != 0o700 {
            // Only an empty folder is made private. One with files in it may be shared on purpose.
            ensure!(
                status.mode() & STICKY == 0 && fs::read_dir(path)?.next().is_none(),
                "it is not private: `chmod 700` it, or set recorder.directory to a new folder"
            );
            lock.set_permissions(Permissions::from_mode(0o700))?;
        }
        ensure!(lock.try_lock().is_ok(), "another sensor records there: give each its own folder");
        let folder = Folder { path: path.to_owned(), _lock: lock };
        let stored = folder.scan()?;
        Ok((folder, stored))
    }

    fn scan(&self) -> io::Result<VecDeque<Recording>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let name = entry?.file_name();
            let name = name.to_string_lossy();
            if let Some(id) = name.strip_suffix(UNFINISHED).filter(|id| is_id(id)) {
                self.remove(id);
            } else if let Some(id) = name.strip_suffix(METADATA).filter(|id| is_id(id)) {
                let metadata = read_text(&self.file(id, METADATA), SizeLimit::RECORDING_METADATA)
                    .unwrap_or_default();
                let recording = serde_json::from_str::<Recording>(&metadata).ok();
                match (recording.filter(|it| it.id == id), self.pcapng_path(id).metadata()) {
                    (Some(recording), Ok(frames)) => found.push((frames.modified()?, recording)),
                    (None, Ok(_)) => warn!("{name} is damaged, so its recording is left alone"),
                    (_, Err(_)) => self.remove(id),
                }
            }
        }
        found.sort_by_key(|(saved, recording)| (*saved, recording.triggered_at));
        Ok(found.into_iter().map(|(_, recording)| recording).collect())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn pcapng_path(&self, id: &str) -> PathBuf {
        self.file(id, FRAMES)
    }

    /// The pcapng file is renamed last, so that a crash leaves no partial file that looks complete.
    pub fn save(&self, recording: &Recording, blocks: &[FrameBlock]) -> io::Result<()> {
        let id = &recording.id;
        let mut file = BufWriter::new(self.create(id, UNFINISHED)?);
        file.write_all(&pcapng_writer::file_header(""))?;
        blocks.iter().try_for_each(|block| file.write_all(&block.bytes))?;
        file.into_inner()?.sync_all()?;
        let mut metadata = self.create(id, METADATA)?;
        metadata.write_all(&serde_json::to_vec_pretty(recording)?)?;
        metadata.sync_all()?;
        fs::rename(self.file(id, UNFINISHED), self.pcapng_path(id))
    }

    pub fn remove(&self, id: &str) {
        for path in [UNFINISHED, FRAMES, METADATA].map(|ending| self.file(id, ending)) {
            if let Err(error) = fs::remove_file(&path)
                && error.kind() != io::ErrorKind::NotFound
            {
                warn!("cannot remove {}: {error}", path.display());
            }
        }
    }

    fn create(&self, id: &str, ending: &str) -> io::Result<File> {
        let path = self.file(id, ending);
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
    }

    fn file(&self, id: &str, ending: &str) -> PathBuf {
        self.path.join(format!("{id}{ending}"))
    }
}

/// Whether `text` has the form `20260102T030405Z` or `20260102T030405Z-2`.
fn is_id(text: &str) -> bool {
    let shape = text.replace(|it: char| it.is_ascii_digit(), "0");
    let rest = shape.strip_prefix("00000000T000000Z");
    rest.is_some_and(|rest| matches!(rest.trim_end_matches('0'), "" | "-"))
}

#[test]
fn a_recording_of_the_first_release_opens() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/recording-format-1");
    let copy =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap();
    for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let (folder, recordings) = Folder::open(copy.path()).unwrap();
    assert_eq!((recordings.len(), recordings[0].frames, recordings[0].causes.len()), (1, 66, 2));
    let mut files =
        crate::capture::file::Files::open(&[folder.pcapng_path(&recordings[0].id)]).unwrap();
    let mut engine = sensor_core::engine::Engine::new(&Default::default());
    while files.feed(&mut engine, 100).unwrap() {}
    let session = &engine.snapshot().sessions[0];
    assert_eq!(
        (session.data.originals, session.losses.lost, session.losses.unrecovered()),
        (20, 9, 4)
    );
}
