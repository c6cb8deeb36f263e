//! The classifier that the XDP program and the file reader share, and the records it yields.
//!
//! Nothing here allocates or panics: every read goes through [`Frame::read`], which checks its
//! bounds in the form that the kernel's verifier wants.
#![no_std]

mod classify;
mod frame;
mod lbmr;
mod lbtrm;
pub mod maps;
mod network;
mod record;

pub use classify::{Classified, classify, classify_into};
pub use frame::Frame;
pub use record::{Kind, Record, SessionKey, flag};
