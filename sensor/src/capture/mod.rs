//! Every way in, as one stream of observations in time order.

pub mod capabilities;
mod decoder;
pub mod ethtool;
pub mod file;
pub mod netlink;
pub mod packet_socket;
mod reassembly;
mod scope;
#[cfg(test)]
mod tests;
pub mod xdp;

pub use decoder::{CapturedFrame, Decoder};
