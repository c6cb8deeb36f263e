//! A large array of zeros that takes memory only as far as it is in use.

use std::alloc::{Layout, handle_alloc_error};
use std::marker::PhantomData;

use bytemuck::Pod;
use memmap2::{Advice, MmapMut, MmapOptions};

/// Asking for this much at once is cheaper than a fault for each page.
const STEP: usize = 256 << 10;

pub struct LazyArray<T> {
    bytes: MmapMut,
    /// How many of the bytes the kernel has been asked to map.
    populated: usize,
    items: PhantomData<T>,
}

impl<T: Pod> LazyArray<T> {
    pub fn new(len: usize) -> Self {
        let layout = Layout::array::<T>(len).expect("the config bounds the length");
        let bytes = MmapOptions::new().len(layout.size()).no_reserve_swap().map_anon();
        let bytes = bytes.unwrap_or_else(|_| handle_alloc_error(layout));
        Self { bytes, populated: 0, items: PhantomData }
    }

    /// Maps the memory for the items up to `index`, which are about to be written.
    pub fn populate(&mut self, index: usize) {
        if (index + 1) * size_of::<T>() > self.populated {
            let step = STEP.min(self.bytes.len() - self.populated);
            // Before Linux 5.14 this fails, and the pages come one by one.
            let _ = self.bytes.advise_range(Advice::PopulateWrite, self.populated, step);
            self.populated += step;
        }
    }

    #[inline(always)]
    pub fn items(&self) -> &[T] {
        bytemuck::cast_slice(&self.bytes)
    }

    #[inline(always)]
    pub fn items_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.bytes)
    }
}
