//! `trace`: every packet about one sequence number.

use std::path::PathBuf;

use anyhow::Result;

use super::console::print;
use super::read_captures::{ConfigFlags, read_in_steps};
use crate::trace::{Collector, Trace, render};

#[derive(clap::Args)]
pub struct Args {
    /// Capture files: pcap, pcapng or ERF. Several are merged by time. `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// The session. Give its source string (LBTRM:...), or a part that no other session has, such
    /// as its id
    #[arg(long, value_name = "S")]
    source: String,

    /// The datagram's sequence number in that session, in decimal (184) or in hex (0xb8)
    #[arg(long, value_name = "N", value_parser = parse_sqn)]
    sqn: u32,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    config_args: ConfigFlags,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.config_args.load()?;
    let mut collector = Collector::new(&args.source, args.sqn, &config);
    read_in_steps(&args.files, &config, &mut collector, |collector| {
        collector.take_losses();
        Ok(())
    })?;
    let trace = Trace::of(collector, &args.source, &config)?;
    print(&trace, args.json, render)
}

fn parse_sqn(text: &str) -> Result<u32, &'static str> {
    let parsed = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => text.parse(),
    };
    parsed.map_err(|_| "give a number from 0 to 4294967295, like 184 or 0xb8")
}
