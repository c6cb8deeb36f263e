//! SIGHUP.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use tracing::{error, info, warn};

use super::settings::{Origin, Settings, hold_fixed};
use super::{Shared, systemd};

pub fn reload(origin: &Origin, shared: &Shared) {
    systemd::reloading();
    let outcome = replace_settings(origin, shared);
    shared.counts.reload_failed.store(outcome.is_err(), Relaxed);
    match outcome {
        Ok(held) => {
            shared.counts.restart_needed.store(!held.is_empty(), Relaxed);
            if held.is_empty() {
                info!("reloaded the settings");
            } else {
                warn!("reloaded the settings, but changes to {} need a restart", held.join(", "));
            }
            systemd::ready("Sensing");
        }
        Err(error) => {
            error!("cannot reload, so the old settings stay in force: {error:#}");
            systemd::ready("Sensing with the old settings: the last reload failed");
        }
    }
}

/// Gives the changes that it could not apply.
fn replace_settings(origin: &Origin, shared: &Shared) -> Result<Vec<&'static str>> {
    let mut config = origin.config()?;
    let held = hold_fixed(&mut config, &shared.board.settings().config);
    let settings = Settings::open(config)?;
    // The last step that can fail, and the first that changes anything.
    shared.notifier.reconfigure(&settings.config)?;
    shared.board.replace_settings(settings);
    Ok(held)
}
