//! `[recorder]`

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecorderConfig {}

impl RecorderConfig {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }
}
