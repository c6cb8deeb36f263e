//! `--um-config`: the options of the applications, and who runs which application.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use sensor_core::inventory::Inventory;
use sensor_core::profile::{Parties, Profile, ProfileLookup};

use super::{Config, Loaded};
use crate::plain_text::printable;
use crate::text_file::{SizeLimit, read_text};
use crate::um::config::{Profiles, UmConfig};

const MAX_NAMES_SHOWN: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct UmProfiles {
    profiles: Loaded<Profiles>,
    /// None unless the inventory names an application that the UM config has.
    inventory: Option<Loaded<Inventory>>,
}

impl Config {
    /// Takes the options from a config file of Ultra Messaging's, flat or XML.
    pub fn apply_um_config(&mut self, path: &Path) -> Result<()> {
        let text = read_text(path, SizeLimit::UM_CONFIG)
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
        self.um = Some(UmProfiles { profiles: Loaded(Arc::new(profiles)), inventory: None });
        Ok(())
    }

    /// Call this after the UM config is applied, so that `um_application` keys take effect.
    pub fn apply_inventory(&mut self, inventory: &Arc<Inventory>) {
        self.inventory.loaded = Some(Loaded(inventory.clone()));
        let Some(um) = &mut self.um else { return };
        let (known, unknown): (Vec<_>, Vec<_>) = inventory
            .um_applications()
            .into_iter()
            .partition(|name| um.profiles.0.has_application(name));
        um.inventory = (!known.is_empty()).then(|| Loaded(inventory.clone()));
        for name in unknown.iter().take(MAX_NAMES_SHOWN) {
            warn(format!(
                "the inventory has um_application = \"{}\", but the UM config has no <application> \
                 with that name, so the key has no effect; names are case-sensitive",
                printable(name)
            ));
        }
    }

    /// For `analyze` and `trace`. They can work without the inventory, so an error is a warning.
    pub fn apply_inventory_file(&mut self) {
        match crate::inventory::load(self.inventory.file.as_deref()) {
            Ok(inventory) => self.apply_inventory(&Arc::new(inventory)),
            Err(error) => warn(format!("{error:#}; the report is made without the inventory")),
        }
    }

    pub(super) fn profile_lookup(&self) -> Arc<dyn ProfileLookup> {
        match &self.um {
            Some(um) => Arc::new(um.clone()),
            None => Arc::new(Profile::of_timers(self.timers.clone())),
        }
    }
}

impl ProfileLookup for UmProfiles {
    fn find(self: Arc<Self>, parties: &Parties<'_>) -> Arc<Profile> {
        Profiles::find(&self.profiles.0, parties, self.inventory.as_ref().map(|it| &*it.0))
    }
}

fn warn(warning: String) {
    if tracing::dispatcher::has_been_set() {
        tracing::warn!("{warning}");
    } else {
        eprintln!("warning: {warning}");
    }
}
