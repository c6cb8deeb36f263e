//! The small pieces that views are made of.

use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, Render, html};
use sensor_core::report::LossReason;
use sensor_core::words::{count, duration};

use super::{Links, View, links};

pub const NONE: &str = "–";

pub fn seconds(value: Option<f64>) -> String {
    let value = value.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    value.map_or(NONE.to_owned(), |value| duration(value).replace("us", "µs"))
}

pub fn between(earlier: Timestamp, later: Timestamp) -> f64 {
    later.duration_since(earlier).as_secs_f64()
}

pub fn time(time: Option<Timestamp>, format: &str) -> String {
    time.map_or(NONE.to_owned(), |time| format!("{} UTC", time.strftime(format)))
}

pub fn date_time(at: Option<Timestamp>) -> String {
    time(at, "%F %T")
}

pub fn clock(at: Option<Timestamp>) -> String {
    time(at, "%T%.3f")
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        0.05..9.95 => format!("{per_second:.1}"),
        _ => count(per_second.round() as u64),
    }
}

/// `source_exit` as "source exit".
pub fn spaced(code: &str) -> String {
    code.replace('_', " ")
}

pub fn why_unrecovered(reason: &str) -> String {
    let known = LossReason::ALL.into_iter().find(|it| it.name() == reason);
    known.map_or_else(|| spaced(reason), |it| it.describe().to_owned())
}

pub fn clipped(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// A source string's address and port, session id, and group.
pub fn source_parts(source: &str) -> (String, &str, String) {
    match source.split(':').collect::<Vec<_>>()[..] {
        [_, address, port, id, "0.0.0.0", _] => (format!("{address}:{port}"), id, NONE.to_owned()),
        [_, address, port, id, group, to] => {
            (format!("{address}:{port}"), id, format!("{group}:{to}"))
        }
        _ => (source.to_owned(), "", String::new()),
    }
}

/// Plain text if it leads nowhere.
pub fn link(href: Option<String>, text: impl Render) -> Markup {
    html! { @if let Some(href) = href { a href=(href) { (text) } } @else { (text) } }
}

pub fn session_link(links: &Links, source: &str) -> Markup {
    let (endpoint, id, _) = source_parts(source);
    html! { span.address { (link(links.to(&links::session(source)), endpoint)) " " small { (id) } } }
}

pub fn receiver_link(links: &Links, address: &str) -> Markup {
    html! { span.address { (link(links.to(&links::receiver(address)), address)) } }
}

/// A severity or a state: a word and a shape, so that it needs no colour.
pub fn badge(word: &str) -> Markup {
    html! { span.badge data-is=(word) { (word) } }
}

/// A cell in which zero recedes.
pub fn figure(number: u64) -> Markup {
    html! { td.n.zero[number == 0] { (count(number)) } }
}

/// A cell in which anything but zero stands out.
pub fn harm(number: u64) -> Markup {
    html! { td.n.zero[number == 0].bad[number > 0] { (count(number)) } }
}

pub fn measure(text: String) -> Markup {
    html! { td.n.zero[text == NONE] { (text) } }
}

pub fn tile(name: &str, value: impl Render, detail: impl Render, is_bad: bool) -> Markup {
    html! { div { dt { (name) } dd.value.bad[is_bad] { (value) } dd { (detail) } } }
}

pub fn panel(title: &str, aside: impl Render, body: Markup) -> Markup {
    html! { section.panel data-key=(title) { div.head { h2 { (title) } div.aside { (aside) } } (body) } }
}

/// A heading that begins with `>` is that of figures.
pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll {
            table {
                thead { tr {
                    @for heading in headings {
                        th.n[heading.starts_with('>')] scope="col" { (heading.trim_start_matches('>')) }
                    }
                } }
                tbody { (rows) }
            }
        }
    }
}

pub fn note(text: impl Render) -> Markup {
    html! { p.note { (text) } }
}

/// Says how many rows a list lacks, if any.
pub fn left_out(number: u64, rest: &str) -> Markup {
    html! { @if number > 0 { (note(format!("Left out: {} {rest}.", count(number)))) } }
}

/// Links to the pages before and after `page`, which counts from 1.
pub fn pager(page: usize, size: usize, total: usize, href: impl Fn(&str) -> String) -> Markup {
    let (first, last) = ((page - 1) * size + 1, total.min(page * size));
    html! {
        @if total > size {
            nav.pager aria-label="More rows" {
                span { (count(first as u64)) " to " (count(last as u64)) " of " (count(total as u64)) }
                (link((page > 1).then(|| href(&(page - 1).to_string())), html! { span { "Previous" } }))
                (link((last < total).then(|| href(&(page + 1).to_string())), html! { span { "Next" } }))
            }
        }
    }
}

/// The page nearest to the one wanted, and its rows.
pub fn paged<T>(rows: &[T], wanted: usize, size: usize) -> (usize, &[T]) {
    let page = wanted.clamp(1, rows.len().div_ceil(size).max(1));
    (page, rows.chunks(size).nth(page - 1).unwrap_or_default())
}

/// A page with nothing on it but the reason why.
pub fn notice(title: &str, why: &str) -> View {
    let body = html! { div.notice { h1 { (title) } p { (why) } } };
    View { path: "notice".to_owned(), title: title.to_owned(), body }
}

/// `next` is the page to go on to, under `/`.
pub fn sign_in(links: &Links, next: &str, was_wrong: bool) -> View {
    let body = html! {
        form #sign-in-form .notice method="post" action=[links.live("sign-in")] {
            h1 { "Sign in" }
            p { "This sensor takes a token. It is in the file that " code { "server.token_file" } " names." }
            @if was_wrong { p.bad role="alert" { "That is not the token." } }
            input type="hidden" name="next" value=(next);
            label for="token" { "Token" }
            input #token type="password" name="token" autocomplete="current-password" required autofocus;
            button { "Sign in" }
        }
    };
    View { path: "sign-in".to_owned(), title: "Sign in".to_owned(), body }
}
