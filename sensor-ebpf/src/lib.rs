//! The classifier that the XDP program and the file reader share, and the records it yields.
//!
//! Nothing here allocates or panics: every read goes through [`Frame::read`], which checks its
//! bounds in the form that the kernel's verifier wants.
#![no_std]

mod classify;
mod encapsulation;
mod ethernet;
mod fast_path;
mod filter;
mod frame;
mod lbmr;
mod lbtrm;
pub mod maps;
mod network;
mod not_understood;
mod record;
mod stamp;

pub use classify::{Link, classify, classify_into, classify_untagged};
pub use fast_path::FastPathData;
pub use filter::{DenyList, Filter};
pub use frame::Frame;
pub use network::Ipv4;
pub use not_understood::{Layer, NotUnderstood, NotUnderstoodCounts};
pub use record::{Classified, IpFragment, Kind, PORT_UNREACHABLE, Record, SessionKey, flag};
pub use stamp::{RawStamp, StampHeaders, StampPlace};
