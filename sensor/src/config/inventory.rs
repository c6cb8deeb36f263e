//! `[inventory]`: where the inventory is.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use sensor_core::inventory::Inventory;
use serde::Deserialize;

use super::Loaded;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InventoryConfig {
    pub file: Option<PathBuf>,
    /// None until the file has been read.
    #[serde(skip)]
    pub(super) loaded: Option<Loaded<Inventory>>,
}

impl InventoryConfig {
    pub(super) fn check(&self) -> Result<()> {
        let is_blank = self.file.as_ref().is_some_and(|file| file.as_os_str().is_empty());
        ensure!(!is_blank, "inventory.file is empty: name a file, or leave the key out");
        Ok(())
    }
}
