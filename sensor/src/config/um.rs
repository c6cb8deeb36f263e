//! `--um-config`: the options of the applications, and who runs which application.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};

use super::{Config, read_text};
use crate::inventory::Inventory;
use crate::plain_text::printable;
use crate::um::config::{Profiles, UmConfig};
use crate::um::profile::{Parties, Profile};

const MAX_NAMES_SHOWN: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Um {
    profiles: Option<Arc<Profiles>>,
    /// Only an inventory that names an application of the UM config.
    inventory: Option<Arc<Inventory>>,
    /// The one profile that there is without a UM config.
    plain: OnceLock<Arc<Profile>>,
}

/// Two readings of a file count as different.
impl PartialEq for Um {
    fn eq(&self, other: &Um) -> bool {
        self.profiles.as_ref().map(Arc::as_ptr) == other.profiles.as_ref().map(Arc::as_ptr)
            && self.inventory.as_ref().map(Arc::as_ptr) == other.inventory.as_ref().map(Arc::as_ptr)
    }
}

impl Config {
    /// Takes the options from a config file of Ultra Messaging's, flat or XML.
    pub fn apply_um_config(&mut self, path: &Path) -> Result<()> {
        let text = read_text(path)
            .with_context(|| format!("cannot read the UM config file {}", path.display()))?;
        let name = || path.display().to_string();
        let file = UmConfig::parse(&text, Some(path)).with_context(name)?;
        for warning in file.warnings() {
            warn(format!("{}: {warning}", path.display()));
        }
        self.apply_um(file).with_context(name)
    }

    pub fn apply_um(&mut self, file: UmConfig) -> Result<()> {
        let profiles = Profiles::new(file, &self.timers);
        profiles.longest_timers().check_um()?;
        self.timers = profiles.longest_timers().clone();
        self.um.profiles = Some(Arc::new(profiles));
        Ok(())
    }

    /// Takes the inventory's `um_application` keys. Call this after the UM config is applied.
    pub fn apply_inventory(&mut self, inventory: &Arc<Inventory>) {
        let Some(profiles) = &self.um.profiles else { return };
        let (known, unknown): (Vec<_>, Vec<_>) = inventory
            .um_applications()
            .into_iter()
            .partition(|name| profiles.has_application(name));
        self.um.inventory = (!known.is_empty()).then(|| inventory.clone());
        for name in unknown.iter().take(MAX_NAMES_SHOWN) {
            warn(format!(
                "the inventory has um_application = \"{}\", but the UM config has no <application> \
                 with that name, so the key has no effect; names are case-sensitive",
                printable(name)
            ));
        }
    }

    /// For commands that need the inventory only for `um_application`, and can work without it.
    pub fn apply_inventory_file(&mut self) {
        match Inventory::load(&self.inventory) {
            Ok(inventory) => self.apply_inventory(&Arc::new(inventory)),
            Err(error) => warn(format!("{error:#}; no um_application is used")),
        }
    }

    /// The options of the applications that fit `parties`.
    pub fn profile(&self, parties: &Parties<'_>) -> Arc<Profile> {
        if let Some(profiles) = &self.um.profiles {
            return profiles.find(parties, self.um.inventory.as_deref());
        }
        let new = || Arc::new(Profile::of_timers(self.timers.clone()));
        let plain = self.um.plain.get_or_init(new);
        // `timers` is public, and may have changed since the first call.
        if plain.timers == self.timers { plain.clone() } else { new() }
    }
}

fn warn(warning: String) {
    if tracing::dispatcher::has_been_set() {
        tracing::warn!("{warning}");
    } else {
        eprintln!("warning: {warning}");
    }
}
