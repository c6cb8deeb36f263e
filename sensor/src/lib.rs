//! The `lbt-sensor` program. Its contract is the command line, the HTTP API and the metrics, so
//! the library exports its entry point and nothing else.

mod cli;
mod simulate;

pub use cli::main;
