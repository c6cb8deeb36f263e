//! The HTML document around the views: its header, footer, style, script and security policy.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use ring::digest::{SHA256, digest};

use super::links::{self, PageLinks};
use super::{SpanControl, View};
use crate::plain_text::visible;

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");
/// Without an icon in the page, a browser asks for `/favicon.ico`.
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E\
    %3Cpath d='M0 9h4l2-6 4 11 2-5h4' fill='none' stroke='%232f6fd0' stroke-width='2'/%3E%3C/svg%3E";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Overview,
    Topics,
    Receivers,
    Plant,
    History,
    Manual,
}

const TABS: [(Tab, &str, &str); 6] = [
    (Tab::Overview, "", "Overview"),
    (Tab::Topics, "topics", "Topics"),
    (Tab::Receivers, "receivers", "Receivers"),
    (Tab::Plant, "plant", "Plant"),
    (Tab::History, "history", "History"),
    (Tab::Manual, "docs", "Manual"),
];

#[derive(Default)]
pub struct Layout {
    pub links: PageLinks,
    pub tab: Option<Tab>,
    /// What the sensor watches: a host name, or capture files.
    pub subject: String,
    /// Says how old the figures are, such as "As of 14:30:00".
    pub freshness: String,
    pub refreshes: bool,
    pub can_sign_out: bool,
    /// The text in the search box. None for a document without one.
    pub search: Option<String>,
    /// None for a page that no span of time changes.
    pub span: Option<SpanControl>,
}

impl Layout {
    /// The browser shows the first view, unless the `#fragment` of its address names another.
    pub fn document(&self, views: &[View]) -> String {
        let title = views.first().map_or("", |view| &view.title);
        let body = html! {
            title { (title) " · " @if !self.subject.is_empty() { (self.subject) " · " } "lbt-sensor" }
            body {
                (self.header())
                main {
                    @for view in views {
                        div.view id=(links::id(&view.path)) { (view.body) }
                    }
                }
                (self.footer())
                (super::charts::definitions())
            }
        };
        html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                @if !self.links.is_live() {
                    meta http-equiv="Content-Security-Policy" content=(content_security_policy(false));
                }
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                link rel="icon" href=(ICON);
                style { (PreEscaped(STYLE)) }
                script type="module" { (PreEscaped(SCRIPT)) }
                (PreEscaped(visible(&body.0, &['\n'])))
            }
        }
        .into_string()
    }

    fn header(&self) -> Markup {
        html! {
            header {
                span.brand { "lbt-sensor" }
                span.subject { (self.subject) }
                nav aria-label="Pages" {
                    @if !self.links.is_live() && let Some(href) = self.links.to("alert") { a href=(href) { "Alert" } }
                    @for (tab, path, name) in TABS {
                        @if let Some(href) = self.links.to(path) {
                            a href=(href) aria-current=[(self.tab == Some(tab)).then_some("page")] { (name) }
                        }
                    }
                }
                @if let Some(text) = &self.search {
                    // Without `autocomplete`, Back would put the later text beside the earlier results.
                    form #search role="search" action=[self.links.live("")] autocomplete="off" {
                        input #q type="search" name="q" value=(text) aria-label="Search"
                            placeholder="Topic, address, name or session";
                        (self.links.span_inputs())
                    }
                }
                @if let Some(control) = &self.span { (control.draw()) }
                span #stamp { (self.freshness) }
                @if self.refreshes {
                    button #pause type="button" hidden { "Pause" }
                }
                @if self.can_sign_out {
                    form method="post" action=[self.links.live("sign-out")] { button { "Sign out" } }
                }
            }
            p #stale role="alert" hidden {}
        }
    }

    fn footer(&self) -> Markup {
        let elsewhere = [("metrics", "Metrics"), ("api/v1/report", "JSON"), ("docs/api.md", "API")];
        html! {
            footer {
                span { "lbt-sensor " (env!("CARGO_PKG_VERSION")) }
                span { "Times are shown in UTC" }
                @for (path, name) in elsewhere {
                    @if let Some(href) = self.links.live(path) { a href=(href) { (name) } }
                }
            }
        }
    }
}

/// Allows only the page's own style and script. A served page may also contact its daemon.
pub fn content_security_policy(served: bool) -> String {
    static COMMON: LazyLock<String> = LazyLock::new(|| {
        let [style, script] =
            [STYLE, SCRIPT].map(|it| STANDARD.encode(digest(&SHA256, it.as_bytes())));
        format!(
            "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; \
             img-src data:; base-uri 'none'"
        )
    });
    let reach = match served {
        true => "connect-src 'self'; form-action 'self'; frame-ancestors 'none'",
        false => "form-action 'none'",
    };
    format!("{}; {reach}", *COMMON)
}
