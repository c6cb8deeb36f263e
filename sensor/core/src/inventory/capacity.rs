//! What a source, a group or a host may carry.

use serde::Deserialize;

use super::{Entry, Inventory, Subject};

/// In bits a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    pub link_speed: Option<u64>,
    pub rate_limit: Option<u64>,
}

/// A bare `10000` is most likely meant in Mbit/s.
const MIN_RATE: f64 = 1e5;

/// `10G`, `2.5 Gbit/s`, `100Mbps`, `500k`, or a whole number.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct BitRate(pub u64);

impl TryFrom<toml::Value> for BitRate {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        // A capital B would be bytes.
        let prefix =
            ["bit/s", "bps", "b/s", "bit", "bE", "b"].iter().find_map(|it| unit.strip_suffix(it));
        let factor = match &*prefix.unwrap_or(unit).to_ascii_lowercase() {
            "" => Some(1.0),
            "k" => Some(1e3),
            "m" => Some(1e6),
            "g" => Some(1e9),
            _ => None,
        };
        let rate = number.trim().parse::<f64>().ok().zip(factor).map(|(it, factor)| it * factor);
        let rate =
            rate.filter(|it| (MIN_RATE..1e15).contains(it)).map(|it| BitRate(it.round() as u64));
        rate.ok_or_else(|| {
            format!("{text:?} is no rate: write at least 100k bits a second, such as \"10G\" or \"100M\"")
        })
    }
}

impl Inventory {
    /// Each figure comes from the most specific entry that has it.
    pub fn capacity(&self, subject: &Subject) -> Capacity {
        self.capacity_by(subject, |_| true)
    }

    /// As [`Self::capacity`] for a source. An entry for a whole group limits their sum instead.
    pub fn source_capacity(&self, source: &Subject) -> Capacity {
        self.capacity_by(source, |it| it.selector.address.is_some() || it.selector.topic.is_some())
    }

    fn capacity_by(&self, subject: &Subject, applies: fn(&Entry) -> bool) -> Capacity {
        let entries = self.matching(subject).map(|position| &self.entries[position]);
        entries.filter(|it| applies(it)).fold(Capacity::default(), |found, it| Capacity {
            link_speed: found.link_speed.or(it.capacity.link_speed),
            rate_limit: found.rate_limit.or(it.capacity.rate_limit),
        })
    }
}
