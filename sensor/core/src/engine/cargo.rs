//! Records which topics a datagram carried, so that a loss can name them.

use bytemuck::{Pod, Zeroable};

/// A topic's first message in a datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Piece {
    /// The topic's index on the wire. Unlike a place in a table, it stays valid when topics age
    /// out.
    pub index: u32,
    /// The message's number. Only the low 31 bits count.
    pub number: u32,
}

impl Piece {
    /// How many messages there are from this one to `number`, both included.
    pub fn messages_through(self, number: u32) -> u64 {
        u64::from(number.wrapping_sub(self.number) & !Cargo::ONE) + 1
    }
}

/// A datagram's topics in eight bytes. One topic is stored here, several in the [`TopicRefRing`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Cargo {
    /// For one topic, the message's number with [`TopicRefs::ONE`] set. For several, their count.
    tag: u32,
    /// For one topic, its index. For several, the position of the first in the ring.
    value: u32,
}

impl Cargo {
    const ONE: u32 = 1 << 31;
    /// A datagram with only control messages, such as a TSNI.
    pub const NO_MESSAGE: Cargo = Cargo { tag: 0, value: 1 };

    #[inline]
    pub fn one(piece: Piece) -> Self {
        Self { tag: Self::ONE | piece.number, value: piece.index }
    }

    fn single(self) -> Option<Piece> {
        (self.tag & Self::ONE != 0)
            .then_some(Piece { index: self.value, number: self.tag & !Self::ONE })
    }
}

/// Stores the topics of datagrams that have more than one. The oldest are overwritten.
pub struct Hold {
    pieces: Vec<Piece>,
    /// A power of two, so that positions may wrap.
    most_pieces: usize,
    pieces_written: u32,
}

impl Hold {
    pub fn new(pieces: usize) -> Self {
        Self { pieces: Vec::new(), most_pieces: pieces.next_power_of_two(), pieces_written: 0 }
    }

    /// Adds a topic to a datagram. One datagram's topics must be added in a row.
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

    /// Empty if the ring has overwritten them.
    pub fn pieces(&self, cargo: Cargo) -> impl Iterator<Item = Piece> {
        let age = self.pieces_written.wrapping_sub(cargo.value) as usize;
        let held = if cargo.single().is_none() && age <= self.pieces.len() { cargo.tag } else { 0 };
        let positions = (0..held).map(move |offset| cargo.value.wrapping_add(offset) as usize);
        cargo
            .single()
            .into_iter()
            .chain(positions.map(|position| self.pieces[position % self.most_pieces]))
    }
}
