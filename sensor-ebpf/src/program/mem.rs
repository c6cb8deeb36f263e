//! Clearing and copying by words. For `memset` and `memcpy` the compiler calls a loop over bytes,
//! which takes longer than all the rest of the program.

use bytemuck::Pod;

#[inline(always)]
pub fn clear<T: Pod>(value: &mut T) {
    const { assert!(align_of::<T>() == 8) };
    let words = (&raw mut *value).cast::<u64>();
    for index in 0..size_of::<T>() / 8 {
        // SAFETY: the word is aligned and inside `value`, for which zeros are valid.
        unsafe { words.add(index).write_volatile(0) };
    }
}

#[inline(always)]
pub fn copy<const N: usize>(from: &[u8; N], to: &mut [u8; N]) {
    const { assert!(N.is_multiple_of(4)) };
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = (crate::barrier::opaque(u32::from_ne_bytes(*from) as usize) as u32).to_ne_bytes();
    }
}
