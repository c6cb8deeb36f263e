//! The config and the contents of the files that it names. A reload replaces all of them or none.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use sensor_core::inventory::Inventory;

use super::tls;
use super::token::Token;
use crate::config::Config;
use crate::notify;

/// The command line's part of the config. It overrides the file, also after a reload.
#[derive(Default)]
pub struct ConfigArgs {
    pub file: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub um_config: Option<PathBuf>,
    pub threads: Option<usize>,
    pub timestamps: Option<sensor_core::report::StampKind>,
    pub alertmanagers: Vec<String>,
    pub webhooks: Vec<String>,
}

impl ConfigArgs {
    pub fn config(&self) -> Result<Config> {
        let mut config = Config::load(self.file.as_deref())?;
        config.server.listen = self.listen.unwrap_or(config.server.listen);
        config.engine.threads = self.threads.unwrap_or(config.engine.threads);
        config.capture.timestamps = self.timestamps.or(config.capture.timestamps);
        if let Some(path) = &self.um_config {
            config.apply_um_config(path)?;
        }
        for url in &self.alertmanagers {
            config.notify.add_alertmanager(url)?;
        }
        for url in &self.webhooks {
            config.notify.add_webhook(url)?;
        }
        Ok(config)
    }
}

#[derive(Default)]
pub struct DaemonSettings {
    pub config: Config,
    pub inventory: Arc<Inventory>,
    pub token: Option<Token>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

impl DaemonSettings {
    pub fn open(mut config: Config) -> Result<DaemonSettings> {
        let inventory = Arc::new(crate::inventory::load(config.inventory.file.as_deref())?);
        config.apply_inventory(&inventory);
        let server = &config.server;
        server.check_exposure()?;
        notify::check(&config)?;
        let tls_files = server.tls_certificate_file.as_deref().zip(server.tls_key_file.as_deref());
        Ok(DaemonSettings {
            inventory,
            token: server.token_file.as_deref().map(Token::read).transpose()?,
            tls: tls_files.map(|(certificate, key)| tls::load(certificate, key)).transpose()?,
            config,
        })
    }
}

/// Some keys cannot change while the daemon runs. Resets them in `new` to their running values, and
/// returns the names of those that differed.
pub fn reset_restart_only_keys(new: &mut Config, running: &Config) -> Vec<&'static str> {
    let mut differed = Vec::new();
    macro_rules! hold {
        ($($section:ident $(.$key:ident)?),*) => {$(
            if new.$section$(.$key)? != running.$section$(.$key)? {
                new.$section$(.$key)? = Clone::clone(&running.$section$(.$key)?);
                differed.push(concat!(stringify!($section) $(, ".", stringify!($key))?));
            }
        )*};
    }
    hold!(server.listen, server.max_connections, engine.threads, capture, limits, recorder);

    // A reload may replace the certificate. It may not turn TLS on or off, because the URL would
    // change.
    if new.server.tls_key_file.is_some() != running.server.tls_key_file.is_some() {
        hold!(server.tls_certificate_file, server.tls_key_file);
    }
    differed
}
