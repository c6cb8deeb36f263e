//! Sources, receivers and a lossy network that follow UM's timers.
//!
//! The simulator is used to check the engine, so the two share no logic and no types. Datagrams are
//! numbered from 0 in 64 bits, and get a wrapping 32-bit sequence number only on the wire.
//!
//! ```text
//! source ── upstream loss ── mirror ── delay, loss, capacity ── receivers
//! ```

mod addresses;
mod clock;
mod datagram_contents;
mod delivery;
mod event;
mod frame;
mod icmp_limit;
mod loss;
mod mirror;
pub mod named_scenarios;
mod output;
mod packet;
mod packing;
mod receiver;
mod retransmit;
pub mod scenario;
mod simulation;
mod source;
mod subscriber;
mod truth;
mod truth_builder;
mod validate;

use std::time::Duration;

pub use clock::Interval;
pub use output::{Totals, record};

/// The `demo` scenario's Ethernet frames, each with its offset from the start.
pub fn demo_frames(seed: u64) -> impl Iterator<Item = (Duration, Vec<u8>)> + Send {
    simulation::Simulation::new(named_scenarios::demo(), seed, false)
        .map(|frame| (Duration::from_micros(frame.stamp), frame.bytes))
}
