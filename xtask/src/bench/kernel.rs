//! Benchmarks that run the daemon's XDP program with `BPF_PROG_TEST_RUN`, without sending frames.

use std::os::fd::{AsFd, BorrowedFd};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::daemon::{Daemon, Metrics};
use super::pcap::Pcap;
use super::table::Target::AtMost;
use super::table::{Row, median};
use super::workload::{Plant, Workload};
use super::{Bench, ONE_THREAD, bpf, mirror};

/// The workload of the live benchmarks. It is short enough to give to the kernel in one run.
pub const LIVE: Plant = Plant { seconds: 3.0, ..Plant::DEFAULT };

/// How long the daemon needs to process the last frame and publish a snapshot.
pub const SETTLE_TIME: Duration = Duration::from_millis(450);

/// Fails unless the daemon counted all `given` frames. If those were the whole workload, its counts
/// must also match the ground truth.
pub fn check(metrics: &Metrics, given: usize, workload: &Workload) -> Result<()> {
    let (frames, dropped) = (metrics.frames()?, metrics.dropped()?);
    ensure!(
        (frames, dropped) == (given as u64, 0),
        "the daemon saw {frames} of {given} frames, and dropped {dropped}"
    );
    if frames == workload.truth.frames {
        metrics.counts()?.check(workload.truth)?;
    }
    Ok(())
}

/// The median nanoseconds of each program on one DATA frame. One of them must be the daemon's.
fn time_programs<const N: usize>(
    bench: &Bench,
    daemon: &Daemon,
    programs: [BorrowedFd<'_>; N],
    frame: &[u8],
) -> Result<[f64; N]> {
    const RUNS: usize = 7;
    // 60,000 records fit the ring of one CPU: see `with_large_rings`.
    let repeat = bench.max_frames.min(60_000);
    let given = daemon.metrics()?.frames()? as usize + RUNS * repeat;
    let mut times = [const { Vec::new() }; N];
    mirror::on_senders_cpu(|| {
        for _ in 0..RUNS {
            for (program, times) in programs.iter().zip(&mut times) {
                sleep(Duration::from_millis(50));
                times.push(bpf::test_run(*program, frame, repeat as u32)?);
            }
        }
        Ok(())
    })?;
    let metrics = daemon.metrics_after(given)?;
    ensure!(metrics.frames()? == given as u64, "the program did not count every run");
    ensure!(metrics.dropped()? == 0, "the ring was full, which makes the program look cheaper");
    Ok(times.map(|times| median(&times)))
}

/// A daemon with one packet thread, and 65,536 ring slots for each CPU.
fn with_large_rings(bench: &Bench) -> Result<Daemon> {
    let cpus = aya::util::online_cpus().map_err(|(_, error)| error)?.len();
    Daemon::watch(bench, &format!("ring_bytes = {}", cpus << 22), &ONE_THREAD)
}

pub fn program(bench: &Bench) -> Result<Vec<Row>> {
    let capture = Pcap::read(&LIVE.workload(bench)?.path)?;
    let daemon = with_large_rings(bench)?;
    let (program, floor) = (mirror::program()?.fd()?, bpf::floor(bpf::XDP_DROP)?);
    let frames = capture.frames(bench.max_frames.min(10_000));
    // Let the daemon learn the sessions first, so that it keeps up with the timed runs.
    frames.iter().try_for_each(|frame| bpf::test_run(program.as_fd(), frame, 1).map(drop))?;
    daemon.metrics_after(frames.len())?;
    let round = |_| time_programs(bench, &daemon, [program.as_fd(), floor.as_fd()], frames[0]);
    let rounds = (0..bench.rounds).map(round).collect::<Result<Vec<_>>>()?;
    let (ours, floor): (Vec<_>, Vec<_>) = rounds.into_iter().map(<(f64, f64)>::from).unzip();
    let row = Row::ratio("XDP program, against the floor", " ns", &ours, &floor);
    Ok(vec![row.must(AtMost(1.4)).aim(AtMost(1.2))])
}

pub fn reader(bench: &Bench) -> Result<Vec<Row>> {
    let without_loss = Plant { loss: 0.0, ..LIVE };
    let lossy = reading(bench, LIVE)?;
    let clean = reading(bench, without_loss)?;
    let single = reading(bench, Plant { sessions: 1, ..without_loss })?;
    let row = |what, it: &Reading| Row::ratio(what, " ns", &it.packet_thread, &it.xdp);
    Ok(vec![
        row("Reader and engine, against the XDP program", &lossy)
            .must(AtMost(1.5))
            .aim(AtMost(0.7)),
        row("The same with no loss", &clean),
        row("The same with no loss and 1 session", &single),
        Row::ratio(
            "All of the daemon's threads, against the XDP program",
            " ns",
            &lossy.all_threads,
            &lossy.xdp,
        ),
    ])
}

/// Nanoseconds of CPU time for each frame, in each round.
#[derive(Default)]
struct Reading {
    packet_thread: Vec<f64>,
    all_threads: Vec<f64>,
    xdp: Vec<f64>,
}

fn reading(bench: &Bench, plant: Plant) -> Result<Reading> {
    let workload = plant.workload(bench)?;
    let capture = Pcap::read(&workload.path)?;
    let mut frames = capture.frames(bench.max_frames);
    let mut reading = Reading::default();
    for _ in 0..bench.rounds {
        let daemon = with_large_rings(bench)?;
        let program = mirror::program()?.fd()?;
        let cpu = || anyhow::Ok((daemon.process.cpu("packets")?, daemon.process.cpu("")?));
        let ((packets_before, all_before), start) = (cpu()?, Instant::now());
        mirror::on_senders_cpu(|| {
            mirror::pace(&mut frames, plant.rate.into(), |batch| {
                batch.iter().try_for_each(|it| bpf::test_run(program.as_fd(), it, 1).map(drop))
            })
        })?;
        eprintln!("  {} frames in {} ms", frames.len(), start.elapsed().as_millis());
        sleep(SETTLE_TIME);
        let (packets, all) = cpu()?;
        reading.packet_thread.push((packets - packets_before) / frames.len() as f64);
        reading.all_threads.push((all - all_before) / frames.len() as f64);
        check(&daemon.metrics_after(frames.len())?, frames.len(), &workload)?;
        reading.xdp.extend(time_programs(bench, &daemon, [program.as_fd()], frames[0])?);
    }
    Ok(reading)
}

pub fn idle(bench: &Bench) -> Result<Vec<Row>> {
    let daemon = Daemon::watch(bench, "", &[])?;
    // The reader polls less often after a second without frames.
    sleep(Duration::from_secs(1));
    let percent = || {
        let (before, start) = (daemon.process.cpu("")?, Instant::now());
        sleep(Duration::from_secs(1));
        Ok(100.0 * (daemon.process.cpu("")? - before) / start.elapsed().as_nanos() as f64)
    };
    let [shares] = bench.interleave([&percent])?;
    Ok(vec![Row::alone("Share of a core when idle", "%", &shares).must(AtMost(1.0))])
}
