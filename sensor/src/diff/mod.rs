//! Compares two capture points by sequence number, and says where packets were lost.
//!
//! Two files are read in step. If a side is a running sensor, the sides exchange digests.

mod files;
mod filter;
mod live;
mod outcome;
mod text;
mod verdict;

use std::ffi::OsStr;
use std::ops::{Index, IndexMut};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use self::filter::Filter;
pub use self::live::digests;
use self::live::{Checkpoint, Point, Sensor};
pub use self::outcome::Diff;
use self::outcome::SessionDiff;
pub use self::text::render;
use crate::config::Config;
use crate::http_client::Access;
use crate::plain_text::file_name;
use crate::secret_url::Url;

/// A is nearer the source, and B nearer the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    A,
    B,
}

impl Side {
    const BOTH: [Side; 2] = [Side::A, Side::B];

    fn other(self) -> Side {
        if self == Side::A { Side::B } else { Side::A }
    }

    fn name(self) -> &'static str {
        ["A", "B"][self]
    }

    fn sign(self, warnings: &[String]) -> Vec<String> {
        warnings.iter().map(|text| format!("{}: {text}", self.name())).collect()
    }
}

impl<T> Index<Side> for [T; 2] {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}

impl<T> IndexMut<Side> for [T; 2] {
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self[side as usize]
    }
}

/// What a side is.
pub enum Input<'a> {
    File(&'a Path),
    Sensor(Url, Access<'a>),
}

impl<'a> Input<'a> {
    pub fn parse(text: &'a OsStr, access: Access<'a>) -> Result<Input<'a>> {
        let Some(url) = text.to_str().filter(|text| text.contains("://")) else {
            return Ok(Input::File(Path::new(text)));
        };
        let url: Url = url.parse()?;
        let ca_file = access.ca_file.filter(|_| url.is_https());
        Ok(Input::Sensor(url, Access { ca_file, ..access }))
    }

    fn name(&self) -> String {
        match self {
            Input::File(path) => file_name(path),
            Input::Sensor(url, _) => url.reveal().trim_end_matches('/').to_owned(),
        }
    }
}

/// What both ways of comparing are given.
pub struct Job<'a> {
    pub config: &'a Config,
    pub filter: &'a Filter,
    pub settle: Duration,
    pub checkpoint: Option<&'a Path>,
    /// Takes the work done, and all the work if that is known.
    pub progress: &'a dyn Fn(u64, Option<u64>),
}

/// The checkpoint is for the caller to save once the result is out, so that none is lost.
pub fn compare(inputs: &[Input; 2], job: &Job) -> Result<(Diff, Option<Checkpoint>)> {
    let names = inputs.each_ref().map(Input::name);
    if let [Input::File(a), Input::File(b)] = *inputs {
        ensure!(job.checkpoint.is_none(), "two files are compared whole: leave out --checkpoint");
        let (sessions, warnings) = files::compare([a, b], job)?;
        let diff = Diff::new(names, sessions, warnings, job.filter)?;
        diff.ensure_overlap()?;
        return Ok((diff, None));
    }
    let mut checkpoint = job.checkpoint.map(|path| Checkpoint::load(path, &names)).transpose()?;
    let open = |input: &Input| match input {
        Input::File(path) => Point::read(path, job),
        Input::Sensor(url, access) => Sensor::new(url, *access).map(Point::Sensor),
    };
    let points = [open(&inputs[0])?, open(&inputs[1])?];
    let warnings = Side::BOTH.map(|side| side.sign(&points[side].warnings())).concat();
    let mut from_the_start = Default::default();
    let next = checkpoint.as_mut().map_or(&mut from_the_start, |it| &mut it.next);
    let is_resumed = !next.is_empty();
    let diff = Diff::new(names, live::compare(&points, next, job)?, warnings, job.filter)?;
    if !is_resumed {
        diff.ensure_overlap()?;
    }
    Ok((diff, checkpoint))
}

impl Diff {
    fn new(
        [a, b]: [String; 2],
        mut sessions: Vec<SessionDiff>,
        mut warnings: Vec<String>,
        filter: &Filter,
    ) -> Result<Diff> {
        ensure!(
            !sessions.is_empty(),
            match filter.is_empty() {
                true => "neither side has seen an LBT-RM source; `analyze` says what a file has",
                false => "no session fits the filters; without them, all are listed",
            }
        );
        sessions.sort_unstable_by_key(|session| session.source);
        if sessions.iter().any(|session| session.tally.has_full_list()) {
            warnings.push("Some lists of ranges are cut short. The counts are exact.".to_owned());
        }
        let differ = sessions.iter().any(SessionDiff::differs);
        Ok(Diff { a, b, differ, conclusion: verdict::conclude(&sessions), sessions, warnings })
    }

    /// To have compared nothing is not to have found no difference.
    fn ensure_overlap(&self) -> Result<()> {
        ensure!(
            self.differ || self.sessions.iter().any(|session| session.tally.compared > 0),
            "the sides have no sequence numbers in common: capture at both at the same time"
        );
        Ok(())
    }
}
