//! The config with the files that it names: all that a reload replaces, together or not at all.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use sensor_core::inventory::Inventory;

use super::http::{Token, tls};
use crate::config::Config;
use crate::notify;

/// What the command line says of the config. It holds through every reload.
#[derive(Default)]
pub struct Origin {
    pub file: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub um_config: Option<PathBuf>,
    pub alertmanagers: Vec<String>,
    pub webhooks: Vec<String>,
}

impl Origin {
    pub fn config(&self) -> Result<Config> {
        let mut config = Config::load(self.file.as_deref())?;
        config.server.listen = self.listen.unwrap_or(config.server.listen);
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
pub struct Settings {
    pub config: Config,
    pub inventory: Arc<Inventory>,
    pub token: Option<Token>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

impl Settings {
    pub fn open(mut config: Config) -> Result<Settings> {
        let inventory = Arc::new(crate::inventory::load(config.inventory.file.as_deref())?);
        config.apply_inventory(&inventory);
        let server = &config.server;
        server.check_exposure()?;
        notify::check(&config)?;
        let tls_files = server.tls_certificate_file.as_deref().zip(server.tls_key_file.as_deref());
        Ok(Settings {
            inventory,
            token: server.token_file.as_deref().map(Token::read).transpose()?,
            tls: tls_files.map(|(certificate, key)| tls::load(certificate, key)).transpose()?,
            config,
        })
    }
}

/// Puts back in `new` what a running daemon cannot change, and names what of it differed.
pub fn hold_fixed(new: &mut Config, running: &Config) -> Vec<&'static str> {
    let mut differed = Vec::new();
    macro_rules! hold {
        ($($section:ident $(.$key:ident)?),*) => {$(
            if new.$section$(.$key)? != running.$section$(.$key)? {
                new.$section$(.$key)? = Clone::clone(&running.$section$(.$key)?);
                differed.push(concat!(stringify!($section) $(, ".", stringify!($key))?));
            }
        )*};
    }
    hold!(server.listen, server.max_connections, capture, limits, recorder);

    // A certificate can be replaced, but clients were told either http or https.
    if new.server.tls_key_file.is_some() != running.server.tls_key_file.is_some() {
        hold!(server.tls_certificate_file, server.tls_key_file);
    }
    differed
}
