//! The report, for people and for programs.

pub mod csv;
pub mod metrics;
pub mod pages;
pub mod summary;
pub mod text;
mod times;
