//! `--um-config`: the options of the applications, and who runs which application.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use sensor_core::config::Timers;
use sensor_core::inventory::Inventory;
use sensor_core::profile::{Parties, Profile, ProfileLookup};

use super::{Config, read_text};
use crate::plain_text::printable;
use crate::um::config::{Profiles, UmConfig};

const MAX_NAMES_SHOWN: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Um {
    profiles: Option<Arc<Profiles>>,
    /// Only an inventory that names an application of the UM config.
    inventory: Option<Arc<Inventory>>,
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
        match crate::inventory::load(&self.inventory) {
            Ok(inventory) => self.apply_inventory(&Arc::new(inventory)),
            Err(error) => warn(format!("{error:#}; no um_application is used")),
        }
    }
}

impl Um {
    pub(super) fn lookup(&self, timers: &Timers) -> Arc<dyn ProfileLookup> {
        match &self.profiles {
            Some(profiles) => Arc::new(ByApplication(profiles.clone(), self.inventory.clone())),
            None => Arc::new(Profile::of_timers(timers.clone())),
        }
    }
}

struct ByApplication(Arc<Profiles>, Option<Arc<Inventory>>);

impl ProfileLookup for ByApplication {
    fn find(self: Arc<Self>, parties: &Parties<'_>) -> Arc<Profile> {
        Profiles::find(&self.0, parties, self.1.as_deref())
    }
}

fn warn(warning: String) {
    if tracing::dispatcher::has_been_set() {
        tracing::warn!("{warning}");
    } else {
        eprintln!("warning: {warning}");
    }
}
