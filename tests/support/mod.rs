//! What the tests share. Each test file imports it with `use crate::support::*`.

mod command;
mod daemon;
mod disk;
pub mod erf;
mod folder;
pub mod forms;
#[path = "../../sensor-ebpf/tests/frames/mod.rs"]
pub mod frames;
pub mod headers;
mod lbtrm;
mod live;
pub mod needs;
mod network;
pub mod pcap;
pub mod pcapng;
mod piped;
pub mod reference;
mod registry;
pub mod sample;
mod simulated;
pub mod stamps;
mod values;
pub mod webhook;

pub use {
    command::*, daemon::*, disk::*, folder::*, lbtrm::*, live::*, needs::*, network::*,
    pcap::Frame, piped::*, registry::*, simulated::*, values::*,
};
