//! Findings: what is wrong, the evidence, and what to change.

use maud::{Markup, html};
use sensor_core::report::{Finding, Severity};
use sensor_core::words::count;

use crate::json_name::json_name;
use crate::render::pages::links::{self, FINDINGS_CHAPTER, PageLinks};
use crate::render::pages::widgets::{badge, left_out, link, panel, receiver_link, session_link};

const MAX_ALIKE: usize = 5;
/// At most this many findings start unfolded. More would push the rest of the page off the screen.
const MAX_UNFOLDED: usize = 2;

/// One entry for each finding code, which shows its most severe case. Draws nothing without
/// findings.
pub fn list<'a>(
    links: &PageLinks,
    findings: impl IntoIterator<Item = &'a Finding>,
    omitted: u64,
) -> Markup {
    let mut kinds: Vec<Vec<&Finding>> = Vec::new();
    for finding in findings {
        match kinds.iter_mut().find(|alike| alike[0].code == finding.code) {
            Some(alike) => alike.push(finding),
            None => kinds.push(vec![finding]),
        }
    }
    let entries = html! {
        @for (rank, alike) in kinds.iter().enumerate() {
            (entry(links, alike, rank == 0 || rank < MAX_UNFOLDED && alike[0].severity == Severity::Critical))
        }
        (left_out(omitted, "further findings, beyond limits.findings"))
    };
    html! { @if !kinds.is_empty() { (panel("Findings", "Causes and remedies. Times are UTC.", entries)) } }
}

fn entry(links: &PageLinks, alike: &[&Finding], unfolded: bool) -> Markup {
    let (finding, others) = (alike[0], &alike[1..]);
    let code = json_name(finding.code);
    html! {
        details.finding data-key=(code) open[unfolded] {
            summary {
                (badge(finding.severity.name()))
                span {
                    (finding.summary)
                    @if !others.is_empty() { " " small { "+" (count(others.len() as u64)) " like it" } }
                }
            }
            div.unfolded {
                div {
                    p { (finding.evidence) }
                    p.related {
                        @if let Some(source) = finding.source { span { "Session " (session_link(links, source)) } }
                        @if let Some(address) = &finding.receiver { span { "Receiver " (receiver_link(links, address)) } }
                        span { "Manual " (link(links.to(&links::manual(FINDINGS_CHAPTER, &code)), &code)) }
                    }
                }
                @if !finding.remedy.is_empty() {
                    pre aria-label="Remedy" {
                        @for line in finding.remedy.lines() {
                            span.comment[line.starts_with('#')] { (line) } "\n"
                        }
                    }
                }
                @if !others.is_empty() {
                    ul {
                        @for other in others.iter().take(MAX_ALIKE) {
                            li { (link(other.source.and_then(|it| links.to(&links::session(it))), &other.summary)) }
                        }
                        @if others.len() > MAX_ALIKE {
                            li { "And " (count((others.len() - MAX_ALIKE) as u64)) " more, each on its session's page." }
                        }
                    }
                }
            }
        }
    }
}
