//! The inventory's names and labels in every output, and the command that drafts an inventory.

mod draft;
mod shown;
