//! `[server]`: the HTTP listener.

use std::net::{Ipv4Addr, SocketAddr};

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub listen: SocketAddr,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 19780).into() }
    }
}

impl ServerConfig {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }
}
