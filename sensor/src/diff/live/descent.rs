//! Compares a stretch of one session by digests, and asks for finer ones only where they differ.

use anyhow::Result;

use super::digests::{BlockQuery, Blocks, MOST_NUMBERS, Offsets};
use crate::diff::Side;
use crate::diff::outcome::{Presence, Repair, Tally};
use crate::report::SourceName;

/// The numbers in a block at each level.
const LEVELS: [u32; 3] = [MOST_NUMBERS, 64, 1];
/// Blocks that differ are asked for together across this many that agree, to save round trips.
const BRIDGED_BLOCKS: usize = 8;

pub struct Descent<'a> {
    pub source: SourceName,
    /// Gives both sides' answers.
    pub ask: &'a dyn Fn(BlockQuery) -> Result<[Blocks; 2]>,
    pub tally: &'a mut Tally,
}

impl Descent<'_> {
    /// Takes up to [`MOST_NUMBERS`] numbers.
    pub fn compare(&mut self, first: u64, count: u32) -> Result<()> {
        let answers = self.descend(first, count, &LEVELS)?;
        let mut facts = vec![([Presence::Seen; 2], Repair::default()); count as usize];
        for side in Side::BOTH {
            let Blocks { unseen, unknown, naked, resent, .. } = &answers[side];
            each(unseen).for_each(|at| facts[at].0[side] = Presence::Unseen);
            each(unknown).for_each(|at| facts[at].0[side] = Presence::Unknown);
            each(naked).for_each(|at| facts[at].1.naked[side] = true);
            each(resent).for_each(|at| facts[at].1.resent[side] = true);
        }
        let mut next = first;
        for alike in facts.chunk_by(PartialEq::eq) {
            let ((presence, repair), last) = (alike[0], next + alike.len() as u64 - 1);
            self.tally.compare(next, last, presence);
            self.tally.place(next, last, presence, repair);
            next = last + 1;
        }
        Ok(())
    }

    /// Finds the mismatches, and gives the answers of the first of `levels`.
    fn descend(&mut self, first: u64, count: u32, levels: &[u32]) -> Result<[Blocks; 2]> {
        let (block, finer) = (levels[0], &levels[1..]);
        let query = BlockQuery { source: self.source, first: first as u32, count, block };
        let [a, b] = (self.ask)(query)?;
        self.tally.payloads_compared |=
            a.payloads.iter().zip(&b.payloads).any(|(&a, &b)| a.min(b) > 0);
        // Where a side has nothing, nothing can mismatch.
        let clash = |a: u64, b: u64| a != b && a != 0 && b != 0;
        let differs = |&at: &usize| {
            clash(a.lengths[at], b.lengths[at]) || clash(a.payloads[at], b.payloads[at])
        };
        let differing: Vec<usize> = (0..query.blocks()).filter(differs).collect();
        if finer.is_empty() {
            differing.into_iter().for_each(|at| self.tally.mismatch(first + at as u64));
        } else {
            for near in differing.chunk_by(|before, after| after - before <= BRIDGED_BLOCKS) {
                let from = near[0] as u32 * block;
                let end = count.min((near[near.len() - 1] as u32 + 1) * block);
                self.descend(first + u64::from(from), end - from, finer)?;
            }
        }
        Ok([a, b])
    }
}

fn each(offsets: &Offsets) -> impl Iterator<Item = usize> {
    offsets.iter().flat_map(|&[first, last]| first as usize..=last as usize)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::config::Config;
    use crate::engine::testing::Wire;

    /// What is missing from B, and how many digests a side sent to find it.
    fn cost_of_losing(lost: &[u32]) -> (Vec<[u32; 2]>, usize) {
        let [mut a, mut b] = [(); 2].map(|()| Wire::new(&Config::default()));
        a.originals(0..30_000);
        b.originals((0..30_000).filter(|sqn| !lost.contains(sqn)));
        let (sent, mut tally) = (Cell::new(0), Tally::default());
        let ask = |query: BlockQuery| {
            sent.set(sent.get() + query.blocks());
            Ok([&a, &b].map(|wire| Blocks::of(&wire.engine, query)))
        };
        let source = a.engine.watched()[0].source;
        Descent { source, ask: &ask, tally: &mut tally }.compare(0, 30_000).unwrap();
        assert_eq!(tally.counts.mismatched, 0);
        (tally.missing_from_b.0, sent.get())
    }

    #[test]
    fn the_cost_follows_the_differences() {
        assert_eq!(cost_of_losing(&[]), (vec![], 1));
        let whole_then_blocks_then_two_of_them = 1 + 469 + 2 * 64;
        assert_eq!(
            cost_of_losing(&[100, 20_000]),
            (vec![[100, 100], [20_000, 20_000]], whole_then_blocks_then_two_of_them)
        );
    }
}
