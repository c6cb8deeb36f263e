//! `lbt-sensor simulate`: a capture and its ground truth.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sensor_sim::named_scenarios::SCENARIOS;
use sensor_sim::scenario::{Loss, Scenario};
use sensor_sim::{Interval, Totals, record};

use crate::text_file::{SizeLimit, read_text};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario to simulate. Use --list to see the names
    #[arg(long, value_name = "NAME", default_value = "lossy")]
    scenario: String,
    /// Your own scenario, as a TOML file. Use --print-scenario to see an example
    #[arg(long, value_name = "FILE", conflicts_with = "scenario")]
    scenario_file: Option<PathBuf>,
    /// The random seed. The same seed and scenario always give the same capture
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The pcap file to write. `-` is standard output
    #[arg(short, long, value_name = "FILE", required_unless_present_any = ["list", "print_scenario"])]
    out: Option<PathBuf>,
    /// The file for the record of what really happened [default: FILE.truth.json, or none if the
    /// pcap is not a regular file]
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,
    /// Do not list each loss in the ground truth. Memory then does not grow with the duration
    #[arg(long)]
    no_loss_list: bool,
    /// List the named scenarios
    #[arg(long, conflicts_with_all = ["out", "print_scenario"])]
    list: bool,
    /// Print the scenario as TOML, with the overrides applied
    #[arg(long, conflicts_with = "out")]
    print_scenario: bool,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Overrides, for every group of sources or receivers")]
struct Overrides {
    /// The length of the capture, such as 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = interval)]
    duration: Option<Interval>,
    /// How many sources
    #[arg(long, value_name = "N")]
    sources: Option<u32>,
    /// How many receivers
    #[arg(long, value_name = "N")]
    receivers: Option<u32>,
    /// Datagrams a second from each source
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// The size of each message, in bytes
    #[arg(long, value_name = "N")]
    message_bytes: Option<u32>,
    /// Topics on each session
    #[arg(long, value_name = "N")]
    topics: Option<u16>,
    /// The share of packets that each receiver loses, from 0 to 1
    #[arg(long, value_name = "SHARE")]
    loss: Option<f64>,
    /// How long each source sends messages
    #[arg(long, value_name = "TIME", value_parser = interval)]
    send_for: Option<Interval>,
    /// How long a source keeps running after its last message
    #[arg(long, value_name = "TIME", value_parser = interval)]
    linger: Option<Interval>,
    /// How long a source refuses to resend a datagram that it has just resent
    #[arg(long, value_name = "TIME", value_parser = interval)]
    ignore_interval: Option<Interval>,
    /// How long a receiver waits before it repeats a NAK (its request to resend a datagram)
    #[arg(long, value_name = "TIME", value_parser = interval)]
    nak_backoff_interval: Option<Interval>,
    /// How long a receiver tries before it gives up on a loss
    #[arg(long, value_name = "TIME", value_parser = interval)]
    nak_generation_interval: Option<Interval>,
}

fn interval(text: &str) -> Result<Interval, humantime::DurationError> {
    humantime::parse_duration(text).map(Interval)
}

impl Overrides {
    fn apply(&self, scenario: &mut Scenario) {
        fn set<T>(setting: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *setting = value;
            }
        }
        set(&mut scenario.duration, self.duration);
        for sources in &mut scenario.sources {
            set(&mut sources.count, self.sources);
            set(&mut sources.rate, self.rate);
            set(&mut sources.message_bytes, self.message_bytes);
            set(&mut sources.topics, self.topics);
            set(&mut sources.send_for, self.send_for.map(Some));
            set(&mut sources.linger, self.linger.map(Some));
            set(&mut sources.ignore_interval, self.ignore_interval);
        }
        for receivers in &mut scenario.receivers {
            set(&mut receivers.count, self.receivers);
            set(&mut receivers.nak_backoff_interval, self.nak_backoff_interval);
            set(&mut receivers.nak_generation_interval, self.nak_generation_interval);
            if let Some(rate) = self.loss {
                // Keeps the scenario's own pattern of loss, if it has one.
                let pattern = receivers.loss.first().cloned().unwrap_or_default();
                receivers.loss = vec![Loss { rate, ..pattern }];
            }
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    execute(&args).or_else(|error| match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

fn execute(args: &Args) -> Result<()> {
    if args.list {
        for (name, summary, _) in SCENARIOS {
            writeln!(io::stdout(), "{name:<18}{summary}")?;
        }
        return Ok(());
    }
    let mut scenario = match &args.scenario_file {
        Some(path) => load(path)?,
        None => by_name(&args.scenario)?,
    };
    args.overrides.apply(&mut scenario);
    scenario.validate().context("the scenario cannot run")?;
    match &args.out {
        Some(out) => write_files(scenario, out, args),
        None => Ok(write!(io::stdout(), "{}", toml::to_string(&scenario)?)?),
    }
}

fn by_name(name: &str) -> Result<Scenario> {
    let named = SCENARIOS.iter().find(|(known, ..)| *known == name);
    named.map(|(.., build)| build()).with_context(|| {
        format!("there is no scenario {name:?}; `lbt-sensor simulate --list` shows them")
    })
}

fn load(path: &Path) -> Result<Scenario> {
    let text = read_text(path, SizeLimit::SCENARIO)
        .with_context(|| format!("cannot read {}", path.display()))?;
    crate::toml_file::parse(&text).with_context(|| path.display().to_string())
}

fn write_files(scenario: Scenario, out: &Path, args: &Args) -> Result<()> {
    let to_stdout = out == Path::new("-");
    ensure!(
        !(to_stdout && io::stdout().is_terminal()),
        "a pcap is binary; pipe it into a program, or give --out a file name"
    );
    ensure!(args.truth.as_deref() != Some(out), "--out and --truth must be different files");
    let capture = create(out)?;
    let beside = (!to_stdout && out.is_file()).then(|| out.with_added_extension("truth.json"));
    let truth_path = args.truth.clone().or(beside);
    let truth = truth_path.as_deref().map_or_else(|| Ok(Box::new(io::sink()) as _), create)?;

    let list_losses = truth_path.is_some() && !args.no_loss_list;
    let buffered = |file| BufWriter::with_capacity(1 << 16, file);
    let Totals { frames, sessions } =
        record(scenario, args.seed, list_losses, buffered(capture), buffered(truth))
            .context("cannot write the capture or its ground truth")?;

    let plural = if sessions == 1 { "" } else { "s" };
    let destination = if to_stdout { "standard output".into() } else { out.to_string_lossy() };
    let truth = truth_path.map(|path| format!(", and the ground truth to {}", path.display()));
    let truth = truth.unwrap_or_default();
    eprintln!("Wrote {frames} frames of {sessions} session{plural} to {destination}{truth}");
    Ok(())
}

fn create(path: &Path) -> Result<Box<dyn Write>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdout().lock()));
    }
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(Box::new(file))
}
