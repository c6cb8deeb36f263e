//! Finds the causes for alerts in one snapshot. A cause that explains others covers them.

mod awaited;
mod deafness;
mod feeds;
mod losses;
mod missing;
mod outages;
mod recent_losses;
mod sensor;
mod sources;
mod stops;
mod symptoms;

use std::net::Ipv4Addr;

use super::AlertName;
use super::cause::{AlertKey, Cause, Standing};
use crate::config::CoreConfig;
use crate::diagnosis::pairs::Pairs;
use crate::inventory::{Inventory, Subject};
use crate::report::{Names, Report, Session};
use crate::time::{Time, WallTime};

/// What every rule may look at.
#[derive(Clone, Copy)]
struct RuleContext<'a, 'p> {
    report: &'a Report,
    config: &'a CoreConfig,
    inventory: &'a Inventory,
    pairs: &'p Pairs<'a>,
    now: Time,
    /// The time of the snapshot before this one.
    before: Time,
    /// Anything that happened before this time no longer raises an alert.
    since: Time,
}

impl<'a> RuleContext<'a, '_> {
    fn wall(&self, time: Time) -> WallTime {
        self.report.clock.wall(time)
    }

    fn sessions(&self) -> impl Iterator<Item = &'a Session> + use<'a> {
        self.report.sessions.iter().map(AsRef::as_ref)
    }

    /// The host's address, with its name from the inventory.
    fn host(&self, host: Ipv4Addr) -> String {
        Names::of(&Subject::host(host), self.inventory).after(host)
    }
}

#[derive(Default)]
pub struct AlertRules {
    evaluated: Time,
    pub sensor: sensor::SensorRules,
    pub sources: sources::SourceRules,
    losses: losses::LossRules,
    deafness: deafness::DeafnessRules,
}

impl AlertRules {
    pub fn causes<'a>(&mut self, report: &'a Report, config: &'a CoreConfig) -> Vec<Cause<'a>> {
        let (now, inventory) = (report.now, &*config.inventory);
        let pairs = &Pairs::new(report, inventory);
        let before = std::mem::replace(&mut self.evaluated, now);
        // What has happened since the last snapshot counts even if the hold time is shorter.
        let since = (now - config.alerts.hold).min(before);
        let ctx = RuleContext { report, config, inventory, pairs, now, before, since };
        let mut causes = self.sensor.causes(ctx);
        causes.extend(self.sources.causes(ctx));
        causes.extend(self.losses.causes(ctx));
        causes.extend(ctx.sessions().filter_map(|session| feeds::stale(ctx, session)));
        causes.extend(self.deafness.causes(ctx));
        causes
    }
}
