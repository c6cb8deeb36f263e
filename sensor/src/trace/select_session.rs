//! Finds the one session that `--source` names.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use sensor_core::report::{Session, SourceName};

use crate::plain_text::printable;
use crate::um::{has_fields, names_session, parse_source, without_index};

const MAX_LISTED: usize = 20;

pub fn select<'a>(sessions: &'a [Arc<Session>], wanted: &str) -> Result<&'a Session> {
    ensure!(!sessions.is_empty(), "the capture has no LBT-RM session; `analyze` says what it has");
    let matching = |fits: &dyn Fn(SourceName) -> bool| -> Vec<&'a Session> {
        sessions.iter().map(Arc::as_ref).filter(|session| fits(session.source)).collect()
    };
    let part = without_index(wanted).to_ascii_lowercase();
    let found = if let Some(whole) = parse_source(wanted) {
        matching(&|source| names_session(whole, source))
    } else {
        // Try whole fields before substrings, or 10.0.0.1 would always match 10.0.0.10 too.
        match matching(&|source| has_fields(source, wanted)) {
            none if none.is_empty() => {
                matching(&|source| source.to_string().to_ascii_lowercase().contains(&part))
            }
            some => some,
        }
    };
    let wanted = printable(wanted);
    match found[..] {
        [session] => Ok(session),
        [] => bail!("no session matches `{wanted}`; give one of {}", list(&matching(&|_| true))),
        _ => bail!("{} sessions match `{wanted}`; give one of {}", found.len(), list(&found)),
    }
}

fn list(sessions: &[&Session]) -> String {
    let names: Vec<_> = sessions.iter().take(MAX_LISTED).map(|s| s.source.to_string()).collect();
    match sessions.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} or {more} more, which `analyze --json` lists", names.join(", ")),
    }
}
