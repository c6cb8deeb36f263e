//! A set of sequence numbers, as a bitmap.

use std::collections::{BTreeMap, VecDeque};

const WORD_LEN: u64 = u64::BITS as u64;
/// Bounds the memory of a set with few numbers that are far apart.
const MAX_WORDS: u64 = 64;

#[derive(Default)]
pub struct SqnSet {
    /// The lowest word that has a bit set, and its number. It is 0 only if `higher` is empty.
    first: u64,
    first_number: u64,
    /// The words that follow it.
    higher: VecDeque<u64>,
    /// Words that were too far from the first when they came, by number.
    far: BTreeMap<u64, u64>,
}

impl SqnSet {
    #[inline(always)]
    pub fn add(&mut self, sqn: u64) {
        let (number, bit) = (sqn / WORD_LEN, 1 << (sqn % WORD_LEN));
        if self.first == 0 {
            self.first_number = number;
        }
        match self.word(number) {
            Some(word) => *word |= bit,
            None => self.add_word(number, bit),
        }
    }

    #[inline(always)]
    fn word(&mut self, number: u64) -> Option<&mut u64> {
        match number.wrapping_sub(self.first_number) {
            0 => Some(&mut self.first),
            above => self.higher.get_mut(above as usize - 1),
        }
    }

    #[inline(never)]
    fn add_word(&mut self, number: u64, bit: u64) {
        let last = self.first_number + self.higher.len() as u64;
        if number.max(last) - number.min(self.first_number) >= MAX_WORDS {
            *self.far.entry(number).or_default() |= bit;
        } else if number > last {
            self.higher.extend((last + 1..number).map(|_| 0).chain([bit]));
        } else {
            self.higher.push_front(std::mem::replace(&mut self.first, bit));
            (number + 1..self.first_number).for_each(|_| self.higher.push_front(0));
            self.first_number = number;
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, sqn: u64) {
        let (number, bit) = (sqn / WORD_LEN, 1 << (sqn % WORD_LEN));
        self.word(number).into_iter().for_each(|word| *word &= !bit);
        while self.first == 0
            && let Some(next) = self.higher.pop_front()
        {
            (self.first, self.first_number) = (next, self.first_number + 1);
        }
        if !self.far.is_empty() {
            self.remove_far(number, bit);
        }
    }

    #[cold]
    fn remove_far(&mut self, number: u64, bit: u64) {
        let Some(bits) = self.far.get_mut(&number) else { return };
        *bits &= !bit;
        if *bits == 0 {
            self.far.remove(&number);
        }
    }

    #[inline(always)]
    pub fn lowest(&self) -> Option<u64> {
        let near = (self.first != 0).then(|| lowest_in(self.first_number, self.first));
        if self.far.is_empty() { near } else { self.lowest_with_far(near) }
    }

    #[cold]
    fn lowest_with_far(&self, near: Option<u64>) -> Option<u64> {
        let far = self.far.first_key_value().map(|(&number, &bits)| lowest_in(number, bits));
        near.into_iter().chain(far).min()
    }
}

#[inline(always)]
fn lowest_in(number: u64, bits: u64) -> u64 {
    number * WORD_LEN + u64::from(bits.trailing_zeros())
}
