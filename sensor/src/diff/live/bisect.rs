//! Compares chunks of a session by digests, and asks for finer digests only where they differ.

use anyhow::Result;

use super::digests::{BlockQuery, Blocks, MAX_NUMBERS, Offsets};
use crate::diff::Side;
use crate::diff::result::{Presence, RepairSeen, SessionDiff, Totals};

/// How many sequence numbers one digest covers, from the coarsest level to the finest.
const LEVELS: [u32; 3] = [MAX_NUMBERS, 64, 1];
/// Differing blocks at most this far apart go into one request, to save round trips.
const MAX_MERGE_DISTANCE: u32 = 16;

/// Up to [`MAX_NUMBERS`] consecutive sequence numbers of one session.
#[derive(Clone, Copy)]
pub struct Chunk {
    /// The index of the session in the results.
    pub session: usize,
    pub first: u64,
    pub count: u32,
}

/// Gives both sides' answers to each query.
pub type Ask<'a> = &'a dyn Fn(&[BlockQuery]) -> Result<[Vec<Blocks>; 2]>;

/// Sends all requests of a level together, because each waits for the sensor's next pause.
pub fn compare(chunks: &[Chunk], sessions: &mut [SessionDiff], ask: Ask) -> Result<()> {
    let mut chunks = chunks.to_vec();
    for block in LEVELS {
        let query = |&Chunk { session, first, count }: &Chunk| BlockQuery {
            source: sessions[session].source,
            first: first as u32,
            count,
            block,
        };
        let [at_a, at_b] = ask(&chunks.iter().map(query).collect::<Vec<_>>())?;
        for (chunk, (a, b)) in std::mem::take(&mut chunks).into_iter().zip(at_a.iter().zip(&at_b)) {
            let totals = &mut sessions[chunk.session].totals;
            let differing = differing(a, b);
            if block == LEVELS[0] {
                totals.payloads_compared |= a.payloads[0] != 0 && b.payloads[0] != 0;
                count_losses(chunk, [a, b], totals);
            }
            if block == 1 {
                differing.into_iter().for_each(|at| totals.mismatch(chunk.first + u64::from(at)));
                continue;
            }
            for near in differing.chunk_by(|before, after| after - before <= MAX_MERGE_DISTANCE) {
                let (from, end) = (near[0] * block, (near[near.len() - 1] + 1) * block);
                let (first, count) = (chunk.first + u64::from(from), end.min(chunk.count) - from);
                chunks.push(Chunk { first, count, ..chunk });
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
fn count_losses(chunk: Chunk, answers: [&Blocks; 2], totals: &mut Totals) {
    let mut facts = vec![([Presence::Seen; 2], RepairSeen::default()); chunk.count as usize];
    for side in Side::BOTH {
        let Blocks { unseen, unknown, naked, resent, .. } = answers[side];
        each(unseen).for_each(|at| facts[at].0[side] = Presence::Unseen);
        each(unknown).for_each(|at| facts[at].0[side] = Presence::Unknown);
        each(naked).for_each(|at| facts[at].1.naked[side] = true);
        each(resent).for_each(|at| facts[at].1.resent[side] = true);
    }
    let mut next = chunk.first;
    for alike in facts.chunk_by(PartialEq::eq) {
        let ((presence, repair), last) = (alike[0], next + alike.len() as u64 - 1);
        totals.compare(next, last, presence);
        totals.locate(next, last, presence, repair);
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
        a.originals(0..30_000).report();
        b.originals((0..30_000).filter(|sqn| !lost.contains(sqn))).report();
        let [a, b] = [a, b].map(|wire| wire.engine.into_shard());
        let sent = Cell::new(0);
        let ask = |queries: &[BlockQuery]| {
            sent.set(sent.get() + queries.iter().map(BlockQuery::blocks).sum::<usize>());
            Ok([&a, &b].map(|shard| {
                queries.iter().map(|&it| Blocks::of(it.ask(shard).as_ref(), it)).collect()
            }))
        };
        let mut sessions = [SessionDiff::shared(a.watched()[0].source, Totals::default())];
        compare(&[Chunk { session: 0, first: 0, count: 30_000 }], &mut sessions, &ask).unwrap();
        let [SessionDiff { totals, .. }] = sessions;
        assert_eq!(totals.counts.mismatched, 0);
        (totals.missing_from_b.0, sent.get())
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
