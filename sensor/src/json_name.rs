//! The name that a code has in JSON, for the log, the history and the pages to use too.

/// For example, `EventKind::SourceExit` gives `source_exit`.
pub fn json_name(code: impl serde::Serialize) -> String {
    serde_json::json!(code).as_str().unwrap_or_default().to_owned()
}
