//! What differs between network cards: their counters, their queues, and why they refuse XDP.

mod counters;
mod drivers;
mod queues;
mod refusal;

pub use counters::{CardCounters, Counts};
pub use drivers::Driver;
pub use queues::receive_queues;
pub use refusal::{CardSettings, MERGING_OFFLOADS};
