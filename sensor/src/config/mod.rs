//! The TOML configuration: every threshold and bound, one file per section.

mod alerts;
mod capture;
mod engine;
mod history;
mod inventory;
mod limits;
mod notify;
mod server;
mod timers;

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

pub use alerts::AlertConfig;
pub use capture::*;
pub use engine::EngineConfig;
pub use history::*;
pub use inventory::*;
pub use limits::Limits;
pub use notify::*;
pub use server::*;
pub use timers::*;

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
    pub inventory: InventoryConfig,
}

impl Config {
    /// The file at `path`, or the defaults without one.
    pub fn load(path: Option<&Path>) -> Result<Config> {
        let Some(path) = path else { return Ok(Config::default()) };
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read the config file {}", path.display()))?;
        Config::parse(&text).with_context(|| path.display().to_string())
    }

    pub fn parse(text: &str) -> Result<Config> {
        let config: Config = toml::from_str(text).map_err(|error| one_line(text, &error))?;
        config.capture.check()?;
        config.timers.check()?;
        config.engine.check()?;
        config.alerts.check()?;
        config.limits.check()?;
        config.server.check()?;
        config.notify.check()?;
        config.history.check()?;
        config.inventory.check()?;
        Ok(config)
    }
}

/// The parser's own message spans several lines, and quotes the file.
fn one_line(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line = before.matches('\n').count() + 1;
    anyhow!("line {line}: {}", error.message().trim().replace('\n', "; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../../deploy/lbt-sensor.toml");

    /// The example with its keys, which stand right after a `#`, switched on.
    fn example_in_force() -> String {
        let is_key = |rest: &&str| rest.starts_with(|first: char| first.is_ascii_lowercase());
        let lines =
            EXAMPLE.lines().map(|line| line.strip_prefix('#').filter(is_key).unwrap_or(line));
        lines.collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn the_example_gives_the_defaults() {
        assert_eq!(Config::parse(&example_in_force()).unwrap(), Config::default());
    }

    /// The refusal of an unknown key lists the known ones.
    fn known_keys(section: &str) -> Vec<String> {
        let refusal = Config::parse(&format!("{section}\nunknown = 0")).unwrap_err().to_string();
        refusal.split('`').skip(3).step_by(2).map(str::to_owned).collect()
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
