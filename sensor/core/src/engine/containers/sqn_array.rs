//! An array by sequence number. It is split into pages, and only pages with a value take memory.

use foldhash::HashMap;

pub const PAGE_LEN: usize = 8;

/// The values of consecutive sequence numbers. The first number is a multiple of [`PAGE_LEN`].
pub type Page<T> = [Option<T>; PAGE_LEN];

pub struct SqnArray<T> {
    pages: HashMap<u64, Page<T>>,
    len: usize,
}

impl<T> Default for SqnArray<T> {
    fn default() -> Self {
        Self { pages: HashMap::default(), len: 0 }
    }
}

/// A sequence number's page, and its place in that page.
#[inline(always)]
pub fn page_and_place(sqn: u64) -> (u64, usize) {
    (sqn / PAGE_LEN as u64, sqn as usize % PAGE_LEN)
}

impl<T: Copy> SqnArray<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn page(&self, number: u64) -> Page<T> {
        self.pages.get(&number).copied().unwrap_or([None; _])
    }

    #[inline(always)]
    pub fn get(&self, sqn: u64) -> Option<T> {
        let (page, place) = page_and_place(sqn);
        self.pages.get(&page)?[place]
    }

    #[inline(always)]
    pub fn insert(&mut self, sqn: u64, value: T) {
        let (page, place) = page_and_place(sqn);
        let old = self.pages.entry(page).or_insert([None; _])[place].replace(value);
        self.len += usize::from(old.is_none());
    }

    pub fn remove(&mut self, sqn: u64) {
        let (number, place) = page_and_place(sqn);
        let Some(page) = self.pages.get_mut(&number) else { return };
        self.len -= usize::from(page[place].take().is_some());
        if page.iter().all(Option::is_none) {
            self.pages.remove(&number);
            if self.pages.len() * 8 < self.pages.capacity() {
                self.pages.shrink_to(2 * self.pages.len());
            }
        }
    }

    /// In no fixed order.
    pub fn values(&self) -> impl Iterator<Item = T> {
        self.pages.values().flatten().flatten().copied()
    }
}
