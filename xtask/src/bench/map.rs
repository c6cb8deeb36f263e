//! The map of a plant with a million topics and 10,000 patterns.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::table::{Row, Target};
use super::{Bench, process};

const TOPICS_PER_PACKET: u32 = 50;

/// A pcap record with a datagram from 10.2.1.10 to UM's default resolver.
fn record(second: u32, payload: &[u8]) -> Vec<u8> {
    let len = payload.len() as u16;
    let frame = [
        &[1, 0, 0x5e, 9, 10, 11, 2, 0, 0, 0, 0, 1, 8, 0, 0x45, 0][..],
        &(len + 28).to_be_bytes(),
        &[0, 0, 0, 0, 1, 17, 0, 0, 10, 2, 1, 10, 224, 9, 10, 11],
        [35000, 12965, len + 8, 0].map(u16::to_be_bytes).as_flattened(),
        payload,
    ]
    .concat();
    let header = [1_767_623_400 + second, 0, frame.len() as u32, frame.len() as u32];
    [header.map(u32::to_le_bytes).as_flattened(), &frame].concat()
}

/// Each topic has a TCP source, and matches one pattern. Each pattern matches a hundred topics.
fn capture(bench: &Bench, topics: u32) -> Result<PathBuf> {
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
    for nth in 0..topics / 100 {
        file.extend(record(0, format!("\x11\x01\0\0\x01^T\\.{nth}\\..*\0").as_bytes()));
    }
    for packet in 0..topics / TOPICS_PER_PACKET {
        let mut payload = vec![0x10, 0, 0, TOPICS_PER_PACKET as u8];
        for nth in packet * TOPICS_PER_PACKET..(packet + 1) * TOPICS_PER_PACKET {
            payload.extend(format!("T.{}.{nth}\0", nth % (topics / 100)).bytes());
            payload.extend([0, 6, 0, 60, 0, 0, 0, 1, 10, 1, 1, 1, 0, 1]);
        }
        file.extend(record(1 + packet / 500, &payload));
    }
    let path = bench.scratch.path().join(format!("map-{topics}.pcap"));
    fs::write(&path, file)?;
    Ok(path)
}

pub fn million(bench: &Bench) -> Result<Vec<Row>> {
    let (long, short) = (capture(bench, 1_000_000)?, capture(bench, 100_000)?);
    let config = bench.scratch.path().join("map.toml");
    fs::write(&config, "limits.topics = 1000000")?;
    let analyze = |capture: &PathBuf| {
        let mut command = bench.sensor();
        command.args(["analyze", "--json", "--threads", "1", "--config"]).args([&config, capture]);
        command
    };
    let report: Value = serde_json::from_slice(&analyze(&long).output()?.stdout)?;
    let topics = report["topics"].as_array().into_iter().flatten();
    let matched = topics.filter(|it| it["queried_by"][0] == "10.2.1.10").count();
    ensure!(matched == 1_000_000, "{matched} of a million topics have their subscriber");

    let time = |capture| Ok(process::time(analyze(capture).stdout(Stdio::null()))?.cpu / 1e6);
    let [long_times, short_times] = bench.interleave([&|| time(&long), &|| time(&short)])?;
    let memory = process::peak_memory(analyze(&long).stdout(Stdio::null()))?;
    let what = "`analyze` on a million topics and 10,000 patterns, against a tenth of each";
    Ok(vec![
        Row::ratio(what, " ms", &long_times, &short_times).must(Target::AtMost(20.0)),
        Row::alone("Memory for those", " MiB", &[memory]),
    ])
}
