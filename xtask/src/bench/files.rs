//! Benchmarks that read capture files. Figures are nanoseconds per frame, for the whole process.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::floor::Floor;
use super::pcap::{self, Pcap};
use super::process::Times;
use super::table::Row;
use super::table::Target::{AtLeast, AtMost};
use super::workload::{Counts, Plant, Workload, read_json};
use super::{Bench, ONE_THREAD, process};
use crate::tool;

const TENTH: Plant = Plant { seconds: Plant::DEFAULT.seconds / 10.0, ..Plant::DEFAULT };

const STORM: Plant =
    Plant { sessions: 100, rate: 100_000, seconds: 5.0, receivers: 5, loss: 0.2, topics: 1 };

/// The times of a subcommand, and the JSON that it prints.
fn sensor(
    bench: &Bench,
    subcommand: &str,
    options: &[&str],
    captures: &[&Path],
) -> Result<(Times, Value)> {
    let printed = bench.scratch.path().join("printed.json");
    let mut command = bench.sensor();
    command.args([subcommand, "--json"]).args(options).args(captures);
    Ok((process::time(command.stdout(File::create(&printed)?))?, read_json(&printed)?))
}

fn analyze(bench: &Bench, options: &[&str], workload: &Workload) -> Result<Times> {
    let (took, report) = sensor(bench, "analyze", options, &[&workload.path])?;
    Counts::of_report(&report)?.check(workload.truth)?;
    Ok(took.per(workload.truth.frames))
}

pub fn against_tshark(bench: &Bench) -> Result<Vec<Row>> {
    tool::require(&[("tshark", "tshark")])?;
    let workload = Plant::DEFAULT.workload(bench)?.warm()?;
    let decode = |frames: usize| {
        let printed = bench.scratch.path().join("types");
        let mut tshark = Command::new("tshark");
        tshark.args("-n -d udp.port==14390-14400,lbtrm -T fields -e lbtrm.hdr.type".split(' '));
        tshark.args(["-c", &frames.to_string(), "-r"]).arg(&workload.path);
        let took = process::time(tshark.stdout(File::create(&printed)?))?.wall;
        let decoded = fs::read_to_string(printed)?.split_whitespace().count();
        ensure!(decoded == frames, "tshark found LBT-RM in {decoded} of {frames} frames");
        Ok(took)
    };
    let part = workload.truth.frames as usize / 100;
    let without_its_start = || Ok((decode(1 + part)? - decode(1)?) / part as f64);
    let ours = || Ok(analyze(bench, &[], &workload)?.wall);
    let [ours, tshark] = bench.interleave([&ours, &without_its_start])?;
    let row = Row::ratio("`analyze`, times as fast as `tshark`", " ns", &ours, &tshark);
    Ok(vec![row.inverted().must(AtLeast(500.0)).aim(AtLeast(1000.0))])
}

pub fn against_tcpdump(bench: &Bench) -> Result<Vec<Row>> {
    tool::require(&[("tcpdump", "tcpdump")])?;
    let workload = Plant::DEFAULT.workload(bench)?.warm()?;
    let ours = || Ok(analyze(bench, &[], &workload)?.wall);
    let tcpdump = || {
        let mut tcpdump = Command::new("tcpdump");
        tcpdump.args(["-w", "/dev/null", "-r"]).arg(&workload.path);
        Ok(process::time(&mut tcpdump)?.per(workload.truth.frames).wall)
    };
    let [ours, tcpdump] = bench.interleave([&ours, &tcpdump])?;
    let row = Row::ratio("`analyze`, against `tcpdump -r`", " ns", &ours, &tcpdump);
    Ok(vec![row.must(AtMost(0.5))])
}

pub fn shapes(bench: &Bench) -> Result<Vec<Row>> {
    let floor = Floor::compile(bench)?;
    let row = |name: &str, plant: Plant| {
        let workload = plant.workload(bench)?.warm()?;
        let ours = || Ok(analyze(bench, &ONE_THREAD, &workload)?.cpu);
        let [ours, floor] = bench.interleave([&ours, &|| floor.cpu(&workload)])?;
        let what = format!("`analyze`, against its floor: {name}");
        anyhow::Ok(Row::ratio(&what, " ns", &ours, &floor))
    };
    let without_loss = Plant { loss: 0.0, ..Plant::DEFAULT };
    let many = Plant { sessions: 10_000, ..Plant::DEFAULT };
    Ok(vec![
        row("1,000 sessions, no loss", without_loss)?.must(AtMost(2.0)).aim(AtMost(1.3)),
        row("1,000 sessions, 1% loss", Plant::DEFAULT)?.must(AtMost(2.5)).aim(AtMost(1.5)),
        row("10,000 sessions, 1% loss", many)?.must(AtMost(4.0)).aim(AtMost(2.0)),
        row("a NAK storm", STORM)?.must(AtMost(12.0)).aim(AtMost(6.0)),
        row("1,000 sessions of 8 topics, no loss", Plant { topics: 8, ..without_loss })?,
    ])
}

pub fn shards(bench: &Bench) -> Result<Vec<Row>> {
    let (storm, plain) = (STORM.workload(bench)?.warm()?, Plant::DEFAULT.workload(bench)?.warm()?);
    let against_one = |what, threads, workload, clock: fn(Times) -> f64| {
        let with = |threads| analyze(bench, &["--threads", threads], workload).map(clock);
        let [several, one] = bench.interleave([&|| with(threads), &|| with("1")])?;
        anyhow::Ok(Row::ratio(what, " ns", &several, &one))
    };
    Ok(vec![
        against_one("2 threads on a NAK storm, times as fast as 1", "2", &storm, |it| it.wall)?
            .inverted()
            .must(AtLeast(1.5))
            .aim(AtLeast(1.9)),
        against_one("CPU time of 8 threads on a NAK storm, against 1", "8", &storm, |it| it.cpu)?
            .must(AtMost(1.3))
            .aim(AtMost(1.1)),
        against_one("The same with 1,000 sessions and 1% loss", "8", &plain, |it| it.cpu)?,
    ])
}

pub fn scaling(bench: &Bench) -> Result<Vec<Row>> {
    let (long, short) = (Plant::DEFAULT.workload(bench)?.warm()?, TENTH.workload(bench)?.warm()?);
    let whole = |workload| {
        Ok(analyze(bench, &ONE_THREAD, workload)?.wall * workload.truth.frames as f64 / 1e6)
    };
    let [long, short] = bench.interleave([&|| whole(&long), &|| whole(&short)])?;
    let row = Row::ratio("`analyze` on ten times the frames", " ms", &long, &short);
    Ok(vec![row.must(AtMost(11.0)).aim(AtMost(10.0))])
}

pub fn hostile(bench: &Bench) -> Result<Vec<Row>> {
    let plain = Plant { seconds: 4.0, loss: 0.0, ..Plant::DEFAULT }.workload(bench)?;
    let capture = Pcap::read(&plain.path)?;
    let path = bench.scratch.path().join("hostile.pcap");
    let measure = |name: &str, change| {
        let frames = capture.rewrite(&path, change)?;
        let hostile = || {
            let (took, report) = sensor(bench, "analyze", &ONE_THREAD, &[&path])?;
            Counts::of_report(&report)?.check(Counts { frames, ..plain.truth })?;
            let (malformed, lies) = (&report["capture"]["malformed"], frames - plain.truth.frames);
            ensure!(*malformed == lies, "{malformed} malformed packets, but {lies} lies");
            Ok(took.per(frames).wall)
        };
        let plain = || Ok(analyze(bench, &ONE_THREAD, &plain)?.wall);
        let [hostile, plain] = bench.interleave([&hostile, &plain])?;
        let what = format!("`analyze` with {name}, against plain DATA");
        anyhow::Ok(Row::ratio(&what, " ns", &hostile, &plain).must(AtMost(1.5)).aim(AtMost(1.0)))
    };
    Ok(vec![
        measure("jumps of two billion", pcap::with_jumps)?,
        measure("lying NAK lists", pcap::with_wrong_nak_counts)?,
    ])
}

pub fn diff(bench: &Bench) -> Result<Vec<Row>> {
    let long = Plant::DEFAULT.workload(bench)?.warm()?;
    let half = Plant { seconds: Plant::DEFAULT.seconds / 2.0, ..Plant::DEFAULT }.workload(bench)?;
    // Two files, so that neither side finds the other's bytes in a CPU's cache.
    let copy_of = |workload: &Workload, name| {
        let copy = bench.scratch.path().join(name);
        fs::copy(&workload.path, &copy)?;
        File::open(&copy)?.sync_all()?;
        anyhow::Ok(copy)
    };
    let (long_copy, half_copy) = (copy_of(&long, "long.pcap")?, copy_of(&half, "half.pcap")?);
    let compare = || {
        let (took, found) = sensor(bench, "diff", &[], &[&long.path, &long_copy])?;
        let sessions = found["sessions"].as_array().context("no list of sessions")?;
        let compared: u64 = sessions.iter().flat_map(|session| session["compared"].as_u64()).sum();
        let originals = long.truth.originals;
        ensure!(compared == originals, "diff compared {compared} of {originals} originals");
        Ok(took.per(long.truth.frames).wall)
    };
    let analyze = || Ok(analyze(bench, &ONE_THREAD, &long)?.wall);
    let [diff, analyze] = bench.interleave([&compare, &analyze])?;
    let peak = |a, b| {
        process::peak_memory(
            bench.sensor().args(["diff", "--json"]).args([a, b]).stdout(Stdio::null()),
        )
    };
    let [long_peak, half_peak] =
        bench.interleave([&|| peak(&long.path, &long_copy), &|| peak(&half.path, &half_copy)])?;
    Ok(vec![
        Row::ratio("`diff`, against one `analyze`", " ns", &diff, &analyze).must(AtMost(3.0)),
        Row::ratio("Memory of `diff`, against half the frames", " MiB", &long_peak, &half_peak)
            .must(super::memory::FLAT),
    ])
}
