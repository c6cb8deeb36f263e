//! The command line: one module per command.

mod analyze;
mod check_config;
mod console;
mod demo;
mod diff;
mod doctor;
mod generate;
mod inventory;
mod output_file;
mod past;
mod read_captures;
mod run;
mod simulate;
mod timestamps;
mod trace;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A passive sensor that finds packet loss on Ultra Messaging's reliable multicast, LBT-RM.
#[derive(Parser)]
#[command(name = "lbt-sensor", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch an interface or a capture file, and serve web pages, metrics and alerts
    Run(run::Args),
    /// Read capture files, and report what was lost and why
    Analyze(analyze::Args),
    /// Say why a topic was stale at one moment
    Why(past::WhyArgs),
    /// Sum up traffic, loss and incidents over a span of time
    Summary(past::SummaryArgs),
    /// List every packet about one sequence number, and say whether it was recovered
    Trace(trace::Args),
    /// Compare two capture points, and find where packets were lost
    Diff(diff::Args),
    /// Draft an inventory of the sources and receivers in a capture, or at a running sensor
    Inventory(inventory::Args),
    /// Try the sensor on simulated traffic, with nothing to set up
    Demo(demo::Args),
    /// Write a simulated capture, and a record of what really happened (the ground truth)
    Simulate(simulate::Args),
    /// Check that this host and its mirror port are ready for the sensor
    Doctor(doctor::Args),
    /// Check a config file, and the files that it names
    CheckConfig(check_config::Args),
    /// Write the man page or shell completions
    Generate(generate::Args),
}

/// Runs the command that the process's arguments name, and gives its exit status.
pub fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    resolve_names_without_plugins();
    let succeed = |()| ExitCode::SUCCESS;
    let result = match Cli::parse().command {
        Command::Run(args) => run::run(args).map(succeed),
        Command::Analyze(args) => analyze::run(args),
        Command::Why(args) => past::why(args).map(succeed),
        Command::Summary(args) => past::summary(args),
        Command::Diff(args) => diff::run(args),
        Command::Trace(args) => trace::run(args).map(succeed),
        Command::Inventory(args) => inventory::run(args).map(succeed),
        Command::Doctor(args) => doctor::run(args).map(succeed),
        Command::CheckConfig(args) => check_config::run(args).map(succeed),
        Command::Generate(args) => generate::run(args).map(succeed),
        Command::Demo(args) => demo::run(args).map(succeed),
        Command::Simulate(args) => simulate::run(args).map(succeed),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

/// A static glibc would load the modules that `nsswitch.conf` names, and with them the host's own
/// glibc, which crashes unless the two versions agree. Files and DNS are built in.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code, reason = "only glibc itself has this setting")]
fn resolve_names_without_plugins() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: both are C strings, and no other thread exists yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
