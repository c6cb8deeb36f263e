//! What the inventory says of one source or one host.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::inventory::{Inventory, Subject};

/// The most labels that stand in for a name.
const MAX_SHORT_LABELS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Names {
    /// Those of the matching entries, the most specific first.
    pub names: Vec<String>,
    pub labels: BTreeMap<String, String>,
}

impl Names {
    pub fn of(subject: &Subject, inventory: &Inventory) -> Self {
        let names = inventory.names_for(subject).map(str::to_owned).collect();
        Self { names, labels: inventory.labels_for(subject) }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.labels.is_empty()
    }

    /// Each label as `team=trading`.
    pub fn label_pairs(&self) -> impl Iterator<Item = String> {
        self.labels.iter().map(|(name, value)| format!("{name}={value}"))
    }

    /// The names, then the labels.
    pub fn words(&self) -> impl Iterator<Item = String> {
        self.names.iter().cloned().chain(self.label_pairs())
    }

    /// The most specific name. Without a name, the first labels.
    pub fn short(&self) -> Option<String> {
        let labels = || Vec::from_iter(self.label_pairs().take(MAX_SHORT_LABELS)).join(" ");
        (!self.is_empty()).then(|| self.names.first().cloned().unwrap_or_else(labels))
    }

    /// As in "10.1.1.10:14390 [equities-feed]".
    pub fn after(&self, address: impl Display) -> String {
        self.short().map_or_else(|| address.to_string(), |name| format!("{address} [{name}]"))
    }
}
