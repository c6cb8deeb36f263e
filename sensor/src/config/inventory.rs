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
