//! What a snapshot means for an operator: findings say what to change, alerts say when to look.

pub mod alerts;
pub mod alike;
pub mod deafness;
mod faults;
mod findings;
pub mod headline;
pub mod lead_finding;
mod pairs;
pub(crate) mod slow_receiver;
mod stale;
pub(crate) mod storm;
mod symptoms;
mod thresholds;
pub(crate) mod timer_ranges;

use std::net::Ipv4Addr;

use crate::config::CoreConfig;
use crate::report::Report;
use crate::time::{Span, WallTime};

/// Fills in the report's findings and symptoms.
pub fn diagnose(report: &mut Report, config: &CoreConfig) {
    findings::fill_in(report, config);
    report.symptoms = symptoms::find(report, config);
}

/// Whether a cause that was on the wire at these times may still be going on.
fn is_active(seen: Span<WallTime>, report: &Report, config: &CoreConfig) -> bool {
    report.clock.wall(report.now).since(seen.last) <= config.engine.window
}

/// The subnet that holds all the hosts, if it is narrow enough to mean something.
fn common_subnet(hosts: impl IntoIterator<Item = Ipv4Addr>) -> Option<ipnet::Ipv4Net> {
    const NARROWEST: u32 = 24;
    const WIDEST: u32 = 16;
    let mut hosts = hosts.into_iter();
    let first = hosts.next()?;
    let differing = hosts.fold(0, |bits, host| bits | (host.to_bits() ^ first.to_bits()));
    let prefix =
        Some(differing.leading_zeros().min(NARROWEST)).filter(|&prefix| prefix >= WIDEST)?;
    ipnet::Ipv4Net::new(first, prefix as u8).ok().map(|subnet| subnet.trunc())
}
