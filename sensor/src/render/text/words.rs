//! The words of the text report.

use sensor_core::report::{Report, Session};
pub use sensor_core::words::{count, counted, duration, percent, time_of_day};

/// The source's address and port, with the session id only where that tells two sessions apart.
pub fn source(report: &Report, session: &Session) -> String {
    let name = session.source;
    let sharing = report.sessions.iter().filter(|other| other.source.endpoint == name.endpoint);
    match sharing.count() {
        1 => name.endpoint.to_string(),
        _ => format!("{}:{:08x}", name.endpoint, name.id),
    }
}
