//! The options of a UM config file that matter to the sensor.

mod flat;
#[cfg(test)]
mod tests;
mod xml;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use crate::plain_text::printable;

const PREFIX: &str = "transport_lbtrm_";
const MOST_WARNINGS: usize = 10;

pub struct UmOption {
    /// Its name without the prefix.
    pub key: &'static str,
    scope: &'static str,
    unit: &'static str,
    pub default: u64,
    least: u64,
}

const fn timer(key: &'static str, scope: &'static str, default: u64, least: u64) -> UmOption {
    UmOption { key, scope, unit: "milliseconds", default, least }
}

pub static OPTIONS: [UmOption; 9] = [
    timer("nak_initial_backoff_interval", "receiver", 50, 0),
    timer("nak_backoff_interval", "receiver", 200, 1),
    timer("nak_suppress_interval", "receiver", 1000, 0),
    timer("nak_generation_interval", "receiver", 10_000, 1),
    timer("activity_timeout", "receiver", 60_000, 1),
    timer("ignore_interval", "source", 500, 0),
    timer("sm_minimum_interval", "source", 200, 1),
    timer("sm_maximum_interval", "source", 10_000, 1),
    UmOption {
        key: "transmission_window_size",
        scope: "source",
        unit: "bytes",
        default: 24 << 20,
        least: 0,
    },
];

impl UmOption {
    fn named(name: &str) -> Option<&'static UmOption> {
        let name = name.trim().to_ascii_lowercase();
        OPTIONS.iter().find(|option| name.strip_prefix(PREFIX) == Some(option.key))
    }

    fn read(&self, line: usize, value: &str) -> Result<u64> {
        let UmOption { key, unit, default, least, .. } = self;
        let value = value.trim();
        match value.parse() {
            Ok(number) if number >= *least => Ok(number),
            Ok(_) => bail!("line {line}: {PREFIX}{key} is {value}; make it at least {least}"),
            Err(_) => bail!(
                "line {line}: {PREFIX}{key} is `{}`; write a whole number of {unit} in digits \
                 alone, such as {default}",
                printable(value)
            ),
        }
    }
}

/// The options that are set at one place, by key.
type Settings = BTreeMap<&'static str, u64>;

#[derive(Debug, Default)]
pub struct UmConfig {
    /// What some source or receiver gets, by key. None where it gets UM's default.
    given: BTreeMap<&'static str, BTreeSet<Option<u64>>>,
    /// Lines that do not do what their writer meant.
    pub warnings: Vec<String>,
}

pub fn parse(text: &str) -> Result<UmConfig> {
    if text.trim_start().starts_with('<') { xml::parse(text) } else { flat::parse(text) }
}

impl UmConfig {
    /// Every value that an application gets, in rising order.
    pub fn values(&self, option: &UmOption) -> Vec<u64> {
        let given = self.given.get(option.key).into_iter().flatten();
        let values: BTreeSet<u64> = given.map(|value| value.unwrap_or(option.default)).collect();
        if values.is_empty() { vec![option.default] } else { values.into_iter().collect() }
    }

    pub fn sets(&self, option: &UmOption) -> bool {
        self.given.get(option.key).is_some_and(|given| given.iter().any(Option::is_some))
    }

    /// Notes that some source or receiver, as `scope` says, runs with `settings`.
    fn give(&mut self, scope: &str, settings: &Settings) {
        for option in OPTIONS.iter().filter(|option| option.scope == scope) {
            self.given.entry(option.key).or_default().insert(settings.get(option.key).copied());
        }
    }

    /// An option exists only in its own scope, so in another it has no effect.
    fn in_scope(&mut self, line: usize, option: &UmOption, scope: &str) -> bool {
        let right = scope.trim().eq_ignore_ascii_case(option.scope);
        if !right {
            self.warn(format!(
                "line {line}: {PREFIX}{} has no effect in the scope `{}`, and is left out; its \
                 scope is `{}`",
                option.key,
                printable(scope),
                option.scope
            ));
        }
        right
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
