//! The options of a UM config file that matter to the sensor.

mod applications;
mod flat;
mod options;
mod profiles;
#[cfg(test)]
mod tests;
mod topics;
mod warnings;
mod xml;
mod xml_size;
mod xml_tree;

use std::path::Path;

use anyhow::Result;
use applications::Applications;
pub use profiles::Profiles;
use warnings::Warnings;

#[derive(Debug, Default)]
pub struct UmConfig {
    applications: Applications,
    warnings: Warnings,
}

impl UmConfig {
    /// `path` is where `text` came from. Without it, no included file is read.
    pub fn parse(text: &str, path: Option<&Path>) -> Result<UmConfig> {
        if text.trim_start().starts_with('<') { xml::parse(text, path) } else { flat::parse(text) }
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings.0
    }
}
