//! The inventory's TOML file.

pub mod draft;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use sensor_core::inventory::{
    Addresses, BitRate, Capacity, Entry, Expectations, Inventory, Leg, Schedule,
};
use sensor_core::inventory::{Selector, TopicPattern, Up};
use serde::Deserialize;
use toml::Spanned;

use crate::text_file::{SizeLimit, read_text};
use crate::toml_file;

const PLANT: &str = "plant";
const ALWAYS: &str = "always";
const OPTIONAL: &str = "optional";
/// The engine checks for idle sources as rarely as every 400 ms, so it cannot keep a shorter limit.
const MIN_MAX_IDLE: Duration = Duration::from_millis(500);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct InventoryFile {
    plant: Option<Schedule<Zone>>,
    schedules: BTreeMap<String, Schedule<Zone>>,
    entries: Vec<Spanned<RawEntry>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawEntry {
    name: Option<String>,
    address: Option<Addresses>,
    group: Option<Addresses>,
    topic: Option<TopicPattern>,
    labels: BTreeMap<String, String>,
    up: Option<String>,
    um_application: Option<String>,
    #[serde(with = "humantime_serde")]
    max_idle: Option<Duration>,
    #[serde(with = "humantime_serde")]
    restart_grace: Option<Duration>,
    pair: Option<String>,
    leg: Option<String>,
    other_leg_covers: bool,
    link_speed: Option<BitRate>,
    rate_limit: Option<BitRate>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Zone(TimeZone);

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        TimeZone::get(&name).map(Zone).map_err(|_| {
            format!(
                "unknown time zone {name:?}: write one like America/New_York, and install tzdata"
            )
        })
    }
}

impl From<Zone> for TimeZone {
    fn from(zone: Zone) -> TimeZone {
        zone.0
    }
}

pub fn load(path: Option<&Path>) -> Result<Inventory> {
    let Some(path) = path else { return Ok(Inventory::default()) };
    let text = read_text(path, SizeLimit::INVENTORY)
        .with_context(|| format!("cannot read the inventory {}", path.display()))?;
    parse(&text).with_context(|| path.display().to_string())
}

pub fn parse(text: &str) -> Result<Inventory> {
    let file: InventoryFile = toml_file::parse(text)?;
    for name in [PLANT, ALWAYS, OPTIONAL] {
        let taken = file.schedules.contains_key(name);
        ensure!(!taken, "schedules.{name}: `up = \"{name}\"` has its own meaning, so rename it");
    }
    let plant = file.plant.as_ref().map(|_| 0);
    let plant_schedule = file.plant.map(|schedule| (PLANT.to_owned(), schedule));
    let (schedule_names, schedules): (Vec<_>, Vec<_>) = plant_schedule
        .into_iter()
        .chain(file.schedules)
        .map(|(name, it)| (name, it.in_zone()))
        .unzip();

    let mut expected_names = HashSet::new();
    let entries = file.entries.into_iter().map(|raw| {
        let start = raw.span().start;
        let entry = raw.into_inner().check(&schedule_names).and_then(|entry| {
            // Two LbtSourceMissing alerts differ only by this name, so it must be unique.
            let is_new = entry.up.is_none() || expected_names.insert(entry.name.clone());
            ensure!(is_new, "another entry with `up` is called {:?}: rename one", entry.name);
            Ok(entry)
        });
        entry.with_context(|| format!("line {}", toml_file::line_number(text, start)))
    });
    let inventory = Inventory::new(entries.collect::<Result<_>>()?, schedules, plant);
    for pair in inventory.pair_names() {
        let has_two = inventory.legs(pair).count() >= 2;
        ensure!(has_two, "the pair {pair:?} has only one leg: add an entry with another `leg`");
    }
    Ok(inventory)
}

impl RawEntry {
    fn check(self, schedule_names: &[String]) -> Result<Entry> {
        let expectations = Expectations { restart_grace: self.restart_grace, leg: self.leg()? };
        let [link_speed, rate_limit] =
            [&self.link_speed, &self.rate_limit].map(|it| it.as_ref().map(|it| it.0));
        let RawEntry { name, address, group, topic, labels, up, um_application, max_idle, .. } =
            self;
        ensure!(
            address.is_some() || group.is_some() || topic.is_some(),
            "the entry applies to nothing: give it an address, a group or a topic"
        );
        if let Some(address) = address.filter(|address| address.net.addr().is_multicast()) {
            bail!("{address} is a multicast address: write it as `group`");
        }
        if let Some(group) = group.filter(|group| !group.net.addr().is_multicast()) {
            bail!("{group} is no multicast group: write it as `address`");
        }
        ensure!(topic.as_ref().is_none_or(|topic| !topic.0.is_empty()), "the topic is empty");
        ensure!(name.as_ref().is_none_or(|name| !name.is_empty()), "the name is empty");
        ensure!(um_application.as_deref() != Some(""), "um_application is empty");
        ensure!(max_idle.is_none_or(|it| it >= MIN_MAX_IDLE), "max_idle must be at least 500ms");
        labels.iter().try_for_each(|(name, value)| check_label(name, value))?;

        let up = up.map(|up| look_up(&up, schedule_names)).transpose()?;
        let selector = Selector { address, group, topic };
        let is_named = name.is_some();
        let name = name.unwrap_or_else(|| selector.to_string());
        Ok(Entry {
            name,
            is_named,
            selector,
            labels,
            labels_when_missing: BTreeMap::new(),
            up,
            um_application,
            max_idle,
            expectations,
            capacity: Capacity { link_speed, rate_limit },
        })
    }

    fn leg(&self) -> Result<Option<Arc<Leg>>> {
        let other_leg_covers = self.other_leg_covers;
        match (self.pair.clone(), self.leg.clone()) {
            (Some(pair), Some(name)) => {
                ensure!(!pair.is_empty() && !name.is_empty(), "the pair or the leg is empty");
                Ok(Some(Arc::new(Leg { pair, name, other_leg_covers })))
            }
            (None, None) if !other_leg_covers => Ok(None),
            _ => bail!("a leg needs both keys, as in pair = \"equities\" and leg = \"A\""),
        }
    }
}

fn look_up(up: &str, schedule_names: &[String]) -> Result<Up> {
    match (up, schedule_names.iter().position(|name| name == up)) {
        (ALWAYS, _) => Ok(Up::Always),
        (OPTIONAL, _) => Ok(Up::Optional),
        (_, Some(schedule)) => Ok(Up::During(schedule)),
        (PLANT, None) => bail!("`up = \"plant\"` needs hours: add a [plant] section"),
        (_, None) => {
            let known = schedule_names.iter().map(String::as_str).chain([ALWAYS, OPTIONAL]);
            bail!("no schedule is called {up:?}: use {}", known.collect::<Vec<_>>().join(", "))
        }
    }
}

/// Labels that alerts, the info metrics or Prometheus itself set.
const RESERVED_LABELS: [&str; 8] =
    ["alertname", "severity", "source", "group", "receiver", "entry", "job", "instance"];

/// Checks a label that the operator adds to alerts, here or in `[notify]`.
pub fn check_label(name: &str, value: &str) -> Result<()> {
    let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        && !name.starts_with("__");
    ensure!(is_valid, "{name:?} is no label name: use letters, digits and _, a letter first");
    ensure!(!RESERVED_LABELS.contains(&name), "the label {name:?} is the sensor's own: rename it");
    ensure!(!value.is_empty(), "the label {name:?} is empty: give it a value, or leave it out");
    Ok(())
}
