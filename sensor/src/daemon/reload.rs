//! Reloads the settings on SIGHUP.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use tokio::signal::unix::Signal;
use tracing::{error, info, warn};

use super::settings::{ConfigArgs, DaemonSettings, reset_restart_only_keys};
use super::{DaemonState, systemd};

pub async fn on_signal(mut hangup: Signal, config_args: ConfigArgs, shared: Arc<DaemonState>) {
    while hangup.recv().await.is_some() {
        tokio::task::block_in_place(|| reload(&config_args, &shared));
    }
}

fn reload(config_args: &ConfigArgs, shared: &DaemonState) {
    systemd::reloading();
    let outcome = replace_settings(config_args, shared);
    shared.counts.reload_failed.store(outcome.is_err(), Relaxed);
    match outcome {
        Ok(need_restart) => {
            shared.counts.restart_needed.store(!need_restart.is_empty(), Relaxed);
            if need_restart.is_empty() {
                info!("reloaded the settings");
            } else {
                warn!(
                    "reloaded the settings, but changes to {} need a restart",
                    need_restart.join(", ")
                );
            }
            systemd::ready("Sensing");
        }
        Err(error) => {
            error!("cannot reload, so the old settings stay in force: {error:#}");
            systemd::ready("Sensing with the old settings: the last reload failed");
        }
    }
}

/// Returns the names of the changed keys that need a restart.
fn replace_settings(config_args: &ConfigArgs, shared: &DaemonState) -> Result<Vec<&'static str>> {
    let mut config = config_args.config()?;
    let need_restart = reset_restart_only_keys(&mut config, &shared.published.settings().config);
    let settings = DaemonSettings::open(config)?;
    // No later step can fail, and no earlier step changes anything. So a reload is all or nothing.
    shared.notifier.reconfigure(&settings.config)?;
    shared.published.replace_settings(settings);
    Ok(need_restart)
}
