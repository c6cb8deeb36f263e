//! The classifier that the XDP program and the file reader share, and the records it yields.
//!
//! Nothing here allocates or panics: every read goes through [`Frame::read`], which checks its
//! bounds in the form that the kernel's verifier wants.
#![no_std]

mod classify;
mod filter;
mod frame;
mod lbmr;
mod lbtrm;
pub mod maps;
mod network;
mod plain;
mod record;
mod tunnel;

pub use classify::{Link, classify, classify_into};
pub use filter::{Filter, Refused};
pub use frame::Frame;
pub use network::Ipv4;
pub use plain::PlainData;
pub use record::{Classified, Kind, PORT_UNREACHABLE, Piece, Record, SessionKey, flag};
