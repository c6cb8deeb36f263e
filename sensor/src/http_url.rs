//! An HTTP address that may hold secrets.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use ureq::http::Uri;

/// Webhooks keep tokens in the path, the query and the user part, so only the scheme, host and
/// port are ever shown.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Url {
    origin: String,
    path_and_query: String,
    /// `user:password`
    credentials: Option<Vec<u8>>,
}

impl Url {
    pub fn is_https(&self) -> bool {
        self.origin.starts_with("https:")
    }

    pub fn credentials(&self) -> Option<&[u8]> {
        self.credentials.as_deref()
    }

    /// All but the credentials.
    pub fn reveal(&self) -> String {
        format!("{}{}", self.origin, self.path_and_query)
    }

    /// With `path` after its own, unless it ends so already.
    pub fn ending_in(&self, path: &str) -> Url {
        let query_start = self.path_and_query.find('?').unwrap_or(self.path_and_query.len());
        let (own, query) = self.path_and_query.split_at(query_start);
        let own = own.trim_end_matches('/');
        let base = own.strip_suffix(path).unwrap_or(own);
        Url { path_and_query: format!("{base}{path}{query}"), ..self.clone() }
    }
}

impl FromStr for Url {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Url> {
        const ADVICE: &str = "not a URL: write it like http://host:9093 or https://host/path";
        let uri: Uri = text.parse().ok().context(ADVICE)?;
        let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme));
        let (scheme, authority) = scheme.zip(uri.authority()).context(ADVICE)?;
        let (user, host_and_port) = match authority.as_str().rsplit_once('@') {
            Some((user, rest)) => (Some(user), rest),
            None => (None, authority.as_str()),
        };
        // A slash in a password ends the authority early, and leaves a secret where the port is.
        let has_port = host_and_port.len() > authority.host().len();
        let is_port_sound = !has_port || authority.port_u16().is_some();
        ensure!(!authority.host().is_empty() && is_port_sound, ADVICE);

        let credentials = user.map(|user| {
            let (name, password) = user.split_once(':').unwrap_or((user, ""));
            [percent_decode(name), percent_decode(password)].join(&b':')
        });
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Url {
            origin: format!("{scheme}://{host_and_port}"),
            path_and_query: format!("{}{query}", uri.path()),
            credentials,
        })
    }
}

fn percent_decode(text: &str) -> Vec<u8> {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(part.bytes().skip(2))),
            None => bytes.extend("%".bytes().chain(part.bytes())),
        }
    }
    bytes
}

impl TryFrom<String> for Url {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Url> {
        text.parse()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
