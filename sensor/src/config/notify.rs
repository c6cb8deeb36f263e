//! `[notify]`

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NotifyConfig {}

impl NotifyConfig {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }
}
