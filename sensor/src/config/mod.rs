//! The TOML configuration: every threshold and bound, one file per section.

mod capture;
mod history;
mod inventory;
mod notify;
mod recorder;
mod server;
mod um;

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use capture::*;
pub use history::*;
pub use inventory::*;
pub use notify::*;
pub use recorder::*;
use sensor_core::config::{AlertConfig, CoreConfig, EngineConfig, Limits, Timers};
use serde::Deserialize;
pub use server::*;

use crate::text_file::{SizeLimit, read_text};
use crate::toml_file;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub server: ServerConfig,
    pub capture: CaptureConfig,
    pub timers: Timers,
    pub engine: EngineConfig,
    pub alerts: AlertConfig,
    pub limits: Limits,
    pub notify: NotifyConfig,
    pub history: HistoryConfig,
    pub recorder: RecorderConfig,
    pub inventory: InventoryConfig,
    #[serde(skip)]
    pub um: Option<um::UmProfiles>,
}

/// The contents of a file that the config names.
#[derive(Debug)]
struct Loaded<T>(Arc<T>);

impl<T> Clone for Loaded<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Compares pointers, so a file that is read again on a reload always counts as changed.
impl<T> PartialEq for Loaded<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Config {
    /// The file at `path`, or the defaults without one.
    pub fn load(path: Option<&Path>) -> Result<Config> {
        let Some(path) = path else { return Ok(Config::default()) };
        let text = read_text(path, SizeLimit::CONFIG)
            .with_context(|| format!("cannot read the config file {}", path.display()))?;
        Config::parse(&text).with_context(|| path.display().to_string())
    }

    /// The part that the engine and the diagnosis take.
    pub fn core(&self) -> CoreConfig {
        let Config { timers, engine, alerts, limits, inventory, .. } = self.clone();
        let inventory = inventory.loaded.map(|it| it.0).unwrap_or_default();
        CoreConfig {
            profiles: self.profile_lookup(),
            timers,
            engine,
            alerts,
            limits,
            inventory,
            is_filtered: self.capture.has_filter(),
        }
    }

    /// How many packet threads the daemon has. None if the machine decides. A config that names a
    /// CPU and no number of threads gets only that CPU.
    pub fn threads(&self) -> Option<usize> {
        self.engine.threads().or(self.capture.cpu.map(|_| 1))
    }

    pub fn parse(text: &str) -> Result<Config> {
        let config: Config = toml_file::parse_with_secrets(text)?;
        config.capture.check()?;
        config.timers.check()?;
        config.engine.check()?;
        config.alerts.check()?;
        config.limits.check()?;
        config.server.check()?;
        config.notify.check()?;
        config.history.check()?;
        config.recorder.check()?;
        config.inventory.check()?;
        Ok(config)
    }
}

fn within<T: PartialOrd + Debug>(key: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    ensure!(range.contains(&value), "{key} must be from {:?} to {:?}", range.start(), range.end());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../../deploy/lbt-sensor.toml");

    /// The example config with every `#key = value` line uncommented.
    fn example_uncommented() -> String {
        let is_key = |rest: &&str| rest.starts_with(|first: char| first.is_ascii_lowercase());
        let lines =
            EXAMPLE.lines().map(|line| line.strip_prefix('#').filter(is_key).unwrap_or(line));
        lines.collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn the_example_gives_the_defaults() {
        assert_eq!(Config::parse(&example_uncommented()).unwrap(), Config::default());
    }

    #[test]
    fn an_error_never_shows_a_value() {
        for text in [
            "[server]\nlisten = 'hunter2'",
            "[server]\nlisten = \"hunter2",
            "[server]\nlisten = hunter2",
            "[server]\nlisten = ['hunter2']",
            "[server]\npasword = 'hunter2'",
            "[server]\nhttps://user:hunter2@host/?a=b",
            "[capture]\nxdp_mode = 'hunter2'",
            "[capture]\nring_bytes = 'a, expected hunter2'",
            "[timers]\nactivity_timeout = 'hunter2'",
            "\nnotify = 'hunter2'",
        ] {
            let error = Config::parse(text).unwrap_err().to_string();
            assert!(error.starts_with("line 2: ") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_duration_needs_a_unit() {
        for value in ["5000", "'5000'", "5.0"] {
            let error = Config::parse(&format!("[timers]\nactivity_timeout = {value}"));
            let error = error.unwrap_err().to_string();
            assert!(error.starts_with("line 2: activity_timeout: "), "{error}");
            assert!(error.contains("with a unit"), "{error}");
        }
    }

    #[test]
    fn what_pasting_brings_along_is_named() {
        for (text, fix) in [
            ("```toml\n[timers]\n```", "Markdown fence"),
            ("[timers]\nactivity_timeout = “5s”", "plain quotes"),
            ("[timers]\nactivity_timeout =\u{a0}'5s'", "plain quotes and spaces"),
            ("[timers]\nactivity_timeout = 5s", "like \"200ms\""),
            ("[limits]\nsessions = '100'", "without quotes"),
        ] {
            let error = Config::parse(text).unwrap_err().to_string();
            assert!(error.contains(fix), "{error}");
        }
    }

    #[test]
    fn undecoded_bytes_may_stand_only_in_comments() {
        assert!(Config::parse("[timers] # Z\u{fffd}rich").is_ok());
        let error = Config::parse("# Z\u{fffd}rich\nserver.token_file = 'a#\u{fffd}'").unwrap_err();
        assert!(error.to_string().starts_with("line 2: a value is not in UTF-8"), "{error}");
    }

    /// Takes the section's keys from the error for an unknown key, which lists them.
    fn known_keys(section: &str) -> Vec<String> {
        let error = Config::parse(&format!("{section}\nunknown = 0")).unwrap_err().to_string();
        error.split('`').skip(3).step_by(2).map(str::to_owned).collect()
    }

    #[test]
    fn the_example_has_every_key() {
        let sections = known_keys("");
        assert!(sections.len() >= 6);
        for section in sections {
            let (_, rest) = EXAMPLE.split_once(&format!("\n[{section}]\n")).expect(&section);
            let text = rest.split("\n[").next().unwrap();
            for key in known_keys(&format!("[{section}]")) {
                let shown = text.contains(&format!("{key} = "))
                    || EXAMPLE.contains(&format!("[{section}.{key}]"));
                assert!(shown, "{section}.{key} is missing");
            }
        }
    }
}
