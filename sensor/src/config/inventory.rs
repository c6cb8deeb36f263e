//! `[inventory]`: where the inventory is.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InventoryConfig {
    pub file: Option<PathBuf>,
}

impl InventoryConfig {
    pub(super) fn check(&self) -> Result<()> {
        let is_blank = self.file.as_ref().is_some_and(|file| file.as_os_str().is_empty());
        ensure!(!is_blank, "inventory.file is empty: name a file, or leave the key out");
        Ok(())
    }
}

/// Labels that alerts, the info metrics or Prometheus itself set.
const RESERVED_LABELS: [&str; 8] =
    ["alertname", "severity", "source", "group", "receiver", "entry", "job", "instance"];

/// For a label that the operator adds to alerts.
pub fn check_label(name: &str, value: &str) -> Result<()> {
    let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        && !name.starts_with("__");
    ensure!(is_valid, "{name:?} is no label name: use letters, digits and _, a letter first");
    ensure!(!RESERVED_LABELS.contains(&name), "the label {name:?} is the sensor's own: rename it");
    ensure!(!value.is_empty(), "the label {name:?} is empty: give it a value, or leave it out");
    Ok(())
}
