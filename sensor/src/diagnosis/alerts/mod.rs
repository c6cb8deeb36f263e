//! Alerts that fire, hold and resolve.

mod alert;

pub use alert::{Alert, AlertName, Labels};

use crate::config::Config;
use crate::report::Report;

pub struct Alerts;

impl Alerts {
    pub fn new(_config: &Config) -> Self {
        unimplemented!()
    }
    /// Brings the alerts up to the report's time, and gives those that fired or resolved.
    pub fn evaluate(&mut self, _report: &Report) -> Vec<Alert> {
        unimplemented!()
    }
    /// Firing alerts, the most severe first, then the recently resolved.
    pub fn list(&self) -> Vec<Alert> {
        unimplemented!()
    }
}
