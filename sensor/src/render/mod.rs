//! The report, for people and for programs.

pub mod metrics;
pub mod text;
