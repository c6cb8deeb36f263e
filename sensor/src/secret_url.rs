//! An HTTP address that may hold secrets. `http::Uri` parses it, the same parser that sends the
//! request. The `url` crate would accept and rewrite addresses that ureq then reads differently.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use ureq::http::Uri;

/// A webhook's token may be in the path, the query or the user part. So `Display` and `Debug` show
/// only the scheme, host and port.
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

    /// The whole URL without the user and password. It may hold secrets, so never log it.
    pub fn reveal(&self) -> String {
        format!("{}{}", self.origin, self.path_and_query)
    }

    /// Appends `path`, unless the URL's path already ends with it.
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
        // A slash in a password ends the host part early, and part of the password is then read as
        // the port. Refuse that, or the password would be shown.
        let has_port = host_and_port.len() > authority.host().len();
        let is_port_sound = !has_port || authority.port_u16().is_some();
        ensure!(!authority.host().is_empty() && is_port_sound, ADVICE);

        let credentials = user.map(|user| {
            let (name, password) = user.split_once(':').unwrap_or((user, ""));
            percent_decode_str(&format!("{name}:{password}")).collect()
        });
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Url {
            origin: format!("{scheme}://{host_and_port}"),
            path_and_query: format!("{}{query}", uri.path()),
            credentials,
        })
    }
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
