//! `[capture]`: the live capture.

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CaptureConfig {}

impl CaptureConfig {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }
}
