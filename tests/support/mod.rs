//! What the tests share.

pub mod command;
pub mod daemon;
pub mod forms;
pub mod lbtrm;
pub mod needs;
pub mod network;
pub mod pcap;
pub mod pcapng;
pub mod reference;
pub mod sample;
