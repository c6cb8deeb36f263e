//! Every way in, as one stream of observations in time order.

pub mod file;
mod observation;
pub mod xdp;

pub use observation::{DropStage, Note, Observation, Sink, observe_frame};
