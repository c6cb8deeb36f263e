//! Every way in, as one stream of observations in time order.

mod decoder;
pub mod file;
mod observation;
mod reassembly;
mod scope;
#[cfg(test)]
mod tests;
pub mod xdp;

pub use crate::report::DropStage;
pub use decoder::Decoder;
pub use observation::{LOOKAHEAD, Note, Observation, Sink, observe_frame, peer};
