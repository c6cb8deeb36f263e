//! `[history]`

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryConfig {}

impl HistoryConfig {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }
}
