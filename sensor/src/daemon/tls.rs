//! The server's certificate.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::text_file::{SizeLimit, read_text};

/// The PEM parser's errors are not passed on, because they could quote the private key.
#[expect(deprecated, reason = "ring, the provider built in, has no post-quantum key exchange")]
pub fn load(certificate_file: &Path, key_file: &Path) -> Result<Arc<ServerConfig>> {
    let certificate_name = format!("server.tls_certificate_file {}", certificate_file.display());
    let key_name = format!("server.tls_key_file {}", key_file.display());
    let read =
        |path, name| read_text(path, SizeLimit::PEM).with_context(|| format!("cannot read {name}"));

    let chain =
        CertificateDer::pem_slice_iter(read(certificate_file, &certificate_name)?.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty())
            .with_context(|| format!("{certificate_name} holds no certificate in PEM form"))?;
    let key = PrivateKeyDer::from_pem_slice(read(key_file, &key_name)?.as_bytes())
        .map_err(|_| anyhow!("{key_name} holds no unencrypted private key in PEM form"))?;
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .with_context(|| format!("cannot use {key_name} with {certificate_name}"))?;
    Ok(Arc::new(config))
}
