//! Notifications: delivery to webhooks, and the labels and hours that come from the inventory.

mod delivery;
mod hours;
mod kills;
mod restarts;
