//! The report as HTML. The same views make the daemon's pages, the one-file report and a saved
//! alert. Only their links differ.
//!
//! Each public module draws one kind of page. `daemon/http/pages` gives the pages their addresses.

pub mod alert;
mod charts;
pub mod history;
mod layout;
mod links;
pub mod loss;
pub mod manual;
pub mod notice;
pub mod overview;
mod panels;
pub mod plant;
pub mod receiver;
pub mod report_file;
pub mod search;
pub mod session;
pub mod session_table;
mod span_control;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod topic;
pub mod topic_list;
mod widgets;

pub use layout::{Layout, Tab, content_security_policy};
pub use links::PageLinks;
pub use span_control::{ALL_TIME, DEFAULT_SPAN, SpanControl};

/// The content of one page. A file holds many views, and shows one at a time.
pub struct View {
    /// The page's address, without the leading `/`.
    path: String,
    title: String,
    body: maud::Markup,
}

impl View {
    fn new(path: impl Into<String>, title: impl Into<String>, body: maud::Markup) -> View {
        View { path: path.into(), title: title.into(), body }
    }
}
