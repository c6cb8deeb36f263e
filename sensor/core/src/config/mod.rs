//! The sections of the config file that the engine and the diagnosis use.

mod alerts;
mod engine;
mod limits;

use std::sync::Arc;

pub use alerts::AlertConfig;
pub use engine::EngineConfig;
pub use limits::Limits;
use serde::Deserialize;

use crate::inventory::Inventory;
use crate::profile::{Profile, ProfileLookup};
pub use crate::um_timers::Timers;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CoreConfig {
    pub timers: Timers,
    pub engine: EngineConfig,
    pub alerts: AlertConfig,
    pub limits: Limits,
    #[serde(skip)]
    pub profiles: Arc<dyn ProfileLookup>,
    #[serde(skip)]
    pub inventory: Arc<Inventory>,
    /// The capture leaves out some sources, groups or ports.
    #[serde(skip)]
    pub is_filtered: bool,
}

impl Default for CoreConfig {
    fn default() -> Self {
        let (timers, engine, alerts, limits, inventory, is_filtered) = Default::default();
        Self {
            timers,
            engine,
            alerts,
            limits,
            inventory,
            is_filtered,
            profiles: Arc::new(Profile::default()),
        }
    }
}
