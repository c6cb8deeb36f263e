//! The `lbt-sensor` program. Its contract is the command line, the HTTP API and the metrics, so
//! the library exports its entry point and nothing else.

mod capture;
mod cli;
mod config;
mod daemon;
mod diagnosis;
mod diff;
mod doctor;
mod engine;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod history;
mod inventory;
mod notify;
mod outbound;
mod plain_text;
mod prefetch;
mod recorder;
mod render;
mod report;
mod simulate;
mod sqn;
mod sync;
mod time;
mod trace;
mod um;
mod words;

pub use cli::main;
