//! Counts the losses that belong to the present alert. The report's counts cover a session's life.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::RuleContext;
use crate::report::{ByHost, LossCounts, LossReason, Session, SessionId};
use crate::time::Time;

type Counts = BTreeMap<SessionId, Arc<ByHost<LossCounts>>>;

#[derive(Clone, Copy, Default)]
pub struct Losses {
    pub lost: u64,
    /// By [`LossReason`].
    pub certain: [u64; LossReason::ALL.len()],
    pub in_doubt: u64,
}

#[derive(Default)]
pub struct RecentLosses {
    /// The counts at two times, one window apart. The older is from before a new alert's cause.
    older: Counts,
    newer: (Time, Counts),
    /// The counts before each alert, and when the alert last asked for them.
    starts: BTreeMap<(SessionId, Ipv4Addr), (LossCounts, Time)>,
}

impl RecentLosses {
    pub(super) fn advance(&mut self, ctx: RuleContext<'_, '_>) {
        self.starts.retain(|_, (_, asked)| *asked >= ctx.since);
        // Within half the hold time, so that the losses of an alert that has resolved are left out.
        if self.newer.0 + ctx.config.engine.window.min(ctx.config.alerts.hold / 2) <= ctx.now {
            let lossy = ctx.sessions().filter(|it| !it.tally.hosts.is_empty());
            let counts = lossy.map(|it| (it.source.session_id(), Arc::clone(&it.tally.hosts)));
            self.older = std::mem::replace(&mut self.newer, (ctx.now, counts.collect())).1;
        }
    }

    /// What `host` has lost on the session since shortly before its alert. `at` is the latest cause.
    pub fn of(&mut self, session: &Session, host: Ipv4Addr, at: Time) -> Losses {
        let id = session.source.session_id();
        let count = |hosts: &ByHost<LossCounts>| {
            hosts.get(&host).map_or_else(LossCounts::default, |it| **it)
        };
        let older = || (self.older.get(&id).map(|it| count(it)).unwrap_or_default(), at);
        let (start, asked) = self.starts.entry((id, host)).or_insert_with(older);
        *asked = at.max(*asked);
        let now = count(&session.tally.hosts);
        let rise = |figure: &dyn Fn(&LossCounts) -> u64| figure(&now).saturating_sub(figure(start));
        Losses {
            lost: rise(&|it| it.lost),
            certain: LossReason::ALL.map(|reason| rise(&|it| it.certain(reason))),
            in_doubt: rise(&|it| it.uncertain() + it.unproven_recovered),
        }
    }
}
