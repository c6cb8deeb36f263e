//! The `lbt-sensor` program. Its contract is the command line, the HTTP API and the metrics, so
//! the library exports its entry point and nothing else.

mod capture;
mod cli;
mod config;
mod daemon;
mod diff;
mod doctor;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod history;
mod http_client;
mod inventory;
mod json_name;
mod notify;
mod part;
mod past;
mod plain_text;
mod recorder;
mod render;
mod secret_url;
mod sensor_client;
mod shards;
mod sync;
mod text_file;
mod toml_file;
mod trace;
mod um;
mod when;

pub use cli::main;
