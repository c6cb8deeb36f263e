//! The command line: one module per command.

mod simulate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A passive sensor for loss and recovery on Ultra Messaging's LBT-RM.
#[derive(Parser)]
#[command(name = "lbt-sensor", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a simulated capture and its ground truth
    Simulate(simulate::Args),
}

/// Runs the command that the process's arguments name, and gives its exit status.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Simulate(args) => simulate::run(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
