//! The daemon, on captures and on the demo's traffic.

mod access;
mod api;
mod demo;
mod events;
mod lifecycle;
mod metrics;
mod service;
mod slow_clients;
