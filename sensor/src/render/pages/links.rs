//! Where a link leads: to a view in the same document, to a page of the daemon, or nowhere.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Display;

use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sensor_core::report::{NamedLoss, SourceName};

/// The chapter of the manual that explains each finding.
pub const FINDINGS_CHAPTER: &str = "findings.md";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b':').remove(b'-').remove(b'_');

/// The routes that take no span of time.
const NOT_PAGES: [&str; 3] = ["api/", "metrics", "sign-"];

/// The daemon's links are relative, so that it works behind a proxy under any path.
#[derive(Clone, Default)]
pub struct PageLinks {
    /// The relative path from this page to `/`, such as `../../`. None in a file.
    root: Option<String>,
    /// The paths of the views in this document.
    inside: HashSet<String>,
    /// `since` and `until`, as they were typed. Every link to a page keeps them.
    pub span: [String; 2],
    /// The losses that the page links to.
    pub linked_losses: RefCell<Vec<(SourceName, NamedLoss)>>,
}

impl PageLinks {
    /// For the daemon's page at `path`.
    pub fn from_page(path: &str) -> PageLinks {
        let depth = path.matches('/').count().saturating_sub(1);
        PageLinks { root: Some("../".repeat(depth)), ..PageLinks::default() }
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
        let (page, fragment) = path.split_at(path.find('#').unwrap_or(path.len()));
        let span = match &self.query(&[])[1..] {
            span if span.is_empty() || NOT_PAGES.iter().any(|it| page.starts_with(it)) => {
                String::new()
            }
            span => format!("{}{span}", if page.contains('?') { '&' } else { '?' }),
        };
        Some(format!("{}{span}{fragment}", self.without_span(page)?))
    }

    pub(super) fn without_span(&self, path: &str) -> Option<String> {
        let href = format!("{}{path}", self.root.as_ref()?);
        Some(if href.is_empty() { "./".to_owned() } else { href })
    }

    /// A link to this page, with these parameters and its span.
    pub(super) fn query(&self, parameters: &[(&str, &str)]) -> String {
        query(&[parameters, &[("since", &self.span[0]), ("until", &self.span[1])]].concat())
    }

    /// Makes a form keep the span.
    pub(super) fn span_inputs(&self) -> Markup {
        html! {
            @for (name, value) in ["since", "until"].into_iter().zip(&self.span).filter(|it| !it.1.is_empty()) {
                input type="hidden" name=(name) value=(value);
            }
        }
    }

    pub(super) fn to_loss(&self, source: SourceName, named: NamedLoss) -> Option<String> {
        self.linked_losses.borrow_mut().push((source, named));
        self.to(&loss(source, named))
    }

    /// For a link of an alert to the daemon's `route`. `url` is a path, or begins with
    /// `notify.external_url`. That prefix is left out, since the browser may have come another way.
    pub(super) fn own(&self, url: &str, route: &str) -> Option<String> {
        let (_, rest) = url.rsplit_once(&format!("/{route}/"))?;
        self.live(&format!("{route}/{rest}"))
    }
}

/// The HTML id of the view with this path.
pub fn id(path: &str) -> String {
    if path.is_empty() { "overview".to_owned() } else { path.replace('#', "/") }
}

pub fn session(source: SourceName) -> String {
    format!("sessions/{source}")
}

pub fn loss(source: SourceName, NamedLoss { sqn, receiver }: NamedLoss) -> String {
    let receiver = receiver.map(|it| format!("/{it}")).unwrap_or_default();
    format!("{}/losses/{sqn}{receiver}", session(source))
}

/// The name is no part of the path, because a browser would drop a name such as `..`.
pub fn topic(name: &str) -> String {
    format!("topics{}", query(&[("name", name)]))
}

/// The page of the host. `address` may also have a port.
pub fn receiver(address: impl Display) -> String {
    format!("receivers/{}", encode(address.to_string().split(':').next().unwrap_or_default()))
}

/// The history, filtered to the alerts of one incident.
pub fn incident(key: &str) -> String {
    format!("history{}", query(&[("source", key)]))
}

pub fn manual(chapter: &str, heading: &str) -> String {
    format!("docs/{chapter}#{}", encode(&heading.to_lowercase()))
}

/// A query string. It leaves out parameters with an empty value.
pub fn query(parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let pairs: Vec<_> = given.map(|(name, value)| format!("{name}={}", encode(value))).collect();
    format!("?{}", pairs.join("&"))
}

fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, ESCAPED)
}
