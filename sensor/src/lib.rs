//! The `lbt-sensor` program. Its contract is the command line, the HTTP API and the metrics, so
//! the library exports its entry point and nothing else.

mod capture;
mod cli;
mod config;
mod daemon;
mod diagnosis;
mod engine;
mod render;
mod report;
mod simulate;
mod time;

pub use cli::main;
