//! Measures the sensor against its peers. docs/performance.md gives the method of each row.

mod af_xdp;
mod bpf;
mod clients;
mod daemon;
mod files;
mod floor;
mod kernel;
mod live;
mod map;
mod memory;
mod mirror;
mod past;
mod pause;
mod pcap;
mod process;
mod sender;
mod table;
mod workload;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::tool;
pub use af_xdp::in_guest;

#[derive(clap::Args)]
pub struct Args {
    /// Which rows to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Rows>,
    /// How many times to measure each row [default: 5, or 2 with --quick]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// The lbt-sensor to measure [default: a release build of this tree]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Use workloads a fifth as long, in which fixed costs weigh more
    #[arg(long)]
    quick: bool,
    /// Give the kernel at most this many frames at a time, to try out a new machine
    #[arg(long, value_name = "N", default_value_t = 22_000_000,
          value_parser = clap::value_parser!(u32).range(1..=22_000_000))]
    max_frames: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rows {
    /// The XDP program against the floor (needs root)
    Xdp,
    /// The reader and the engine against the XDP program (needs root)
    Reader,
    /// analyze against tshark
    Tshark,
    /// analyze against tcpdump
    Analyze,
    /// analyze against its floor: with and without loss, on 10,000 sessions, and on a NAK storm
    Shapes,
    /// analyze with 2 and with 8 threads, against 1
    Shards,
    /// The highest rate on a veth, against tcpdump (needs root)
    Rate,
    /// CPU time per packet on a veth, against tcpdump (needs root)
    Cost,
    /// Memory and drops with 10,000 sessions, scraped every second (needs root)
    Scraped,
    /// The longest pause of a packet thread, with 10,000 sessions and 4,000 alerts (needs root)
    Pause,
    /// CPU time per packet with AF_XDP against plain XDP, in the QEMU guest
    AfXdp,
    /// CPU time on a silent veth (needs root)
    Idle,
    /// Memory over a simulated day
    Day,
    /// summary and why on a day of 1,000 sessions, and the size of its history
    Past,
    /// analyze on a million topics and 10,000 patterns, against a tenth of each
    Map,
    /// Memory while clients that stall or never read take every connection
    Clients,
    /// analyze on a capture, against one a tenth as long
    Scaling,
    /// Sequence number jumps and wrong NAK counts, against plain traffic
    Hostile,
    /// diff against analyze, and its memory
    Diff,
}

impl Rows {
    fn measure(self, bench: &Bench) -> Result<Vec<table::Row>> {
        match self {
            Rows::Xdp => mirror::inside(|| kernel::program(bench)),
            Rows::Reader => mirror::inside(|| kernel::reader(bench)),
            Rows::Tshark => files::against_tshark(bench),
            Rows::Analyze => files::against_tcpdump(bench),
            Rows::Shapes => files::shapes(bench),
            Rows::Shards => files::shards(bench),
            Rows::Rate => mirror::inside(|| live::rate(bench)),
            Rows::Cost => mirror::inside(|| live::cost(bench)),
            Rows::Scraped => mirror::inside(|| live::scraped(bench)),
            Rows::Pause => mirror::inside(|| pause::longest(bench)),
            Rows::AfXdp => af_xdp::against_xdp(bench),
            Rows::Idle => mirror::inside(|| kernel::idle(bench)),
            Rows::Day => memory::day(bench),
            Rows::Past => past::day(bench),
            Rows::Map => map::million(bench),
            Rows::Clients => clients::unread(bench),
            Rows::Scaling => files::scaling(bench),
            Rows::Hostile => files::hostile(bench),
            Rows::Diff => files::diff(bench),
        }
    }
}

struct Bench {
    workspace: PathBuf,
    binary: PathBuf,
    /// The folder in which workloads are kept between runs.
    cache: PathBuf,
    /// A temporary folder for this run's files.
    scratch: tempfile::TempDir,
    rounds: usize,
    quick: bool,
    max_frames: usize,
}

const ONE_THREAD: [&str; 2] = ["--threads", "1"];

/// One side of a comparison, which gives a figure each time it is called.
type Side<'a, T> = &'a dyn Fn() -> Result<T>;

impl Bench {
    fn new(args: &Args, workspace: &Path, cache: PathBuf) -> Result<Bench> {
        std::fs::create_dir_all(&cache)?;
        Ok(Bench {
            workspace: workspace.to_owned(),
            binary: tool::sensor_binary(args.binary.as_deref(), workspace)?,
            scratch: tempfile::tempdir_in(&cache)?,
            cache,
            rounds: args.rounds.unwrap_or(if args.quick { 2 } else { 5 }).into(),
            quick: args.quick,
            max_frames: args.max_frames as usize,
        })
    }

    fn sensor(&self) -> Command {
        Command::new(&self.binary)
    }

    /// Measures every side in each round, and returns each side's figures. The order rotates.
    fn interleave<T, const N: usize>(&self, sides: [Side<'_, T>; N]) -> Result<[Vec<T>; N]> {
        let mut figures = [const { Vec::new() }; N];
        for round in 0..self.rounds {
            for side in (round..round + N).map(|turn| turn % N) {
                figures[side].push(sides[side]()?);
            }
        }
        Ok(figures)
    }
}

pub fn run(args: &Args, workspace: &Path) -> Result<()> {
    let bench = Bench::new(args, workspace, workspace.join("target/bench"))?;
    let chosen = if args.rows.is_empty() { Rows::value_variants() } else { &args.rows };
    let (mut table, mut failed) = (Vec::new(), Vec::new());
    for rows in chosen {
        let name = rows.to_possible_value().context("unnamed rows")?.get_name().to_owned();
        eprintln!("measuring {name}");
        match rows.measure(&bench) {
            Ok(rows) => table.extend(rows),
            Err(error) => {
                eprintln!("{name}: {error:#}");
                failed.push(name);
            }
        }
    }
    table::print(&table);
    let size = if bench.quick { "short workloads" } else { "full workloads" };
    println!("\n{}; {size}; rounds: {}.", machine()?, bench.rounds);
    ensure!(failed.is_empty(), "could not measure {}: see above", failed.join(", "));
    Ok(())
}

fn machine() -> Result<String> {
    let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = process::field(&cpus, "model name").unwrap_or(std::env::consts::ARCH);
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!("{} CPUs, {model}, Linux {}", std::thread::available_parallelism()?, kernel.trim()))
}
