//! Alerts on their way to people: the targets, and the inventory's labels and hours.

mod delivery;

mod hours;
