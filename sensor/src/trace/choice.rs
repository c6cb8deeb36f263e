//! Which session `--source` means.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use crate::report::{Session, SourceName};
use crate::um::{names_session, parse_source, printable, without_index};

const MOST_LISTED: usize = 20;

pub fn choose<'a>(sessions: &'a [Arc<Session>], wanted: &str) -> Result<&'a Session> {
    ensure!(!sessions.is_empty(), "the capture has no LBT-RM session; `analyze` says what it has");
    let matching = |fits: &dyn Fn(SourceName) -> bool| -> Vec<&'a Session> {
        sessions.iter().map(Arc::as_ref).filter(|session| fits(session.source)).collect()
    };
    let part = without_index(wanted).to_ascii_lowercase();
    let found = if let Some(whole) = parse_source(wanted) {
        matching(&|source| names_session(whole, source))
    } else {
        // Whole fields come first, or 10.0.0.1 could never be told from 10.0.0.10.
        match matching(&|source| has_fields(source, &part)) {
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

/// Whether `part` is a run of the source string's fields.
fn has_fields(source: SourceName, part: &str) -> bool {
    const ID_FIELD: usize = 3;
    let text = source.to_string().to_ascii_lowercase();
    let fields: Vec<(usize, &str)> = text.split(':').enumerate().collect();
    let wanted: Vec<&str> = part.trim_matches(':').split(':').collect();
    let same = |(&(place, field), wanted): (&(usize, &str), &&str)| match place {
        ID_FIELD => u32::from_str_radix(wanted.trim_start_matches("0x"), 16) == Ok(source.id),
        _ => field == *wanted,
    };
    fields.windows(wanted.len()).any(|run| run.iter().zip(&wanted).all(same))
}

fn list(sessions: &[&Session]) -> String {
    let names: Vec<_> = sessions.iter().take(MOST_LISTED).map(|s| s.source.to_string()).collect();
    match sessions.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} or {more} more, which `analyze --json` lists", names.join(", ")),
    }
}
