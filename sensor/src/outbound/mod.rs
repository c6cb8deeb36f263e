//! Requests to other servers: notification targets, and the sensors that `diff` asks.

pub mod client;
