//! From observations to a report and its diagnosis. This crate does no I/O, reads no clock and
//! starts no thread, and `clippy.toml` holds it to that.

pub mod config;
pub mod diagnosis;
pub mod engine;
pub mod inventory;
pub mod observation;
pub mod prefetch;
pub mod profile;
pub mod report;
pub mod sqn;
pub mod time;
mod um_timers;
mod wire;
pub mod words;
