//! Turns capture files, XDP, AF_XDP and AF_PACKET into one stream of observations in time order.

pub mod capabilities;
pub mod card;
mod decoder;
pub mod ethtool;
pub mod file;
pub mod netlink;
pub mod packet_socket;
pub mod pcapng_writer;
mod reassembly;
mod session_filter;
mod switch_clock;
#[cfg(test)]
mod tests;
pub mod xdp;

pub use decoder::{CapturedFrame, Decoder};
