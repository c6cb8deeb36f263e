//! Findings: what is wrong, the evidence, and what to change.

use maud::{Markup, html};
use sensor_core::diagnosis::alike;
use sensor_core::report::{Finding, Severity};
use sensor_core::time::{Span, WallTime};
use sensor_core::words::count;

use crate::json_name::json_name;
use crate::render::pages::links::{self, FINDINGS_CHAPTER, PageLinks};
use crate::render::pages::widgets::{
    badge, inventory_names, left_out, link, panel, receiver_link, session_link,
};
use crate::render::times::times;

const MAX_ALIKE: usize = 5;
/// At most this many findings start unfolded. More would push the rest of the page off the screen.
const MAX_UNFOLDED: usize = 2;

/// One panel, which begins with the active problems. Draws nothing without findings.
pub fn list<'a>(
    links: &PageLinks,
    findings: impl IntoIterator<Item = &'a Finding>,
    omitted: u64,
) -> Markup {
    let mut findings = Vec::from_iter(findings);
    findings.sort_by_key(|it| !it.needs_a_look_now());
    titled(links, ("Findings", "Causes and remedies. Times are UTC."), &findings, omitted, true)
}

/// A panel of the active findings, and one of the others. The others stay folded, unless the capture
/// `has_ended` with no active problem.
pub fn active_then_earlier(
    links: &PageLinks,
    findings: &[Finding],
    omitted: u64,
    has_ended: bool,
) -> Markup {
    let (active, earlier): (Vec<_>, Vec<_>) = findings.iter().partition(|it| it.active);
    let earlier_matter_more = has_ended
        && !active.iter().any(|it| it.needs_a_look_now())
        && earlier.first().map(|it| it.severity) > active.first().map(|it| it.severity);
    let (of_active, of_earlier) = if earlier.is_empty() { (omitted, 0) } else { (0, omitted) };
    html! {
        (titled(links, ("Active findings", "Causes and remedies. Times are UTC."), &active, of_active, !earlier_matter_more))
        (titled(links, ("Earlier findings", "No longer seen on the wire. Times are UTC."), &earlier, of_earlier, earlier_matter_more))
    }
}

/// Each entry shows its first finding, and lists the others when it is unfolded.
fn titled(
    links: &PageLinks,
    (title, aside): (&str, &str),
    findings: &[&Finding],
    omitted: u64,
    may_unfold: bool,
) -> Markup {
    let kinds = alike::entries(findings.iter().copied());
    let entries = html! {
        @for (rank, alike) in kinds.iter().enumerate() {
            @let comes_first = rank == 0 || rank < MAX_UNFOLDED && alike[0].severity == Severity::Critical;
            (entry(links, alike, may_unfold && comes_first))
        }
        (left_out(omitted, "further findings, beyond limits.findings"))
    };
    html! { @if !kinds.is_empty() { (panel(title, aside, entries)) } }
}

/// Draws nothing for a finding without times. The date is always shown.
fn when(seen: Option<Span<WallTime>>, is_active: bool) -> Markup {
    html! {
        @if let Some(seen) = seen {
            small.when { "Seen " (times(seen, WallTime(0))) " · " @if is_active { b { "active" } } @else { "ended" } }
        }
    }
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
                    " " (when(finding.seen(), finding.active))
                }
            }
            div.unfolded {
                div {
                    p { (finding.evidence) }
                    p.related {
                        @if let Some(source) = finding.source { span { "Session " (session_link(links, source)) (inventory_names(&finding.source_inventory)) } }
                        @if let Some(address) = &finding.receiver { span { "Receiver " (receiver_link(links, address)) (inventory_names(&finding.receiver_inventory)) } }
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
                            li { (link(other.source.and_then(|it| links.to(&links::session(it))), &other.summary)) " " (when(other.seen(), other.active)) }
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
