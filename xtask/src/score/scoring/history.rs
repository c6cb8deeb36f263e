//! The score's fifth row: an incident must get the same verdicts alone and after a day of faults.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

use super::draw;
use super::outputs::by_loss;
use super::plant::{HOUR, MINUTE, Millis, Plant, SECOND, period, push, time};
use super::run::{Programs, Run};
use super::table::Count;

/// Only every tenth seed is scored here, because the daemon takes over a second to read a day.
const EVERY: u64 = 10;

const DAY: Millis = 24 * HOUR;
const EPISODE: Millis = 3 * SECOND;
/// The last episode starts this long before the incident. Its TSNIs and NAKs end within two minutes.
const LAST_EPISODE: Millis = 23 * MINUTE;
/// The short capture starts this long before the incident, so it has an SM of each session.
const LEAD: Millis = 30 * SECOND;

/// Each function adds one fault to the episode that starts at the given time.
const FAULTS: [fn(&mut Plant, Millis); 5] =
    [mirror_drops, heavy_repaired_loss, permanent_loss, false_exit_by_sm, false_exit_by_icmp];

fn loss(rate: f64, from: Millis, lasts: Millis) -> Value {
    json!({ "rate": rate, "during": period(from, lasts) })
}

fn add_to_all(tables: &mut [Value], key: &str, item: &Value) {
    tables.iter_mut().for_each(|table| push(table, key, item.clone()));
}

fn mirror_drops(plant: &mut Plant, from: Millis) {
    push(&mut plant.mirror, "loss", loss(0.2, from, EPISODE));
}

fn heavy_repaired_loss(plant: &mut Plant, from: Millis) {
    add_to_all(&mut plant.receivers, "loss", &loss(0.2, from, EPISODE));
}

fn permanent_loss(plant: &mut Plant, from: Millis) {
    add_to_all(&mut plant.receivers, "loss", &loss(0.03, from, EPISODE));
    add_to_all(&mut plant.receivers, "retransmission_loss", &loss(1.0, from, MINUTE));
}

fn false_exit_by_sm(plant: &mut Plant, from: Millis) {
    add_to_all(&mut plant.sources, "stray_sm", &time(from + SECOND));
}

fn false_exit_by_icmp(plant: &mut Plant, from: Millis) {
    add_to_all(&mut plant.receivers, "loss", &loss(0.05, from, EPISODE));
    add_to_all(&mut plant.sources, "firewall", &json!({ "during": period(from, 2 * EPISODE) }));
}

/// A plant whose sources send in five short episodes before the incident, each with another fault.
fn plant_after_a_day(seed: u64) -> Plant {
    let mut plant = draw::plant_starting_at(seed, DAY);
    let mut faults = FAULTS;
    Rng::with_seed(seed).shuffle(&mut faults);
    let starts = [HOUR, 8 * HOUR, 16 * HOUR, DAY - HOUR, DAY - LAST_EPISODE];
    let (mut idle, mut idle_from) = (Vec::new(), SECOND);
    for (fault, start) in faults.into_iter().zip(starts) {
        fault(&mut plant, start);
        idle.push(period(idle_from, start - idle_from));
        idle_from = start + EPISODE;
    }
    idle.push(period(idle_from, DAY - idle_from));
    for list in plant.sources.iter_mut().filter_map(|source| source["idle"].as_array_mut()) {
        // Replace the first idle period, which covers the whole day.
        list.splice(..1, idle.clone());
    }
    plant
}

pub fn changed_verdicts(programs: &Programs, seed: u64, folder: &Path) -> Result<Count> {
    if !seed.is_multiple_of(EVERY) {
        return Ok(Count::default());
    }
    let plant = plant_after_a_day(seed);
    let after_a_day = Run::simulate(programs, &plant, &folder.join("after-a-day"))?;
    let start = humantime::parse_rfc3339(&after_a_day.truth()?.start)?;
    let cut = start + Duration::from_millis(DAY - LEAD);
    let alone = Run::prepare(programs, &plant, &folder.join("alone"))?;
    fs::write(alone.capture(), frames_from(&fs::read(after_a_day.capture())?, cut)?)?;

    let (first, second) = (verdicts(&alone, cut)?, verdicts(&after_a_day, cut)?);
    let subjects: BTreeSet<_> = first.keys().chain(second.keys()).collect();
    Ok(Count::of(subjects.into_iter().map(|subject| {
        let [first, second] = [&first, &second].map(|it| it.get(subject).map_or("absent", |it| it));
        (first != second).then(|| format!("{first} alone, but {second} after a day: {subject}"))
    })))
}

/// What the sensor says of each loss and alert that begins after `cut`.
fn verdicts(run: &Run, cut: SystemTime) -> Result<BTreeMap<String, String>> {
    // The sensor prints all times in this format, so they can be compared as text.
    let cut = humantime::format_rfc3339_micros(cut).to_string();
    let losses = run.analyze()?.losses;
    let losses = by_loss(losses.iter().filter(|loss| loss.first_nak >= cut), |loss| {
        let doubt = if loss.uncertain { "uncertain " } else { "" };
        format!("{doubt}{} {}", loss.outcome, loss.reason).trim_end().to_owned()
    });
    let named = |((source, address, sqn), said)| (format!("{sqn} at {address} of {source}"), said);
    let alerts = run.alerts()?.into_iter().filter(|alert| alert.starts_at >= cut);
    let alerts = alerts.map(|it| format!("{} ({:?})", it.labels.alertname, it.labels.severity));
    Ok(losses.into_iter().map(named).chain(alerts.map(|name| (name, "raised".into()))).collect())
}

/// The simulator's pcap without the frames before a whole second.
fn frames_from(pcap: &[u8], cut: SystemTime) -> Result<Vec<u8>> {
    const FILE_HEADER: usize = 24;
    const RECORD_HEADER: usize = 16;
    let cut = cut.duration_since(UNIX_EPOCH)?.as_secs();
    let (header, mut rest) = pcap.split_at(FILE_HEADER);
    while let [seconds, _, length, ..] = *rest.as_chunks().0
        && u64::from(u32::from_le_bytes(seconds)) < cut
    {
        rest = &rest[RECORD_HEADER + u32::from_le_bytes(length) as usize..];
    }
    Ok([header, rest].concat())
}
