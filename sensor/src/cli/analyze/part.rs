//! Reads a part of the captures, and writes it for `--write`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sensor_core::engine::{Engine, Shards};
use tempfile::NamedTempFile;

use super::{Args, Exports};
use crate::cli::output_file::{OutputFile, cannot_write, is_stdio};
use crate::cli::read_captures::read_in_steps;
use crate::config::Config;
use crate::part::{Cut, Part, PartWriter, Survey};

pub fn read<S: Shards>(
    engine: Engine<S>,
    args: &Args,
    config: &Config,
    exports: &mut Exports<'_>,
) -> Result<Engine<S>> {
    let writer = PartWriter::new();
    let create =
        |path| anyhow::Ok((path, OutputFile::create_capture(path, &writer.bytes, &args.files)?));
    let mut out = args.write.as_deref().map(create).transpose()?;
    let copies = args.files.iter().map(|it| copy_of_pipe(it)).collect::<Result<Vec<_>>>()?;
    let readable = |(path, copy): (&PathBuf, &Option<NamedTempFile>)| {
        copy.as_ref().map_or(path.clone(), |it| it.path().into())
    };
    let files = Vec::from_iter(args.files.iter().zip(&copies).map(readable));

    let mut survey = Survey::new(&args.part);
    read_in_steps(&files, config, &mut survey, |survey| survey.check_size())?;
    let part = Part::new(&args.part, survey, config.core().inventory.time_zone())?;
    part.read_as.iter().for_each(|span| eprintln!("reading the part {span}"));

    let mut cut = Cut::new(part, engine, out.is_some().then_some(writer));
    let mut flush = |writer: &mut Option<PartWriter>| match out.as_mut().zip(writer.as_mut()) {
        Some(((path, out), writer)) => {
            out.write_all(&std::mem::take(&mut writer.bytes)).with_context(|| cannot_write(path))
        }
        None => Ok(()),
    };
    read_in_steps(&files, config, &mut cut, |cut| {
        flush(&mut cut.writer).and_then(|()| exports.drain(&mut cut.next.plant))
    })?;
    cut.writer.iter_mut().for_each(PartWriter::finish);
    flush(&mut cut.writer)?;
    out.map_or(Ok(()), |(path, out)| out.finish().with_context(|| cannot_write(path)))?;
    Ok(cut.next)
}

/// A part takes two passes, and a pipe gives only one.
fn copy_of_pipe(path: &Path) -> Result<Option<NamedTempFile>> {
    if !is_stdio(path) && fs::metadata(path).map_or(true, |it| it.is_file() || it.is_dir()) {
        return Ok(None);
    }
    let copy = || {
        let mut copy = NamedTempFile::new()?;
        match is_stdio(path) {
            true => io::copy(&mut io::stdin(), &mut copy)?,
            false => io::copy(&mut File::open(path)?, &mut copy)?,
        };
        io::Result::Ok(Some(copy))
    };
    copy().with_context(|| {
        format!("cannot copy {} to a temporary file; TMPDIR sets the folder", path.display())
    })
}
