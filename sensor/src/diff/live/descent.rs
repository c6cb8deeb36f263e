//! Compares ranges of sequence numbers by digests, and asks for finer digests only where they
//! differ.

use anyhow::Result;

use super::digests::{BlockQuery, Blocks, MAX_NUMBERS, Offsets};
use crate::diff::Side;
use crate::diff::outcome::{Presence, Repair, SessionDiff, Tally};

/// How many sequence numbers one digest covers, from the coarsest level to the finest.
const LEVELS: [u32; 3] = [MAX_NUMBERS, 64, 1];
/// Differing blocks at most this far apart go into one request, to save round trips.
const BRIDGED_BLOCKS: u32 = 16;

/// Up to [`MAX_NUMBERS`] consecutive sequence numbers of one session.
#[derive(Clone, Copy)]
pub struct Stretch {
    /// The index of the session in the results.
    pub session: usize,
    pub first: u64,
    pub count: u32,
}

/// Gives both sides' answers to each query.
pub type Ask<'a> = &'a dyn Fn(&[BlockQuery]) -> Result<[Vec<Blocks>; 2]>;

/// A request waits until the sensor is between two snapshots, so a level's requests go out
/// together.
pub fn compare(stretches: &[Stretch], sessions: &mut [SessionDiff], ask: Ask) -> Result<()> {
    let mut stretches = stretches.to_vec();
    for block in LEVELS {
        let query = |&Stretch { session, first, count }: &Stretch| BlockQuery {
            source: sessions[session].source,
            first: first as u32,
            count,
            block,
        };
        let [at_a, at_b] = ask(&stretches.iter().map(query).collect::<Vec<_>>())?;
        for (stretch, (a, b)) in
            std::mem::take(&mut stretches).into_iter().zip(at_a.iter().zip(&at_b))
        {
            let tally = &mut sessions[stretch.session].tally;
            let differing = differing(a, b);
            if block == LEVELS[0] {
                tally.payloads_compared |= a.payloads[0] != 0 && b.payloads[0] != 0;
                judge(stretch, [a, b], tally);
            }
            if block == 1 {
                differing.into_iter().for_each(|at| tally.mismatch(stretch.first + u64::from(at)));
                continue;
            }
            for near in differing.chunk_by(|before, after| after - before <= BRIDGED_BLOCKS) {
                let (from, end) = (near[0] * block, (near[near.len() - 1] + 1) * block);
                let (first, count) =
                    (stretch.first + u64::from(from), end.min(stretch.count) - from);
                stretches.push(Stretch { first, count, ..stretch });
            }
        }
    }
    Ok(())
}

/// The indexes of the blocks whose digests differ. A block that is empty at one side cannot differ.
fn differing(a: &Blocks, b: &Blocks) -> Vec<u32> {
    let clash = |a: u64, b: u64| a != b && a != 0 && b != 0;
    let differs =
        |&at: &usize| clash(a.lengths[at], b.lengths[at]) || clash(a.payloads[at], b.payloads[at]);
    (0..a.lengths.len()).filter(differs).map(|at| at as u32).collect()
}

/// Counts what each side lacks, and where each loss happened.
fn judge(stretch: Stretch, answers: [&Blocks; 2], tally: &mut Tally) {
    let mut facts = vec![([Presence::Seen; 2], Repair::default()); stretch.count as usize];
    for side in Side::BOTH {
        let Blocks { unseen, unknown, naked, resent, .. } = answers[side];
        each(unseen).for_each(|at| facts[at].0[side] = Presence::Unseen);
        each(unknown).for_each(|at| facts[at].0[side] = Presence::Unknown);
        each(naked).for_each(|at| facts[at].1.naked[side] = true);
        each(resent).for_each(|at| facts[at].1.resent[side] = true);
    }
    let mut next = stretch.first;
    for alike in facts.chunk_by(PartialEq::eq) {
        let ((presence, repair), last) = (alike[0], next + alike.len() as u64 - 1);
        tally.compare(next, last, presence);
        tally.place(next, last, presence, repair);
        next = last + 1;
    }
}

fn each(offsets: &Offsets) -> impl Iterator<Item = usize> {
    offsets.iter().flat_map(|&[first, last]| first as usize..=last as usize)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use sensor_core::engine::testing::Wire;

    use super::*;

    /// Gives the ranges that are missing from B, and how many digests each side sent to find them.
    fn cost_of_losing(lost: &[u32]) -> (Vec<[u32; 2]>, usize) {
        let [mut a, mut b] = [(); 2].map(|()| Wire::new(&Default::default()));
        a.originals(0..30_000);
        b.originals((0..30_000).filter(|sqn| !lost.contains(sqn)));
        let sent = Cell::new(0);
        let ask = |queries: &[BlockQuery]| {
            sent.set(sent.get() + queries.iter().map(BlockQuery::blocks).sum::<usize>());
            Ok([&a, &b]
                .map(|wire| queries.iter().map(|&it| Blocks::of(&wire.engine, it)).collect()))
        };
        let mut sessions = [SessionDiff::shared(a.engine.watched()[0].source, Tally::default())];
        compare(&[Stretch { session: 0, first: 0, count: 30_000 }], &mut sessions, &ask).unwrap();
        let [SessionDiff { tally, .. }] = sessions;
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
