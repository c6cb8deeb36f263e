//! The command line: one module per command.

mod analyze;
mod demo;
mod run;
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
    /// Watch an interface, or a capture, and serve metrics and alerts
    Run(run::Args),
    /// Report on capture files
    Analyze(analyze::Args),
    /// Run the daemon on simulated traffic, with nothing to set up
    Demo(demo::Args),
    /// Write a simulated capture and its ground truth
    Simulate(simulate::Args),
}

/// Runs the command that the process's arguments name, and gives its exit status.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Analyze(args) => analyze::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Simulate(args) => simulate::run(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
