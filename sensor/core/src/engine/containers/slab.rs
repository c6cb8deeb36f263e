//! Values that keep their place until they are removed. Memory comes and goes in chunks, and values
//! that are added together lie together.

use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use crate::prefetch;

const CHUNK_LEN: usize = u64::BITS as usize;
/// A chunk is used again once this many of its places are free.
const MIN_FREE: u32 = u64::BITS / 2;

/// The place of a value in a [`Slab`].
pub struct Handle<T>(NonZeroU32, PhantomData<T>);

impl<T> Handle<T> {
    #[inline(always)]
    fn chunk_and_place(self) -> (usize, usize) {
        let index = self.0.get() as usize - 1;
        (index / CHUNK_LEN, index % CHUNK_LEN)
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

#[derive(Default)]
pub struct Slab<T> {
    /// None while all of a chunk's places are free.
    chunks: Vec<Option<Box<[T; CHUNK_LEN]>>>,
    /// For each chunk, a bit for each free place.
    free: Vec<u64>,
    /// The chunk that takes new values.
    current: usize,
    /// The other chunks that have at least `MIN_FREE` free places.
    reusable: Vec<usize>,
    len: usize,
}

impl<T: Default> Slab<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds a default value. The caller fills it in where it lies, which saves a copy.
    #[inline(always)]
    pub fn add(&mut self) -> Handle<T> {
        if self.free.get(self.current).is_none_or(|&free| free == 0) {
            self.change_chunk();
        }
        let free = &mut self.free[self.current];
        let index = self.current * CHUNK_LEN + free.trailing_zeros() as usize;
        *free &= *free - 1;
        let number = u32::try_from(index + 1).ok().and_then(NonZeroU32::new);
        self.len += 1;
        Handle(number.expect("the limits bound the count"), PhantomData)
    }

    #[cold]
    fn change_chunk(&mut self) {
        self.current = self.reusable.pop().unwrap_or_else(|| {
            self.chunks.push(None);
            self.free.push(u64::MAX);
            self.chunks.len() - 1
        });
        self.chunks[self.current].get_or_insert_with(|| {
            let values: Box<[T]> = std::iter::repeat_with(T::default).take(CHUNK_LEN).collect();
            values.try_into().ok().expect("it has that length")
        });
    }

    pub fn remove(&mut self, handle: Handle<T>) {
        self[handle] = T::default();
        self.len -= 1;
        let (chunk, place) = handle.chunk_and_place();
        self.free[chunk] |= 1 << place;
        if chunk != self.current {
            match self.free[chunk].count_ones() {
                MIN_FREE => self.reusable.push(chunk),
                u64::BITS => self.chunks[chunk] = None,
                _ => {}
            }
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, handle: Handle<T>) {
        prefetch::whole(&self[handle]);
    }

    #[cfg(test)]
    pub fn places(&self) -> usize {
        self.chunks.iter().flatten().count() * CHUNK_LEN
    }
}

impl<T> Index<Handle<T>> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, handle: Handle<T>) -> &T {
        let (chunk, place) = handle.chunk_and_place();
        &self.chunks[chunk].as_ref().expect("the value has not been removed")[place]
    }
}

impl<T> IndexMut<Handle<T>> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, handle: Handle<T>) -> &mut T {
        let (chunk, place) = handle.chunk_and_place();
        &mut self.chunks[chunk].as_mut().expect("the value has not been removed")[place]
    }
}
