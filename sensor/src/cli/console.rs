//! A command's result on standard output, and its progress on standard error.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::plain_text::visible;

/// A command that ends within this time shows no progress bar.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);
const OUTPUT_BUFFER_BYTES: usize = 128 << 10;

/// A progress bar. It is drawn only on a terminal, and is erased when dropped.
pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn new(template: &str) -> Result<ProgressLine> {
        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
        Ok(ProgressLine(bar.with_finish(ProgressFinish::AndClear)))
    }

    pub fn show(&self, done: u64, total: Option<u64>) {
        if self.0.elapsed() >= PROGRESS_AFTER {
            self.0.update(|state| {
                total.into_iter().for_each(|total| state.set_len(total));
                state.set_pos(done);
            });
        }
    }
}

pub fn print<T: Serialize>(result: &T, json: bool, text: impl Fn(&T) -> String) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout().lock());
        if json {
            serde_json::to_writer_pretty(&mut out, result)?;
            writeln!(out)?;
        } else {
            out.write_all(visible(&text(result), &['\n']).as_bytes())?;
        }
        out.flush()
    };
    ignore_closed_pipe(write(), ()).context("cannot write the report")
}

/// A closed pipe is no error: the reader, such as `head`, has all that it wants.
pub fn ignore_closed_pipe<T>(result: io::Result<T>, if_closed: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(if_closed),
        other => other,
    }
}
