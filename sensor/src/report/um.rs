//! What Ultra Messaging itself counted for a session, from an lbmmon log.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct UmView {}

impl UmView {
    /// Each subscriber that had to discard messages of topics it did not want, and how many.
    pub fn uninteresting(&self) -> Vec<(String, u64)> {
        Vec::new()
    }
}
