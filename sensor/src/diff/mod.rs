//! Compares two capture points by sequence number, and says where packets were lost.
//!
//! Two files are compared packet by packet. If a side is a running sensor, digests are compared.

mod conclusion;
mod files;
mod live;
mod result;
mod text;

use std::ffi::OsStr;
use std::ops::{Index, IndexMut};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use self::live::digests;
use self::live::{Checkpoint, DigestSource, RemoteSensor};
pub use self::result::Diff;
use self::result::SessionDiff;
pub use self::text::render;
use crate::config::Config;
use crate::http_client::Access;
pub use crate::part::SessionFilter;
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

    fn prefix(self, warnings: &[String]) -> Vec<String> {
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

pub enum SideInput<'a> {
    File(&'a Path),
    RemoteSensor(Url, Access<'a>),
}

impl<'a> SideInput<'a> {
    pub fn parse(text: &'a OsStr, access: Access<'a>) -> Result<SideInput<'a>> {
        let Some(url) = text.to_str().filter(|text| text.contains("://")) else {
            return Ok(SideInput::File(Path::new(text)));
        };
        let url: Url = url.parse()?;
        let ca_file = access.ca_file.filter(|_| url.is_https());
        Ok(SideInput::RemoteSensor(url, Access { ca_file, ..access }))
    }

    fn name(&self) -> String {
        match self {
            SideInput::File(path) => file_name(path),
            SideInput::RemoteSensor(url, _) => url.reveal().trim_end_matches('/').to_owned(),
        }
    }
}

pub struct Options<'a> {
    pub config: &'a Config,
    pub filter: &'a SessionFilter,
    pub settle: Duration,
    pub checkpoint: Option<&'a Path>,
    /// Called with the amount of work done, and the total if that is known.
    pub progress: &'a dyn Fn(u64, Option<u64>),
}

/// The caller saves the checkpoint only after printing the result, so a failure skips no packets.
pub fn compare(inputs: &[SideInput; 2], options: &Options) -> Result<(Diff, Option<Checkpoint>)> {
    let names = inputs.each_ref().map(SideInput::name);
    if let [SideInput::File(a), SideInput::File(b)] = *inputs {
        ensure!(
            options.checkpoint.is_none(),
            "two files are compared whole: leave out --checkpoint"
        );
        let (sessions, warnings) = files::compare([a, b], options)?;
        let diff = Diff::new(names, sessions, warnings, options.filter)?;
        diff.ensure_overlap()?;
        return Ok((diff, None));
    }
    let mut checkpoint =
        options.checkpoint.map(|path| Checkpoint::load(path, &names)).transpose()?;
    let sides = try_both(inputs, |input| match input {
        SideInput::File(path) => DigestSource::read(path, options),
        SideInput::RemoteSensor(url, access) => {
            RemoteSensor::new(url, *access).map(DigestSource::RemoteSensor)
        }
    })?;
    let warnings = Side::BOTH.map(|side| side.prefix(&sides[side].warnings())).concat();
    let mut from_the_start = Default::default();
    let next = checkpoint.as_mut().map_or(&mut from_the_start, |it| &mut it.next);
    let is_resumed = !next.is_empty();
    let diff = Diff::new(names, live::compare(&sides, next, options)?, warnings, options.filter)?;
    if !is_resumed {
        diff.ensure_overlap()?;
    }
    Ok((diff, checkpoint))
}

/// An engine that reads a file must still list every session and topic at the end of the file.
fn config_for_files(config: &Config) -> Config {
    let mut config = config.clone();
    config.engine.session_retention = Duration::MAX;
    config.engine.topic_retention = Duration::MAX;
    config.limits.listed_topics = config.limits.topics;
    config
}

fn try_both<S, T>([a, b]: &[S; 2], call: impl Fn(&S) -> Result<T>) -> Result<[T; 2]> {
    Ok([call(a)?, call(b)?])
}

impl Diff {
    fn new(
        [a, b]: [String; 2],
        mut sessions: Vec<SessionDiff>,
        mut warnings: Vec<String>,
        filter: &SessionFilter,
    ) -> Result<Diff> {
        ensure!(
            !sessions.is_empty(),
            match filter.is_empty() {
                true => "neither side has seen an LBT-RM source; `analyze` says what a file has",
                false => "no session fits the filters; without them, all are listed",
            }
        );
        sessions.sort_unstable_by_key(|session| session.source);
        if sessions.iter().any(|session| session.totals.has_full_list()) {
            warnings.push("Some lists of ranges are cut short. The counts are exact.".to_owned());
        }
        let differ = sessions.iter().any(SessionDiff::differs);
        Ok(Diff { a, b, differ, conclusion: conclusion::conclude(&sessions), sessions, warnings })
    }

    /// Fails if nothing was compared, because "no differences" would then mislead.
    fn ensure_overlap(&self) -> Result<()> {
        ensure!(
            self.differ || self.sessions.iter().any(|session| session.totals.compared > 0),
            "the sides have no sequence numbers in common: capture at both at the same time"
        );
        Ok(())
    }
}
