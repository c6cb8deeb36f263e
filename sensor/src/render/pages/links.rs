//! Where a link leads: to a view in the same document, to a page of the daemon, or nowhere.

use std::collections::HashSet;
use std::fmt::Write;

/// The daemon's links are relative, so that it works behind a proxy under any path.
#[derive(Clone, Default)]
pub struct Links {
    /// The way up to `/`. None in a file.
    root: Option<String>,
    /// The paths of the views in this document.
    inside: HashSet<String>,
}

impl Links {
    /// For the daemon's page at `path`.
    pub fn from_page(path: &str) -> Links {
        let depth = path.matches('/').count().saturating_sub(1);
        Links { root: Some("../".repeat(depth)), ..Links::default() }
    }

    pub(super) fn include(&mut self, path: String) {
        self.inside.insert(path);
    }

    pub(super) fn is_live(&self) -> bool {
        self.root.is_some()
    }

    pub(super) fn to(&self, path: &str) -> Option<String> {
        if self.inside.contains(path) { Some(format!("#{}", id(path))) } else { self.live(path) }
    }

    pub(super) fn live(&self, path: &str) -> Option<String> {
        let href = format!("{}{path}", self.root.as_ref()?);
        Some(if href.is_empty() { "./".to_owned() } else { href })
    }
}

/// That of the view with this path.
pub fn id(path: &str) -> String {
    if path.is_empty() { "overview".to_owned() } else { path.replace('#', "/") }
}

pub fn session(source: &str) -> String {
    format!("sessions/{}", encode(source))
}

pub fn loss(source: &str, sqn: u32, receiver: &str) -> String {
    format!("{}/losses/{sqn}/{}", session(source), encode(receiver))
}

/// `address` may have a port.
pub fn receiver(address: &str) -> String {
    format!("receivers/{}", encode(address.split(':').next().unwrap_or_default()))
}

pub fn manual(chapter: &str, heading: &str) -> String {
    format!("docs/{chapter}#{}", encode(&heading.to_lowercase()))
}

/// Leaves out those with no value.
pub fn query(parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let pairs: Vec<_> = given.map(|(name, value)| format!("{name}={}", encode(value))).collect();
    format!("?{}", pairs.join("&"))
}

pub fn encode(text: &str) -> String {
    text.bytes().fold(String::new(), |mut encoded, byte| {
        if byte.is_ascii_alphanumeric() || b".:-_".contains(&byte) {
            encoded.push(byte.into());
        } else {
            let _ = write!(encoded, "%{byte:02X}");
        }
        encoded
    })
}
