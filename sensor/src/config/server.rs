//! `[server]`: the HTTP listener.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub listen: SocketAddr,
    /// Holds the bearer token that clients must show.
    pub token_file: Option<PathBuf>,
    /// Lets the daemon listen beyond loopback without a token.
    pub allow_unauthenticated: bool,
    pub tls_certificate_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
    pub max_connections: usize,
    /// How long a client may take over a handshake or a whole request, or leave an answer unread.
    #[serde(with = "humantime_serde")]
    pub client_timeout: Duration,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 19780).into(),
            token_file: None,
            allow_unauthenticated: false,
            tls_certificate_file: None,
            tls_key_file: None,
            max_connections: 128,
            client_timeout: Duration::from_secs(20),
        }
    }
}

impl ServerConfig {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.tls_certificate_file.is_some() == self.tls_key_file.is_some(),
            "TLS takes both server.tls_certificate_file and server.tls_key_file"
        );
        super::within("server.max_connections", self.max_connections, 1..=65_536)?;
        super::within("server.client_timeout in seconds", self.client_timeout.as_secs(), 1..=3600)
    }

    pub fn is_loopback(&self) -> bool {
        self.listen.ip().to_canonical().is_loopback()
    }

    /// This is separate from [`Self::check`], because `--listen` can still change the address.
    pub fn check_exposure(&self) -> Result<()> {
        ensure!(
            self.is_loopback() || self.token_file.is_some() || self.allow_unauthenticated,
            "anyone who can reach {} could read everything: set server.token_file, \
             or server.allow_unauthenticated = true",
            self.listen
        );
        Ok(())
    }
}
