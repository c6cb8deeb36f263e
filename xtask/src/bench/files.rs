//! Benchmarks that read capture files. Figures are nanoseconds per frame, for the whole process.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::pcap::{self, Pcap};
use super::table::Row;
use super::table::Target::{AtLeast, AtMost};
use super::workload::{Counts, Plant, Workload, read_json};
use super::{Bench, process};
use crate::tool;

const TENTH: Plant = Plant { seconds: Plant::DEFAULT.seconds / 10.0, ..Plant::DEFAULT };

/// The time of a subcommand, and the JSON that it prints.
fn sensor(bench: &Bench, subcommand: &str, captures: &[&Path]) -> Result<(f64, Value)> {
    let printed = bench.scratch.path().join("printed.json");
    let mut command = bench.sensor();
    command.args([subcommand, "--json"]).args(captures).stdout(File::create(&printed)?);
    Ok((process::time(&mut command)?, read_json(&printed)?))
}

fn analyze(bench: &Bench, workload: &Workload) -> Result<f64> {
    let (took, report) = sensor(bench, "analyze", &[&workload.path])?;
    Counts::of_report(&report)?.check(workload.truth)?;
    Ok(took / workload.truth.frames as f64)
}

/// The time of a command that takes the capture as its last argument.
fn peer(words: &str, workload: &Workload) -> Result<f64> {
    let (program, arguments) = words.split_once(' ').context("no arguments")?;
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).arg(&workload.path).stdout(Stdio::null());
    Ok(process::time(&mut command)? / workload.truth.frames as f64)
}

fn tcpdump(workload: &Workload) -> Result<f64> {
    peer("tcpdump -w /dev/null -r", workload)
}

pub fn against_tshark(bench: &Bench) -> Result<Vec<Row>> {
    tool::require(&[("tshark", "tshark")])?;
    let workload = Plant::DEFAULT.workload(bench)?.warm()?;
    let decode = |frames: usize| {
        let printed = bench.scratch.path().join("types");
        let mut tshark = Command::new("tshark");
        tshark.args("-n -d udp.port==14390-14400,lbtrm -T fields -e lbtrm.hdr.type".split(' '));
        tshark.args(["-c", &frames.to_string(), "-r"]).arg(&workload.path);
        let took = process::time(tshark.stdout(File::create(&printed)?))?;
        let decoded = fs::read_to_string(printed)?.split_whitespace().count();
        ensure!(decoded == frames, "tshark found LBT-RM in {decoded} of {frames} frames");
        Ok(took)
    };
    let part = workload.truth.frames as usize / 100;
    let without_its_start = || Ok((decode(1 + part)? - decode(1)?) / part as f64);
    let [ours, tshark] = bench.interleave([&|| analyze(bench, &workload), &without_its_start])?;
    let row = Row::ratio("`analyze`, times as fast as `tshark`", " ns", &ours, &tshark);
    Ok(vec![row.inverted().must(AtLeast(250.0)).aim(AtLeast(700.0))])
}

pub fn against_copying(bench: &Bench) -> Result<Vec<Row>> {
    tool::require(&[("tcpdump", "tcpdump")])?;
    let workload = Plant::DEFAULT.workload(bench)?.warm()?;
    let cat = || peer("cat --", &workload);
    let [ours, tcpdump, cat] =
        bench.interleave([&|| analyze(bench, &workload), &|| tcpdump(&workload), &cat])?;
    Ok(vec![
        Row::ratio("`analyze`, against `tcpdump -r`", " ns", &ours, &tcpdump).must(AtMost(0.5)),
        Row::ratio("`analyze`, against `cat`", " ns", &ours, &cat).aim(AtMost(2.0)),
    ])
}

pub fn shapes(bench: &Bench) -> Result<Vec<Row>> {
    tool::require(&[("tcpdump", "tcpdump")])?;
    let storm = Plant { sessions: 100, rate: 100_000, seconds: 5.0, receivers: 5, loss: 0.2 };
    let shapes = [
        ("1 session, no loss", Plant { sessions: 1, loss: 0.0, ..Plant::DEFAULT }),
        ("1,000 sessions, no loss", Plant { loss: 0.0, ..Plant::DEFAULT }),
        ("10,000 sessions, 1% loss", Plant { sessions: 10_000, ..Plant::DEFAULT }),
        ("a NAK storm", storm),
    ];
    let measure = |(name, plant): (&str, Plant)| {
        let workload = plant.workload(bench)?.warm()?;
        let [ours, tcpdump] =
            bench.interleave([&|| analyze(bench, &workload), &|| tcpdump(&workload)])?;
        Ok(Row::ratio(&format!("`analyze`, against `tcpdump -r`: {name}"), " ns", &ours, &tcpdump))
    };
    shapes.into_iter().map(measure).collect()
}

pub fn scaling(bench: &Bench) -> Result<Vec<Row>> {
    let (long, short) = (Plant::DEFAULT.workload(bench)?.warm()?, TENTH.workload(bench)?.warm()?);
    let whole = |workload| Ok(analyze(bench, workload)? * workload.truth.frames as f64 / 1e6);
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
            let (took, report) = sensor(bench, "analyze", &[&path])?;
            Counts::of_report(&report)?.check(Counts { frames, ..plain.truth })?;
            let (malformed, lies) = (&report["capture"]["malformed"], frames - plain.truth.frames);
            ensure!(*malformed == lies, "{malformed} malformed packets, but {lies} lies");
            Ok(took / frames as f64)
        };
        let [hostile, plain] = bench.interleave([&hostile, &|| analyze(bench, &plain)])?;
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
        let (took, found) = sensor(bench, "diff", &[&long.path, &long_copy])?;
        let sessions = found["sessions"].as_array().context("no list of sessions")?;
        let compared: u64 = sessions.iter().flat_map(|session| session["compared"].as_u64()).sum();
        let originals = long.truth.originals;
        ensure!(compared == originals, "diff compared {compared} of {originals} originals");
        Ok(took / long.truth.frames as f64)
    };
    let [diff, analyze] = bench.interleave([&compare, &|| analyze(bench, &long)])?;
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
