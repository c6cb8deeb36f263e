//! An HTTP client for one server: a notification target, or a sensor that `diff` asks. Its errors
//! never show a secret.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE};
use ureq::http::{HeaderValue, Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body};

use crate::secret_url::Url;
use crate::text_file::{SizeLimit, read_text};

/// The files with which to verify a server and to sign in to it.
#[derive(Clone, Copy, Default)]
pub struct Access<'a> {
    /// Certificate authorities to trust in place of the system's.
    pub ca_file: Option<&'a Path>,
    pub bearer_token_file: Option<&'a Path>,
    /// A user name, and the file with its password.
    pub basic: Option<(&'a str, &'a Path)>,
}

pub struct Client {
    agent: Agent,
    authorization: Option<HeaderValue>,
}

impl Client {
    /// Reads the files now. The client follows no redirect and uses no proxy, so credentials reach
    /// only their own server.
    pub fn new(url: &Url, access: Access, timeout: Duration) -> Result<Client> {
        let roots = match (url.is_https(), access.ca_file) {
            (true, Some(file)) => private_roots(file)?,
            (true, None) => system_roots()?,
            (false, Some(_)) => bail!("a CA file is of no use with http: write https in the URL"),
            (false, None) => Vec::new(),
        };
        let roots: Vec<_> =
            roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, which we do without")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(RootCerts::new_with_certs(&roots));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(timeout))
            .user_agent(concat!("lbt-sensor/", env!("CARGO_PKG_VERSION")));
        Ok(Client { agent: config.build().into(), authorization: authorization(url, access)? })
    }

    pub fn post_json(&self, url: &Url, json: &[u8]) -> Result<Response<Body>> {
        let request = Request::post(url.reveal()).header(CONTENT_TYPE, "application/json");
        self.run(request.body(json)?)
    }

    /// A response with any status is Ok. An error means that no response came.
    pub fn run(&self, mut request: Request<impl AsSendBody>) -> Result<Response<Body>> {
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        // Turn off logging, because at the trace level ureq logs whole requests with their secrets.
        let unlogged = tracing::Dispatch::none();
        let response = tracing::dispatcher::with_default(&unlogged, || self.agent.run(request));
        response.map_err(|error| match error {
            ureq::Error::Timeout(_) => anyhow!("no answer in time"),
            ureq::Error::Io(error) => anyhow!("{error}"),
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => anyhow!("the URL cannot be used"),
            ureq::Error::Protocol(_) => anyhow!("the answer is not HTTP: check the URL's scheme"),
            other => anyhow!("{other}"),
        })
    }
}

fn authorization(url: &Url, access: Access) -> Result<Option<HeaderValue>> {
    let basic = |credentials: &[u8]| format!("Basic {}", BASE64_STANDARD.encode(credentials));
    let text = match (access.bearer_token_file, access.basic, url.credentials()) {
        (None, None, None) => return Ok(None),
        (Some(file), None, None) => format!("Bearer {}", read_secret(file)?),
        (None, Some((user, file)), None) => {
            basic(format!("{user}:{}", read_secret(file)?).as_bytes())
        }
        (None, None, Some(credentials)) => basic(credentials),
        _ => bail!("give one of a token, a user name and a password in the URL, not several"),
    };
    let mut value = HeaderValue::try_from(text)?;
    value.set_sensitive(true);
    Ok(Some(value))
}

/// Reads a file that holds a token, a password or a URL on one line.
pub fn read_secret(file: &Path) -> Result<String> {
    let name = file.display();
    let text = read_text(file, SizeLimit::SECRET).with_context(|| format!("cannot read {name}"))?;
    let secret = text.trim();
    ensure!(!secret.is_empty(), "{name} is empty: put the secret in it");
    ensure!(!secret.contains(char::is_control), "{name} must hold one line of text, and no more");
    ensure!(!secret.contains(char::REPLACEMENT_CHARACTER), "{name} is not in UTF-8: convert it");
    Ok(secret.to_owned())
}

fn private_roots(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let name = file.display();
    let pem = read_text(file, SizeLimit::PEM)
        .with_context(|| format!("cannot read the CA file {name}"))?;
    let roots: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    let (usable, _) = rustls::RootCertStore::empty().add_parsable_certificates(roots.clone());
    ensure!(usable > 0, "{name} holds no certificate: give the CA's certificate in PEM form");
    Ok(roots)
}

fn system_roots() -> Result<Vec<CertificateDer<'static>>> {
    let roots = rustls_native_certs::load_native_certs().certs;
    ensure!(
        !roots.is_empty(),
        "this host trusts no CA: install ca-certificates, or give a CA file"
    );
    Ok(roots)
}
