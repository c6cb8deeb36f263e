//! Benchmarks that send frames over a veth.

use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::daemon::{Daemon, Metrics};
use super::kernel::{self, LIVE, SETTLE_TIME};
use super::mirror::{self, MIRROR};
use super::pcap::Pcap;
use super::process::{self, Process};
use super::sender::{self, Control, Sent};
use super::table::Target::{AtLeast, AtMost};
use super::table::{Row, median};
use super::workload::{Plant, Workload};
use super::{Bench, bpf};
use crate::tool;

const FULL_SPEED: f64 = f64::INFINITY;

/// The result of sending the workload once.
pub struct Step {
    sent: Sent,
    /// CPU time of the capturing process, in nanoseconds per frame.
    pub watching: f64,
    dropped: u64,
}

impl Step {
    /// Nanoseconds per frame in the kernel's receive path and in the capturing process.
    pub fn cost(&self) -> Result<f64> {
        Ok(self.sent.extra.context("nothing was sent")? + self.watching)
    }
}

pub struct Load<'a> {
    pub bench: &'a Bench,
    pub workload: &'a Workload,
    pub frames: Vec<&'a [u8]>,
    pub control: Control,
}

impl Load<'_> {
    fn send(&self, rate: f64) -> Result<Step> {
        Ok(Step {
            sent: sender::send(&self.frames, rate, self.control)?,
            watching: 0.0,
            dropped: 0,
        })
    }

    fn floor(&self, rate: f64) -> Result<Step> {
        let _link = bpf::attach(bpf::floor(bpf::XDP_PASS)?.as_fd(), MIRROR)?;
        self.send(rate)
    }

    fn watched_by(&self, process: &Process, rate: f64) -> Result<Step> {
        let before = process.cpu("")?;
        let step = self.send(rate)?;
        sleep(SETTLE_TIME);
        Ok(Step { watching: (process.cpu("")? - before) / self.frames.len() as f64, ..step })
    }

    pub fn sensor(&self, keys: &str, arguments: &[&str], rate: f64) -> Result<Step> {
        let daemon = Daemon::watch(self.bench, keys, arguments)?;
        let step = self.watched_by(&daemon.process, rate)?;
        let dropped = drops(&daemon, self.frames.len(), self.workload)?;
        Ok(Step { dropped, ..step })
    }

    fn tcpdump(&self, rate: f64) -> Result<Step> {
        let mut command = Command::new("tcpdump");
        command.args(["-i", MIRROR, "-w", "/dev/null"]).stderr(Stdio::piped());
        let mut tcpdump = Process::start(&mut command)?;
        let mut said = BufReader::new(tcpdump.0.stderr.take().context("no pipe")?).lines();
        let greeting = said.next().context("tcpdump did not start")??;
        ensure!(greeting.contains("listening"), "{greeting}");
        let step = self.watched_by(&tcpdump, rate)?;
        kill(Pid::from_raw(tcpdump.0.id() as i32), Signal::SIGINT)?;
        let summary = said.collect::<Result<Vec<_>, _>>()?;
        let count = |what| {
            let line = summary.iter().find(|line| line.ends_with(what));
            line.and_then(|line| process::leading_number(line)).context("tcpdump gave no counts")
        };
        let (received, sent) = (count("received by filter")?, self.frames.len());
        ensure!(received == sent as f64, "tcpdump saw {received} of {sent} frames");
        Ok(Step { dropped: count("dropped by kernel")? as u64, ..step })
    }
}

/// How many of the frames the daemon dropped. If none, its counts must be right.
fn drops(daemon: &Daemon, given: usize, workload: &Workload) -> Result<u64> {
    let metrics = daemon.metrics_after(given)?;
    let dropped = metrics.dropped()?;
    if dropped == 0 {
        kernel::check(&metrics, given, workload)?;
    }
    Ok(dropped)
}

/// Lowers `rate` until a step drops nothing. Returns that step, and whether it was the first try.
pub fn without_drops(mut rate: f64, watch: impl Fn(f64) -> Result<Step>) -> Result<(Step, bool)> {
    for attempt in 0..8 {
        let step = watch(rate)?;
        eprintln!("  {:.0} frames a second: {} dropped", step.sent.rate, step.dropped);
        if step.dropped == 0 {
            return Ok((step, attempt == 0));
        }
        rate = step.sent.rate * 0.8;
    }
    bail!("frames are dropped at every rate: is the machine busy?")
}

/// A rate that the sender can keep up, whichever program is capturing.
const STEADY: Plant = Plant { rate: 300_000, seconds: 1.5, ..LIVE };

pub fn rate(bench: &Bench) -> Result<Vec<Row>> {
    tool::require(&[("tcpdump", "tcpdump")])?;
    let workload = Plant { seconds: 2.0, ..LIVE }.workload(bench)?;
    let capture = Pcap::read(&workload.path)?;
    let frames = capture.frames(bench.max_frames);
    let load = Load { bench, workload: &workload, frames, control: Control::None };
    let sides = bench
        .interleave([&|| without_drops(FULL_SPEED, |rate| load.sensor("", &[], rate)), &|| {
            without_drops(FULL_SPEED, |rate| load.tcpdump(rate))
        }])?;
    // If most rounds dropped nothing at full speed, the sender was the limit, not the sensor.
    let is_bound =
        2 * sides[0].iter().filter(|(_, at_full_speed)| *at_full_speed).count() > bench.rounds;
    let [ours, tcpdump] =
        sides.map(|side| side.iter().map(|(step, _)| step.sent.rate / 1e3).collect::<Vec<_>>());
    let what = "Highest rate with no drop, against `tcpdump`";
    let row = Row::ratio(what, " kpps", &ours, &tcpdump).must(AtLeast(1.0));
    Ok(vec![row.not_comparable(is_bound.then_some("sender-bound"))])
}

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    tool::require(&[("tcpdump", "tcpdump")])?;
    let workload = STEADY.workload(bench)?;
    let capture = Pcap::read(&workload.path)?;
    let frames = capture.frames(bench.max_frames);
    let load = Load { bench, workload: &workload, frames, control: Control::Sent };
    let cost = |watch: &dyn Fn(f64) -> Result<Step>| {
        let (step, _) = without_drops(STEADY.rate.into(), watch)?;
        step.cost()
    };
    let [ours, dropping, af_packet, floor, tcpdump] = bench.interleave([
        &|| cost(&|rate| load.sensor("", &[], rate)),
        &|| cost(&|rate| load.sensor(r#"verdict = "drop""#, &[], rate)),
        &|| cost(&|rate| load.sensor("", &["--capture", "af-packet"], rate)),
        &|| cost(&|rate| load.floor(rate)),
        &|| cost(&|rate| load.tcpdump(rate)),
    ])?;
    let row = |what, figures: &[f64]| Row::ratio(what, " ns", figures, &tcpdump);
    let is_out_of_reach = median(&floor) > median(&tcpdump);
    Ok(vec![
        row("CPU per packet, against `tcpdump`", &ours)
            .must(AtMost(1.0))
            .aim(AtMost(0.5))
            .not_comparable(is_out_of_reach.then_some("the floor is above it")),
        row("The same for an XDP program that only counts", &floor),
        row("The same for the sensor with `verdict = \"drop\"`", &dropping),
        row("The same for the sensor with `--capture af-packet`", &af_packet),
    ])
}

/// Sends the frames, and scrapes each second. Returns what `read` takes from each scrape.
pub fn send_and_scrape<T>(
    daemon: &Daemon,
    frames: &[&[u8]],
    rate: f64,
    read: impl Fn(&Metrics) -> Result<T>,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| sender::send(frames, rate, Control::None));
        let mut scrapes = Vec::new();
        while !sending.is_finished() {
            let start = Instant::now();
            let metrics = daemon.metrics()?;
            let (took, peak) = (start.elapsed(), daemon.process.peak_memory()?);
            eprintln!("  a scrape: {} ms; {peak:.0} MiB without the maps", took.as_millis());
            scrapes.push(read(&metrics)?);
            sleep(Duration::from_secs(1).saturating_sub(start.elapsed()));
        }
        sending.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(scrapes)
    })
}

/// Runs only one round, which is long enough to fill the history and the sliding windows.
pub fn scraped(bench: &Bench) -> Result<Vec<Row>> {
    let plant = Plant { sessions: 10_000, seconds: 70.0, ..STEADY };
    let workload = plant.workload(bench)?;
    let capture = Pcap::read(&workload.path)?;
    let frames = capture.frames(bench.max_frames);
    let daemon = Daemon::serve(bench)?;
    send_and_scrape(&daemon, &frames, plant.rate.into(), |_| Ok(()))?;
    let dropped = drops(&daemon, frames.len(), &workload)?;
    let memory = daemon.process.peak_memory()? + mirror::map_memory()?;
    Ok(vec![
        Row::alone("Memory with 10,000 sessions, maps included", " MiB", &[memory])
            .must(AtMost(192.0))
            .aim(AtMost(128.0)),
        Row::alone("Records dropped while scraped", "", &[dropped as f64]).must(AtMost(0.0)),
    ])
}
