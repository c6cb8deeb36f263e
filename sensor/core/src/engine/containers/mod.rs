//! The containers of the loss path. None allocates for each entry, and `tests` compares each with
//! a plain one from the standard library.

mod slab;
mod sqn_array;
mod sqn_set;
#[cfg(test)]
mod tests;
mod wheel;

pub use slab::{Handle, Slab};
pub use sqn_array::{PAGE_LEN, Page, SqnArray, page_and_place};
pub use sqn_set::SqnSet;
pub use wheel::Wheel;
