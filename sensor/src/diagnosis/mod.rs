//! What a snapshot means for an operator.

pub mod alerts;
