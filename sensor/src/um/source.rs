//! Source strings, as UM prints them.

use crate::report::SourceName;

/// `LBTRM:address:port:id:group:port`, with or without a topic's `[index]`.
pub fn parse_source(text: &str) -> Option<SourceName> {
    let fields: Vec<&str> = without_index(text).split(':').collect();
    let [transport, address, port, id, group, group_port] = fields[..] else { return None };
    transport.eq_ignore_ascii_case("LBTRM").then_some(())?;
    Some(SourceName {
        endpoint: format!("{address}:{port}").parse().ok()?,
        id: u32::from_str_radix(id.trim_start_matches("0x"), 16).ok()?,
        group: format!("{group}:{group_port}").parse().ok()?,
    })
}

pub fn without_index(text: &str) -> &str {
    text.split('[').next().unwrap_or_default().trim()
}

/// A session of which only NAKs were seen has no group to compare.
pub fn names_session(name: SourceName, session: SourceName) -> bool {
    let same_group = name.group == session.group || session.group.ip().is_unspecified();
    (name.endpoint, name.id) == (session.endpoint, session.id) && same_group
}
