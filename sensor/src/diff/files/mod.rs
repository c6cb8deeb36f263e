//! Compares two files by reading them side by side, in memory that does not grow with their length.
//!
//! An original that is in both files shows the offset between their clocks. The file that is behind
//! in time is read next. Until the offset is known, the file with lower sequence numbers is.

mod docket;
mod lane;
mod pair;
mod reader;
mod transit;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use indexmap::IndexMap;
use sensor_core::report::TopicName;
use sensor_core::time::Time;
use sensor_core::words::counted;
use sensor_ebpf::SessionKey;

use self::pair::{Pace, Pair};
use self::reader::{BATCH_EVENTS, Batch, Ending};
use super::outcome::{SessionDiff, Span, ensure_concurrent};
use super::{Filter, Job, Side};
use crate::capture::file::Progress;

/// The most gaps and bitmaps, of all sessions together, that may wait for more NAKs and repairs.
const MAX_OPEN: usize = 1 << 15;
/// A sweep visits every session, so sweeps are made rarer as the number of sessions grows.
const EVENTS_PER_SESSION_AND_SWEEP: usize = 2;
const MAX_STEPS_PER_SWEEP: u64 = 16;
const SWEEPS_PER_SHRINK: u64 = 256;

/// Gives the result for each session, and warnings.
pub fn compare(paths: [&Path; 2], job: &Job) -> Result<(Vec<SessionDiff>, Vec<String>)> {
    let stdin = Path::new("-");
    ensure!(paths != [stdin; 2], "standard input can be read only once: give `-` once");
    let mut reading = Reading::run(paths, None, job)?;
    // With no clock offset, one file may have been read too far ahead. Then read both again.
    let skew = reading.pairs.values().find_map(|pair| pair.rough_skew);
    if skew.is_some() && paths.iter().all(|&path| path != stdin && path.is_file()) {
        let skew = reading.pace.skew.or(skew);
        drop(reading);
        reading = Reading::run(paths, skew, job)?;
    }
    reading.finish(job.filter)
}

#[derive(Default)]
struct Reading {
    pairs: IndexMap<SessionKey, Pair>,
    /// For each side, maps the file's own session index to the index in `joins`.
    by_place: [Vec<usize>; 2],
    pace: Pace,
    clocks: [Time; 2],
    progress: [Option<Progress>; 2],
    endings: [Option<Box<Ending>>; 2],
    /// The side with lower sequence numbers, in the latest session that both sides have.
    behind: Option<Side>,
    sweeps: u64,
}

impl Reading {
    fn run(paths: [&Path; 2], skew: Option<i64>, job: &Job) -> Result<Reading> {
        let start = |path| reader::spawn(path, job.config, job.filter.needs_topics());
        let readers = [start(paths[0])?, start(paths[1])?];
        let mut reading = Reading { pace: Pace { skew, ..Pace::default() }, ..Reading::default() };
        while let Some(side) = reading.next_side() {
            reading
                .take(side, readers[side].recv().context("the reading of a capture broke off")??);
            let steps = reading.pairs.len() * EVENTS_PER_SESSION_AND_SWEEP / BATCH_EVENTS;
            if reading.pace.step.is_multiple_of((steps as u64).clamp(1, MAX_STEPS_PER_SWEEP)) {
                reading.sweep();
            }
            if let [Some(a), Some(b)] = reading.progress {
                (job.progress)(a.read + b.read, a.total.zip(b.total).map(|(a, b)| a + b));
            }
        }
        reading.sweep();
        Ok(reading)
    }

    fn next_side(&self) -> Option<Side> {
        let by_clocks = self.pace.skew.map(|skew| {
            let is_a = self.clocks[0].0.saturating_add_signed(skew) <= self.clocks[1].0;
            if is_a { Side::A } else { Side::B }
        });
        let in_turn = Side::BOTH[self.pace.step as usize % 2];
        let side = by_clocks.or(self.behind).unwrap_or(in_turn);
        [side, side.other()].into_iter().find(|&side| !self.pace.ended[side])
    }

    fn take(&mut self, side: Side, batch: Batch) {
        for key in batch.sessions {
            let entry = self.pairs.entry(key);
            self.by_place[side].push(entry.index());
            entry.or_default();
        }
        self.pace.step += 1;
        self.pace.batches[side] = self.pace.batches[side].wrapping_add(1);
        let places = &self.by_place[side];
        for event in &batch.events {
            self.pairs[places[event.session as usize]].take(side, event, &self.pace);
        }
        if self.pace.skew.is_none() {
            let mut latest = batch.events.iter().rev();
            self.behind = latest.find_map(|it| self.pairs[places[it.session as usize]].behind());
        }
        // If a file's clock steps back, adjust the offset, or that file would seem to be behind.
        let step_back = self.clocks[side].since(batch.until).as_nanos() as i64;
        if let Some(skew) = &mut self.pace.skew {
            *skew = skew.saturating_add([step_back, -step_back][side]);
        }
        (self.clocks[side], self.progress[side]) = (batch.until, Some(batch.progress));
        self.pace.ended[side] = batch.ending.is_some();
        self.endings[side] = batch.ending;
    }

    fn sweep(&mut self) {
        self.sweeps += 1;
        let mut open = 0;
        for pair in self.pairs.values_mut() {
            pair.sweep(&mut self.pace);
            open += pair.docket.len();
            if self.sweeps.is_multiple_of(SWEEPS_PER_SHRINK) {
                pair.lanes.iter_mut().for_each(|it| it.prints.shrink_to(2 * it.prints.len()));
            }
        }
        if open > MAX_OPEN {
            let mut steps: Vec<u64> =
                self.pairs.values().flat_map(|it| it.docket.steps()).collect();
            let oldest_quarter = *steps.select_nth_unstable(open / 4).1;
            self.pairs.values_mut().for_each(|pair| pair.close(oldest_quarter));
        }
    }

    fn finish(self, filter: &Filter) -> Result<(Vec<SessionDiff>, Vec<String>)> {
        let endings: Vec<&Ending> = self.endings.iter().flatten().map(Box::as_ref).collect();
        let watches = Side::BOTH.map(|it| Span(endings[it as usize].began.0, self.clocks[it].0));
        if !self.pairs.values().any(|pair| pair.lanes.iter().all(|lane| lane.start.is_some())) {
            ensure_concurrent(watches)?;
        }
        let mut warnings = Vec::new();
        let mut topics: HashMap<SessionKey, Vec<&TopicName>> = HashMap::default();
        for (side, ending) in Side::BOTH.into_iter().zip(&endings) {
            warnings.extend(side.sign(&ending.warnings));
            for session in &ending.report.sessions {
                let known = topics.entry(session.source.into()).or_default();
                known.extend(session.topics.iter().map(|topic| &topic.id));
            }
        }
        let chosen = self.pairs.into_iter().filter_map(|(key, pair)| {
            let source = *endings.iter().find_map(|ending| ending.names.get(&key))?;
            let topics = topics.get(&key).map_or(&[][..], Vec::as_slice);
            filter.admits(source, topics).then_some((source, pair))
        });
        let chosen: Vec<_> = chosen.collect();
        let mut warn = |figure: fn(&Pair) -> u64, noun, text: &str| {
            let number: u64 = chosen.iter().map(|(_, pair)| figure(pair)).sum();
            warnings.extend((number > 0).then(|| format!("{} {text}.", counted(number, noun))));
        };
        let too_far_apart = "lay too far apart in the files to be compared in full";
        let too_far_behind = "lay too far behind the session's lead to be compared";
        warn(|it| it.out_of_step, "packet", too_far_apart);
        warn(|it| it.late_naks, "NAK", "came too long after the loss to be counted");
        warn(|it| it.lanes[0].far_behind + it.lanes[1].far_behind, "packet", too_far_behind);
        let finish = |(source, pair): (_, Pair)| pair.finish(source, watches, self.pace.skew);
        Ok((chosen.into_iter().filter_map(finish).collect(), warnings))
    }
}
