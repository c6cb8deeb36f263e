//! When each recent original passed, for all sessions within one budget.
//!
//! Blocks are handed out in turn from a ring, and the oldest is overwritten. So nothing is ever
//! freed, and a jump in the sequence numbers costs one block like any other.

use std::collections::VecDeque;

use crate::time::Time;

const BLOCK_LEN: u64 = 64;

/// What is remembered of one original.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Original {
    pub at: Time,
    pub cargo: Cargo,
}

/// A topic's first message in a datagram: the topic's slot in its session, and the message's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Piece {
    pub slot: u32,
    pub number: u32,
}

/// A datagram's pieces. One fits in here; several lie in the history's ring of pieces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cargo {
    /// The slot with [`Cargo::ONE`] set, or else how many lie in the ring.
    tag: u32,
    /// The message's number, or else the first one's position in the ring.
    value: u32,
}

impl Cargo {
    const ONE: u32 = 1 << 31;

    #[inline]
    pub fn one(piece: Piece) -> Self {
        Self { tag: Self::ONE | piece.slot, value: piece.number }
    }

    fn single(self) -> Option<Piece> {
        (self.tag & Self::ONE != 0)
            .then_some(Piece { slot: self.tag & !Self::ONE, number: self.value })
    }
}

struct Block {
    /// A bit for each of `originals` that holds one.
    seen: u64,
    originals: [Original; BLOCK_LEN as usize],
}

pub struct History {
    blocks: Vec<Block>,
    capacity: u64,
    handed_out: u64,
    /// A ring with room for a power of two, so that positions may wrap.
    pieces: Vec<Piece>,
    most_pieces: usize,
    pieces_written: u32,
}

#[derive(Clone, Copy, Default)]
struct Lease {
    /// The sequence numbers that it holds, over the block length.
    number: u64,
    slot: usize,
    /// It is overwritten once more blocks than this have been handed out.
    good_through: u64,
}

impl History {
    pub fn new(datagrams: usize) -> Self {
        Self {
            blocks: Vec::new(),
            capacity: (datagrams as u64).div_ceil(BLOCK_LEN).max(2),
            handed_out: 0,
            pieces: Vec::new(),
            most_pieces: datagrams.next_power_of_two(),
            pieces_written: 0,
        }
    }

    /// Adds a piece to the cargo that was last added to.
    pub fn load(&mut self, mut cargo: Cargo, piece: Piece) -> Cargo {
        if cargo == Cargo::default() {
            return Cargo::one(piece);
        }
        if let Some(first) = cargo.single() {
            cargo = Cargo { tag: 1, value: self.pieces_written };
            self.write_piece(first);
        }
        self.write_piece(piece);
        Cargo { tag: cargo.tag + 1, ..cargo }
    }

    fn write_piece(&mut self, piece: Piece) {
        match self.pieces.get_mut(self.pieces_written as usize % self.most_pieces) {
            Some(oldest) => *oldest = piece,
            None => self.pieces.push(piece),
        }
        self.pieces_written = self.pieces_written.wrapping_add(1);
    }

    /// None if they have been overwritten.
    pub fn pieces(&self, cargo: Cargo) -> Box<[Piece]> {
        if let Some(piece) = cargo.single() {
            return [piece].into();
        }
        let is_kept = self.pieces_written.wrapping_sub(cargo.value) as usize <= self.pieces.len();
        let positions =
            (0..if is_kept { cargo.tag } else { 0 }).map(|offset| cargo.value.wrapping_add(offset));
        positions.map(|position| self.pieces[position as usize % self.most_pieces]).collect()
    }

    fn lease(&mut self, number: u64) -> Lease {
        let slot = (self.handed_out % self.capacity) as usize;
        match self.blocks.get_mut(slot) {
            Some(block) => block.seen = 0,
            None => self.blocks.push(Block { seen: 0, originals: [Original::default(); _] }),
        }
        let good_through = self.handed_out + self.capacity;
        self.handed_out += 1;
        Lease { number, slot, good_through }
    }

    #[inline]
    fn holds(&self, lease: &Lease) -> bool {
        self.handed_out <= lease.good_through
    }

    fn block(&self, lease: &Lease) -> Option<&Block> {
        self.holds(lease).then(|| &self.blocks[lease.slot])
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Recall {
    Seen(Original),
    Unseen,
    Forgotten,
}

/// One session's share of the history.
#[derive(Default)]
pub struct Track {
    /// The block last written, which the next original most likely belongs in.
    current: Lease,
    /// In order of sequence numbers.
    leases: VecDeque<Lease>,
    forgotten_below: u64,
}

impl Track {
    #[inline]
    pub fn record(&mut self, history: &mut History, sqn: u64, original: Original) {
        let number = sqn / BLOCK_LEN;
        if self.current.number != number || !history.holds(&self.current) {
            self.current = self.lease_for(history, sqn);
        }
        let block = &mut history.blocks[self.current.slot];
        block.seen |= 1 << (sqn % BLOCK_LEN);
        block.originals[(sqn % BLOCK_LEN) as usize] = original;
    }

    /// Lets go of the oldest blocks, if they have been overwritten.
    pub fn trim(&mut self, history: &History) {
        while let Some(oldest) = self.leases.pop_front_if(|lease| !history.holds(lease)) {
            self.forgotten_below = self.forgotten_below.max((oldest.number + 1) * BLOCK_LEN);
        }
        if self.leases.capacity() > 4 * (self.leases.len() + 4) {
            self.leases.shrink_to(2 * self.leases.len());
        }
    }

    fn lease_for(&mut self, history: &mut History, sqn: u64) -> Lease {
        let number = sqn / BLOCK_LEN;
        self.trim(history);
        // A block that is leased again is known from this original on.
        self.forgotten_below = self.forgotten_below.min(sqn);
        let position = self.position(number);
        match self.leases.get_mut(position).filter(|lease| lease.number == number) {
            Some(lease) if history.holds(lease) => {}
            Some(lease) => *lease = history.lease(number),
            None => self.leases.insert(position, history.lease(number)),
        }
        self.leases[position]
    }

    /// Where the block of that number is, or would be.
    fn position(&self, number: u64) -> usize {
        match self.leases.back() {
            Some(newest) if newest.number >= number => {
                self.leases.partition_point(|lease| lease.number < number)
            }
            _ => self.leases.len(),
        }
    }

    pub fn recall(&self, history: &History, sqn: u64) -> Recall {
        let (number, index) = (sqn / BLOCK_LEN, sqn % BLOCK_LEN);
        let lease = self.leases.get(self.position(number)).filter(|lease| lease.number == number);
        match lease.map(|lease| history.block(lease)) {
            Some(Some(block)) if block.seen >> index & 1 == 1 => {
                Recall::Seen(block.originals[index as usize])
            }
            Some(None) => Recall::Forgotten,
            _ if sqn < self.forgotten_below => Recall::Forgotten,
            _ => Recall::Unseen,
        }
    }

    /// The first original seen after `sqn`, unless one between may have been forgotten.
    pub fn next_after(&self, history: &History, sqn: u64) -> Option<Original> {
        let next = sqn + 1;
        if next < self.forgotten_below {
            return None;
        }
        for lease in self.leases.range(self.position(next / BLOCK_LEN)..) {
            let block = history.block(lease)?;
            let skipped = next.saturating_sub(lease.number * BLOCK_LEN);
            let later = block.seen >> skipped << skipped;
            if later != 0 {
                return Some(block.originals[later.trailing_zeros() as usize]);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn agrees_with_a_plain_map_while_there_is_room() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut history, mut track) = (History::new(1 << 20), Track::default());
        let mut plain = BTreeMap::new();
        for at in 0..2_000 {
            let sqn = random.u64(1_000..30_000);
            track.record(&mut history, sqn, Original { at: Time(at), ..Original::default() });
            plain.insert(sqn, Time(at));
        }
        for sqn in 900..30_100 {
            let seen = plain
                .get(&sqn)
                .map_or(Recall::Unseen, |&at| Recall::Seen(Original { at, ..Original::default() }));
            assert_eq!(track.recall(&history, sqn), seen);
            let next = plain.range(sqn + 1..).next().map(|(_, &at)| at);
            assert_eq!(track.next_after(&history, sqn).map(|original| original.at), next);
        }
    }

    #[test]
    fn a_busy_session_makes_another_forget_but_never_misremember() {
        let mut history = History::new(256);
        let (mut slow, mut busy) = (Track::default(), Track::default());
        slow.record(&mut history, 1_000, Original::default());
        for sqn in 64..10_000 {
            busy.record(&mut history, sqn, Original::default());
        }
        assert_eq!(history.blocks.len(), 4);
        assert!(matches!(slow.recall(&history, 1_000), Recall::Forgotten));
        assert!(slow.next_after(&history, 999).is_none());
        assert!(matches!(busy.recall(&history, 100), Recall::Forgotten));
        assert!(matches!(busy.recall(&history, 9_999), Recall::Seen(_)));
        slow.record(&mut history, 1_001, Original::default());
        assert!(matches!(slow.recall(&history, 1_000), Recall::Forgotten));
        assert!(matches!(slow.recall(&history, 1_001), Recall::Seen(_)));
    }
}
