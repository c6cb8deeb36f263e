//! Source strings, as UM prints them.

use sensor_core::report::SourceName;

/// `LBTRM:address:port:id:group:port`, with or without a topic's `[index]`.
pub fn parse_source(text: &str) -> Option<SourceName> {
    without_index(text).parse().ok()
}

pub fn without_index(text: &str) -> &str {
    text.split('[').next().unwrap_or_default().trim()
}

/// True if `name` names `session`. If only NAKs were seen, the group is unknown and is ignored.
pub fn names_session(name: SourceName, session: SourceName) -> bool {
    let same_group = name.group == session.group || session.group.ip().is_unspecified();
    (name.endpoint, name.id) == (session.endpoint, session.id) && same_group
}

/// True if `part` is whole, adjacent fields of the source string, like `10.1.1.1:14390`.
pub fn has_fields(source: SourceName, part: &str) -> bool {
    const ID_FIELD: usize = 3;
    let text = source.to_string().to_ascii_lowercase();
    let fields: Vec<(usize, &str)> = text.split(':').enumerate().collect();
    let part = without_index(part).to_ascii_lowercase();
    let wanted: Vec<&str> = part.trim_matches(':').split(':').collect();
    let same = |(&(index, field), wanted): (&(usize, &str), &&str)| match index {
        ID_FIELD => u32::from_str_radix(wanted.trim_start_matches("0x"), 16) == Ok(source.id),
        _ => field == *wanted,
    };
    fields.windows(wanted.len()).any(|run| run.iter().zip(&wanted).all(same))
}
