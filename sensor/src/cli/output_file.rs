//! A file that a command writes. It replaces an existing file only when it is complete.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

use crate::capture::file::is_capture;
use crate::cli::console::ignore_closed_pipe;

pub struct OutputFile {
    out: Box<dyn Write>,
    /// The temporary file, which is removed on drop, and its final name. None for a pipe or device.
    renaming: Option<(TempPath, PathBuf)>,
}

pub fn is_stdio(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<OutputFile> {
        Self::open(path, false).with_context(|| cannot_write(path))
    }

    /// For a capture. It may replace one that begins with `header`, unless that is an input.
    pub fn create_capture(path: &Path, header: &[u8], inputs: &[PathBuf]) -> Result<OutputFile> {
        let (target, mut start) = (fs::canonicalize(path).ok(), vec![0; header.len()]);
        let is_own = path.is_file()
            && File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_ok()
            && start == header
            && inputs.iter().all(|it| fs::canonicalize(it).ok() != target);
        Self::open(path, is_own).with_context(|| cannot_write(path))
    }

    fn open(path: &Path, is_own: bool) -> Result<OutputFile> {
        if is_stdio(path) {
            return Ok(OutputFile { out: Box::new(io::stdout()), renaming: None });
        }
        if path.exists() && !path.is_file() {
            return Ok(OutputFile { out: Box::new(File::create(path)?), renaming: None });
        }
        // `analyze --html a.pcap b.pcap` lacks the output's name, and must not overwrite a.pcap.
        ensure!(is_own || !is_capture(path), "it is a capture; give the output another name");
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let unfinished = target.with_added_extension(format!("{}.part", std::process::id()));
        let file = File::create_new(&unfinished)?;
        let unfinished = TempPath::try_from_path(unfinished)?;
        Ok(OutputFile { out: Box::new(file), renaming: Some((unfinished, target)) })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        self.renaming.map_or(Ok(()), |(unfinished, target)| Ok(unfinished.persist(target)?))
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        ignore_closed_pipe(self.out.write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        ignore_closed_pipe(self.out.flush(), ())
    }
}
