//! Sources, receivers and a lossy network that follow UM's timers.
//!
//! The simulator is used to check the engine, so the two share no logic and no types. Datagrams are
//! numbered from 0 in 64 bits, and get a wrapping 32-bit sequence number only on the wire.
//!
//! ```text
//! source ── upstream loss ── mirror ── delay, loss, capacity ── receivers
//! ```

mod books;
pub mod catalog;
mod clock;
mod delivery;
mod event;
mod frame;
mod icmp;
mod layout;
mod loss;
mod mirror;
mod numbering;
mod output;
mod packet;
mod receiver;
mod repair;
pub mod scenario;
mod source;
mod truth;
mod validate;
mod world;

use std::time::Duration;

pub use clock::Interval;
pub use output::{Recording, record};

/// The `demo` scenario's Ethernet frames, each with its offset from the start.
pub fn demo_frames(seed: u64) -> impl Iterator<Item = (Duration, Vec<u8>)> + Send {
    world::World::new(catalog::demo(), seed, false)
        .map(|frame| (Duration::from_micros(frame.stamp), frame.bytes))
}
