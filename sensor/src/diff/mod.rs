//! Compares two capture points by sequence number, and says where packets were lost.
//!
//! Two files are read in step. If a side is a running sensor, the sides exchange digests.

mod files;
mod filter;
mod outcome;
mod text;
mod verdict;

use std::ops::{Index, IndexMut};
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use self::filter::Filter;
pub use self::outcome::Diff;
use self::outcome::SessionDiff;
pub use self::text::render;
use crate::config::Config;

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

/// What either way of comparing is given.
pub struct Job<'a> {
    pub config: &'a Config,
    pub filter: &'a Filter,
    /// Takes the work done, and all the work if that is known.
    pub progress: &'a dyn Fn(u64, Option<u64>),
}

pub fn compare_files(paths: [&Path; 2], job: &Job) -> Result<Diff> {
    let (sessions, warnings) = files::compare(paths, job)?;
    let diff = Diff::new(paths.map(file_name), sessions, warnings, job.filter)?;
    diff.ensure_overlap()?;
    Ok(diff)
}

fn file_name(path: &Path) -> String {
    path.display().to_string().replace(char::is_control, "?")
}

/// The 64-bit number nearest to `near` that ends in these 32 bits.
#[inline]
fn widen(sqn: u32, near: u64) -> u64 {
    near.wrapping_add_signed(i64::from(sqn.wrapping_sub(near as u32) as i32))
}

/// Where widening starts: far from both ends of 64 bits.
const ORIGIN: u64 = 1 << 62;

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
