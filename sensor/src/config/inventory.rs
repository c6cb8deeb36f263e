//! `[inventory]`

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InventoryConfig {}

impl InventoryConfig {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }
}
