//! Finds a value by its sequence number.
//!
//! The index is a circular array by sequence number. Numbers that share a place form a list, the
//! highest first. Most packets are about recent numbers, so they read no other value.

use std::hash::BuildHasher;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use smallvec::{SmallVec, smallvec};

use super::{Handle, Slab};

/// The array grows when its lists are this long on average.
const MAX_LOAD: usize = 8;
/// Resizing reads every value, so it is done seldom and in large steps.
const GROWTH: usize = 16;

static RANDOM_FACTOR: LazyLock<u64> = LazyLock::new(|| RandomState::default().hash_one(0) | 1);

/// A value with its sequence number, and its neighbours in its list.
#[derive(Default)]
#[repr(C)]
pub struct Keyed<T> {
    pub sqn: u64,
    lower: Link<T>,
    higher: Link<T>,
    value: T,
}

type Link<T> = Option<Handle<Keyed<T>>>;

impl<T> Deref for Keyed<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Keyed<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// The highest number of a list, and its value.
type Head<T> = (u64, Link<T>);

pub struct SqnIndex<T> {
    /// The length is a power of two.
    heads: SmallVec<[Head<T>; 1]>,
    len: usize,
    /// Each round of the array starts at another place, so that no sender can fill one list.
    random_factor: u64,
}

impl<T> Default for SqnIndex<T> {
    fn default() -> Self {
        Self { heads: smallvec![(0, None)], len: 0, random_factor: *RANDOM_FACTOR }
    }
}

impl<T: Default> SqnIndex<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn place(&self, sqn: u64) -> usize {
        let places = self.heads.len();
        let start = (sqn >> places.trailing_zeros()).wrapping_mul(self.random_factor) >> 32;
        sqn.wrapping_add(start) as usize & (places - 1)
    }

    #[inline(always)]
    pub fn find(&self, slab: &Slab<Keyed<T>>, sqn: u64) -> Link<T> {
        let (highest, mut next) = self.heads[self.place(sqn)];
        if highest <= sqn {
            return next.filter(|_| highest == sqn);
        }
        while slab[next?].sqn > sqn {
            next = slab[next?].lower;
        }
        next.filter(|&handle| slab[handle].sqn == sqn)
    }

    /// Adds a default value. The index must not have `sqn` yet.
    #[inline(always)]
    pub fn add(&mut self, slab: &mut Slab<Keyed<T>>, sqn: u64) -> Handle<Keyed<T>> {
        self.len += 1;
        if self.len > self.heads.len() * MAX_LOAD {
            self.resize(slab, self.heads.len() * GROWTH);
        }
        let handle = slab.add();
        self.link(slab, handle, sqn);
        handle
    }

    #[inline(always)]
    fn link(&mut self, slab: &mut Slab<Keyed<T>>, handle: Handle<Keyed<T>>, sqn: u64) {
        let place = self.place(sqn);
        let head = &mut self.heads[place];
        let (mut higher, mut lower) = (None, head.1);
        if head.0 <= sqn {
            *head = (sqn, Some(handle));
        } else {
            while let Some(next) = lower.filter(|&next| slab[next].sqn > sqn) {
                (higher, lower) = (lower, slab[next].lower);
            }
        }
        let keyed = &mut slab[handle];
        (keyed.sqn, keyed.higher, keyed.lower) = (sqn, higher, lower);
        higher.into_iter().for_each(|higher| slab[higher].lower = Some(handle));
        lower.into_iter().for_each(|lower| slab[lower].higher = Some(handle));
    }

    pub fn remove(&mut self, slab: &mut Slab<Keyed<T>>, handle: Handle<Keyed<T>>) {
        let Keyed { sqn, lower, higher, .. } = slab[handle];
        slab.remove(handle);
        lower.into_iter().for_each(|lower| slab[lower].higher = higher);
        if let Some(higher) = higher {
            slab[higher].lower = lower;
        } else {
            let place = self.place(sqn);
            self.heads[place] = (lower.map_or(0, |lower| slab[lower].sqn), lower);
        }
        self.len -= 1;
        if self.heads.len() > 1 && self.len * MAX_LOAD < self.heads.len() {
            self.resize(slab, self.heads.len() / GROWTH);
        }
    }

    #[cold]
    fn resize(&mut self, slab: &mut Slab<Keyed<T>>, places: usize) {
        let handles = self.handles(slab);
        self.heads = smallvec![(0, None); places];
        // The lowest come first, so most go to the head of their list.
        for &handle in handles.iter().rev() {
            self.link(slab, handle, slab[handle].sqn);
        }
    }

    /// In no fixed order.
    pub fn handles(&self, slab: &Slab<Keyed<T>>) -> Vec<Handle<Keyed<T>>> {
        let mut handles = Vec::with_capacity(self.len);
        handles.extend(self.heads.iter().filter_map(|head| head.1));
        // All lists are walked in step, so that their cache misses overlap.
        let mut visited = 0;
        while let Some(&handle) = handles.get(visited) {
            handles.extend(slab[handle].lower);
            visited += 1;
        }
        handles
    }
}
