//! Every way in, as one stream of observations in time order.

mod decoder;
pub mod file;
mod reassembly;
mod scope;
#[cfg(test)]
mod tests;
pub mod xdp;

pub use decoder::Decoder;
