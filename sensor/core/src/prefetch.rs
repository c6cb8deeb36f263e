//! Asks the CPU for memory that is about to be needed, without waiting for it. With a thousand
//! sessions, a packet otherwise spends most of its time on cache misses, one after another.

use std::collections::VecDeque;

const CACHE_LINE: usize = 64;
const INTO_EVERY_CACHE: i32 = 0;
const INTO_THE_NEAREST_ONLY: i32 = 3;

/// The cache line at that address, which need not be valid.
#[inline(always)]
pub fn line<T>(address: *const T) {
    branches::prefetch_read_data::<T, INTO_EVERY_CACHE>(address);
}

/// As [`line`], for data that is read once and should not evict the sessions from the cache.
#[inline(always)]
pub fn line_for_once<T>(address: *const T) {
    branches::prefetch_read_data::<T, INTO_THE_NEAREST_ONLY>(address);
}

/// As [`line`], for data that will be written.
#[inline(always)]
pub fn line_to_write<T>(address: *const T) {
    branches::prefetch_write_data::<T, INTO_EVERY_CACHE>(address);
}

/// The first `bytes` from that address.
#[inline(always)]
pub fn start<T>(address: *const T, bytes: usize) {
    for nth in 0..bytes.div_ceil(CACHE_LINE) {
        line(address.wrapping_byte_add(nth * CACHE_LINE));
    }
}

#[inline(always)]
pub fn whole<T>(value: &T) {
    start(value, size_of::<T>());
}

#[inline(always)]
pub fn ends<T>(queue: &VecDeque<T>) {
    queue.front().into_iter().chain(queue.back()).for_each(|end| line(end));
}
