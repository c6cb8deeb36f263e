//! Compares two files by reading them side by side, in memory that does not grow with their length.
//!
//! An original that is in both files shows the offset between their clocks (the skew). The file
//! that is behind in time is read next. While the offset is unknown, the file with the lower
//! sequence numbers is read next.

mod pending_gaps;
mod reader;
mod session_join;
mod side_buffer;
mod transit;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use indexmap::IndexMap;
use sensor_core::report::TopicName;
use sensor_core::time::Time;
use sensor_core::words::counted;
use sensor_ebpf::SessionKey;

use self::reader::{BATCH_EVENTS, EventBatch, FileSummary};
use self::session_join::{ReadState, SessionJoin};
use super::result::{SessionDiff, TimeSpan, ensure_concurrent};
use super::{Options, SessionFilter, Side, try_both};
use crate::capture::file::ReadProgress;

/// The most gaps and bitmaps, of all sessions together, that may wait for more NAKs and repairs.
const MAX_OPEN: usize = 1 << 15;
/// A sweep visits every session, so sweeps are made rarer as the number of sessions grows.
const EVENTS_PER_SESSION_AND_SWEEP: usize = 2;
const MAX_STEPS_PER_SWEEP: u64 = 16;
const SWEEPS_PER_SHRINK: u64 = 256;

/// Gives the result for each session, and warnings.
pub fn compare(paths: [&Path; 2], options: &Options) -> Result<(Vec<SessionDiff>, Vec<String>)> {
    let stdin = Path::new("-");
    ensure!(paths != [stdin; 2], "standard input can be read only once: give `-` once");
    let mut run = FileComparison::run(paths, None, options)?;
    // With no clock offset, one file may have been read too far ahead. Then read both again.
    let skew = run.joins.values().find_map(|join| join.rough_skew);
    if skew.is_some() && paths.iter().all(|&path| path != stdin && path.is_file()) {
        let skew = run.state.skew.or(skew);
        drop(run);
        run = FileComparison::run(paths, skew, options)?;
    }
    run.finish(options.filter)
}

#[derive(Default)]
struct FileComparison {
    joins: IndexMap<SessionKey, SessionJoin>,
    /// For each side, maps the file's own session index to the index in `joins`.
    join_indexes: [Vec<usize>; 2],
    state: ReadState,
    clocks: [Time; 2],
    progress: [Option<ReadProgress>; 2],
    summaries: [Option<Box<FileSummary>>; 2],
    /// The side with lower sequence numbers, in the latest session that both sides have.
    behind: Option<Side>,
    sweeps: u64,
}

impl FileComparison {
    fn run(paths: [&Path; 2], skew: Option<i64>, options: &Options) -> Result<FileComparison> {
        let readers = try_both(&paths, |path| reader::spawn(path, options))?;
        let mut run = FileComparison::default();
        run.state.skew = skew;
        while let Some(side) = run.next_side() {
            run.take(side, readers[side].recv().context("the reading of a capture broke off")??);
            let steps = run.joins.len() * EVENTS_PER_SESSION_AND_SWEEP / BATCH_EVENTS;
            if run.state.step.is_multiple_of((steps as u64).clamp(1, MAX_STEPS_PER_SWEEP)) {
                run.sweep();
            }
            if let [Some(a), Some(b)] = run.progress {
                (options.progress)(a.read + b.read, a.total.zip(b.total).map(|(a, b)| a + b));
            }
        }
        run.sweep();
        Ok(run)
    }

    fn next_side(&self) -> Option<Side> {
        let by_clocks = self.state.skew.map(|skew| {
            let is_a = self.clocks[0].0.saturating_add_signed(skew) <= self.clocks[1].0;
            if is_a { Side::A } else { Side::B }
        });
        let in_turn = Side::BOTH[self.state.step as usize % 2];
        let side = by_clocks.or(self.behind).unwrap_or(in_turn);
        [side, side.other()].into_iter().find(|&side| !self.state.ended[side])
    }

    fn take(&mut self, side: Side, batch: EventBatch) {
        for key in batch.sessions {
            let entry = self.joins.entry(key);
            self.join_indexes[side].push(entry.index());
            entry.or_default();
        }
        self.state.step += 1;
        self.state.batches[side] = self.state.batches[side].wrapping_add(1);
        let indexes = &self.join_indexes[side];
        for event in &batch.events {
            self.joins[indexes[event.session as usize]].take(side, event, &self.state);
        }
        if self.state.skew.is_none() {
            let mut latest = batch.events.iter().rev();
            self.behind = latest.find_map(|it| self.joins[indexes[it.session as usize]].behind());
        }
        // If a file's clock steps back, adjust the offset, or that file would seem to be behind.
        let step_back = self.clocks[side].since(batch.until).as_nanos() as i64;
        if let Some(skew) = &mut self.state.skew {
            *skew = skew.saturating_add([step_back, -step_back][side]);
        }
        (self.clocks[side], self.progress[side]) = (batch.until, Some(batch.progress));
        self.state.ended[side] = batch.summary.is_some();
        self.summaries[side] = batch.summary;
    }

    fn sweep(&mut self) {
        self.sweeps += 1;
        let mut open = 0;
        for join in self.joins.values_mut() {
            join.sweep(&mut self.state);
            open += join.pending_gaps.len();
            if self.sweeps.is_multiple_of(SWEEPS_PER_SHRINK) {
                join.buffers
                    .iter_mut()
                    .for_each(|it| it.originals.shrink_to(2 * it.originals.len()));
            }
        }
        if open > MAX_OPEN {
            let mut steps: Vec<u64> =
                self.joins.values().flat_map(|it| it.pending_gaps.steps()).collect();
            let oldest_quarter = *steps.select_nth_unstable(open / 4).1;
            self.joins.values_mut().for_each(|join| join.close(oldest_quarter));
        }
    }

    fn finish(self, filter: &SessionFilter) -> Result<(Vec<SessionDiff>, Vec<String>)> {
        let summaries: Vec<_> = self.summaries.into_iter().flatten().collect();
        let spans =
            Side::BOTH.map(|it| TimeSpan(summaries[it as usize].began.0, self.clocks[it].0));
        if !self.joins.values().any(|join| join.behind().is_some()) {
            ensure_concurrent(spans)?;
        }
        let mut warnings = Vec::new();
        let mut topics: HashMap<SessionKey, Vec<&TopicName>> = HashMap::default();
        for (side, summary) in Side::BOTH.into_iter().zip(&summaries) {
            warnings.extend(side.prefix(&summary.warnings));
            for session in &summary.report.sessions {
                let known = topics.entry(session.source.into()).or_default();
                known.extend(session.topics.iter().map(|topic| &topic.id));
            }
        }
        let chosen = self.joins.into_iter().filter_map(|(key, join)| {
            let source = *summaries.iter().find_map(|summary| summary.names.get(&key))?;
            let topics = topics.get(&key).map_or(&[][..], Vec::as_slice);
            filter.admits(source, topics).then_some((source, join))
        });
        let chosen: Vec<_> = chosen.collect();
        let mut warn = |figure: fn(&SessionJoin) -> u64, noun, text: &str| {
            let number: u64 = chosen.iter().map(|(_, join)| figure(join)).sum();
            warnings.extend((number > 0).then(|| format!("{} {text}.", counted(number, noun))));
        };
        let too_far_apart = "lay too far apart in the files to be compared in full";
        let too_far_behind = "lay too far behind the session's lead to be compared";
        warn(|it| it.aged_out, "packet", too_far_apart);
        warn(|it| it.late_naks, "NAK", "came too long after the loss to be counted");
        warn(|it| it.buffers[0].far_behind + it.buffers[1].far_behind, "packet", too_far_behind);
        let finish = |(source, join): (_, SessionJoin)| join.finish(source, spans, self.state.skew);
        Ok((chosen.into_iter().filter_map(finish).collect(), warnings))
    }
}
