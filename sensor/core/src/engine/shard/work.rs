//! Carries out the plant's orders. The work comes in small pieces, so that a live shard can read
//! packets between them.

use std::sync::Arc;

use super::{Membership, Shard};
use crate::config::CoreConfig;
use crate::engine::duplicates::DuplicateFilter;
use crate::engine::orders::{Order, Reply, Sweep, Swept};
use crate::engine::recovery::{LossId, RepairId};
use crate::engine::topics::IdleCheck;
use crate::time::Time;

/// What each piece takes from a budget. One unit is roughly 100 ns.
const TIMER_COST: usize = 3;
const VISIT_COST: usize = 5;
const REPORT_COST: usize = 20;
/// How many pieces ahead to prefetch. Each stage follows pointers that the stage before loaded.
const STAGES_AHEAD: [usize; 3] = [12, 8, 4];

/// In the order in which they are done. An order skips those that it does not need.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Checks,
    Expiries,
    Sweeps,
    /// Topics and hosts, which ended sessions have too.
    Ageing,
    Retirements,
    Finishes,
    Reports,
}

const STAGES: [Stage; 7] = [
    Stage::Checks,
    Stage::Expiries,
    Stage::Sweeps,
    Stage::Ageing,
    Stage::Retirements,
    Stage::Finishes,
    Stage::Reports,
];

#[derive(Default)]
pub struct Work {
    order: Order,
    reply: Reply,
    /// The present stage, and how many of its pieces are done. None without an order.
    progress: Option<(usize, usize)>,
    checks: Vec<(u32, LossId)>,
    expiries: Vec<(u32, RepairId)>,
    /// The sessions that the present stage visits.
    slots: Vec<u32>,
    topic_check: Option<IdleCheck>,
    last_sweep: Time,
}

impl Shard {
    pub fn carry_out(&mut self, order: Order) -> Reply {
        self.begin(order);
        self.work(usize::MAX).expect("no order needs so large a budget")
    }

    /// The caller must then call [`Self::work`] until it returns the reply.
    pub fn begin(&mut self, mut order: Order) {
        let late_by =
            if order.at == Time::default() { Default::default() } else { self.now.since(order.at) };
        self.now = self.now.max(order.at);
        order.config.take().into_iter().for_each(|config| self.reconfigure(config));
        self.shared.health.add_mirror_losses(&order.mirror_losses);
        self.work.reply = Reply { at: self.now, ..Reply::default() };
        if let Some(sweep) = &order.sweep {
            self.shared.sweep_interval = sweep.interval;
            self.shared.sweep_delay = late_by;
            self.begin_sweep(sweep);
        }
        if order.checks_all {
            self.work.checks.extend(self.shared.losses.checks.all());
        }
        (self.work.order, self.work.progress) = (order, Some((0, 0)));
    }

    fn reconfigure(&mut self, config: Arc<CoreConfig>) {
        self.shared.duplicates = DuplicateFilter::new(config.engine.duplicate_window);
        self.shared.config = Arc::unwrap_or_clone(config);
        self.shared.config_number = self.shared.config_number.wrapping_add(1);
    }

    fn begin_sweep(&mut self, sweep: &Sweep) {
        let (now, shared, work) = (self.now, &mut self.shared, &mut self.work);
        shared.previous_sweep = std::mem::replace(&mut work.last_sweep, now);
        shared.plant = sweep.totals;
        shared.originals.limit(sweep.max_blocks);
        let was_quiet = shared.health.sweep(now, sweep, shared.config.alerts.mirror_quiet);
        let hosts = sweep.wants_hosts.then(Default::default);
        work.reply.swept = Some(Swept { was_quiet, hosts, ..Swept::default() });
        shared.losses.checks.take_due(now, &mut work.checks);
        shared.losses.expiries.take_due(now, &mut work.expiries);
        if !sweep.is_last {
            work.topic_check = self.topic_ageing.begin_check(now, &mut self.advertised, shared);
            self.candidates.expire(now - shared.config.timers.activity_timeout);
        }
        sweep.present_hosts.iter().for_each(|present| self.table.keep_retired_hosts(present));
    }

    pub fn has_work(&self) -> bool {
        self.work.progress.is_some()
    }

    /// Works until the order is done or the budget is spent. Returns the reply if it is done.
    pub fn work(&mut self, mut budget: usize) -> Option<Reply> {
        let (mut stage, mut done) = self.work.progress?;
        while budget > 0 {
            if let Some(cost) = self.piece(STAGES[stage], done) {
                (budget, done) = (budget.saturating_sub(cost), done + 1);
            } else if let Some(&next) = STAGES.get(stage + 1) {
                self.list_slots(next);
                (stage, done) = (stage + 1, 0);
            } else {
                return Some(self.reply());
            }
        }
        self.work.progress = Some((stage, done));
        None
    }

    fn list_slots(&mut self, stage: Stage) {
        let Work { order, slots, topic_check, .. } = &mut self.work;
        let sweep = order.sweep.as_ref();
        slots.clear();
        let visits_all = match stage {
            Stage::Sweeps if sweep.is_some_and(|it| !it.is_last) => {
                return slots.extend(self.table.due(self.now));
            }
            Stage::Sweeps => sweep.is_some(),
            Stage::Ageing => {
                topic_check.is_some()
                    || sweep.is_some_and(|it| it.wants_hosts || it.present_hosts.is_some())
            }
            Stage::Finishes => order.checks_all,
            Stage::Reports => order.wants_reports,
            Stage::Checks | Stage::Expiries | Stage::Retirements => false,
        };
        if visits_all {
            slots.extend(self.table.slots());
        }
    }

    /// Does one piece of a stage, and returns its cost. None if the stage has no more.
    #[inline(always)]
    fn piece(&mut self, stage: Stage, nth: usize) -> Option<usize> {
        match stage {
            Stage::Checks => self.check_loss(nth),
            Stage::Expiries => self.expire_repair(nth),
            Stage::Retirements => self.retire(),
            Stage::Sweeps => self.next_slot(nth, false).map(|slot| self.sweep_session(slot)),
            Stage::Ageing => self.next_slot(nth, false).map(|slot| self.age(slot)),
            Stage::Finishes => self.next_slot(nth, true).map(|slot| {
                self.table
                    .at_mut(slot)
                    .into_iter()
                    .for_each(|it| it.finish(self.now, &mut self.shared));
                VISIT_COST
            }),
            Stage::Reports => self.next_slot(nth, true).map(|slot| {
                let is_new = self.table.report(slot, self.now, &self.shared);
                if is_new { REPORT_COST } else { VISIT_COST }
            }),
        }
    }

    #[inline(always)]
    fn next_slot(&self, nth: usize, reads_receivers: bool) -> Option<u32> {
        let (slots, table) = (&self.work.slots, &self.table);
        if table.is_large() {
            slots.get(nth + 2).into_iter().for_each(|&slot| table.prefetch(slot));
            if let Some(next) = slots.get(nth + 1).and_then(|&slot| table.at(slot)) {
                match reads_receivers {
                    true => next.prefetch_recovery(),
                    false => next.prefetch_sweep(&self.shared),
                }
            }
        }
        slots.get(nth).copied()
    }

    #[inline(always)]
    fn check_loss(&mut self, nth: usize) -> Option<usize> {
        let (checks, store, table) = (&self.work.checks, &self.shared.losses, &self.table);
        let [far, middle, near] = STAGES_AHEAD.map(|ahead| checks.get(nth + ahead));
        far.into_iter().for_each(|&(_, loss)| store.losses.prefetch(loss));
        let repair = middle.and_then(|&(_, loss)| store.losses[loss].repair);
        repair.into_iter().for_each(|repair| store.repairs.prefetch(repair));
        if table.is_large() {
            middle.into_iter().for_each(|&(slot, _)| table.prefetch(slot));
            near.and_then(|&(slot, _)| table.at(slot))
                .into_iter()
                .for_each(|it| it.prefetch_recovery());
        }
        let &(slot, loss) = checks.get(nth)?;
        if !self.work.order.checks_all {
            self.table.at_mut(slot)?.check_loss(self.now, loss, &mut self.shared);
        } else if store.losses[loss].is_pending() {
            self.table.at_mut(slot)?.check_loss_at_end(self.now, loss, &mut self.shared);
        }
        Some(TIMER_COST)
    }

    fn expire_repair(&mut self, nth: usize) -> Option<usize> {
        if let Some(&(slot, repair)) = self.work.expiries.get(nth + STAGES_AHEAD[1]) {
            self.shared.losses.repairs.prefetch(repair);
            self.table.is_large().then(|| self.table.prefetch(slot));
        }
        let &(slot, repair) = self.work.expiries.get(nth)?;
        self.table.at_mut(slot)?.expire_repair(self.now, repair, &mut self.shared);
        Some(TIMER_COST)
    }

    fn sweep_session(&mut self, slot: u32) -> usize {
        let (now, Work { order, reply, .. }) = (self.now, &mut self.work);
        let is_last = order.sweep.as_ref().is_some_and(|sweep| sweep.is_last);
        let Some((session, has_ended)) = self.table.sweep(slot, now, is_last, &mut self.shared)
        else {
            return 1;
        };
        if let Some(swept) = &mut reply.swept {
            swept.totals.active[1] += usize::from(session.has_recent_naks());
        }
        if has_ended && self.keeps_ended_reports {
            session.forget_report();
            reply.ended.push(session.report(now, &self.shared));
            return REPORT_COST;
        }
        VISIT_COST
    }

    fn age(&mut self, slot: u32) -> usize {
        let Work { order, reply, topic_check, .. } = &mut self.work;
        let idle = &mut self.topic_ageing.idle;
        let Some(session) = self.table.at_mut(slot) else { return 1 };
        if let Some(hosts) = reply.swept.as_mut().and_then(|swept| swept.hosts.as_mut()) {
            hosts.extend(session.hosts());
        }
        if let Some(present) = order.sweep.as_ref().and_then(|it| it.present_hosts.as_ref()) {
            session.keep_hosts(present);
        }
        let cost = VISIT_COST + session.topic_count() / 16;
        if topic_check.is_some_and(|check| session.age_topics(check, idle, &mut self.shared.quotas))
        {
            self.table.close_run(slot);
        }
        cost
    }

    /// Retires one session that is too old, or whose place a session of another shard has taken.
    fn retire(&mut self) -> Option<usize> {
        self.work.order.sweep.as_ref()?;
        let shared = &mut self.shared;
        let key = match shared.quotas.sessions.used() > shared.quotas.sessions.limit {
            true => self.table.retire_for_room(shared),
            false => {
                self.table.retire_ended(self.now - shared.config.engine.session_retention, shared)
            }
        };
        self.announce(Membership::Retired(key?));
        Some(REPORT_COST)
    }

    fn reply(&mut self) -> Reply {
        let (shared, work) = (&mut self.shared, &mut self.work);
        (work.progress, work.topic_check) = (None, None);
        work.checks.clear();
        work.expiries.clear();
        let mut reply = std::mem::take(&mut work.reply);
        if let Some(Swept { totals, blocks, receivers_have_gone, .. }) = &mut reply.swept {
            totals.sessions = self.table.len();
            totals.active[0] = self.table.active().saturating_sub(totals.active[1]);
            *blocks = shared.originals.blocks();
            *receivers_have_gone = std::mem::take(&mut shared.receivers_have_gone);
        }
        shared.health.counts.unconfirmed_frames = self.candidates.unconfirmed_frames;
        // Only a sweep brings the sessions' counts into the minutes.
        if work.order.sweep.is_some() || work.order.ends_minute {
            reply.past = shared.take_past(work.last_sweep, work.order.ends_minute);
        }
        Reply {
            counts: shared.health.counts.clone(),
            refusals: shared.quotas.take_refusals(),
            warnings: std::mem::take(&mut self.warnings),
            groups: shared.groups.take_log(),
            control: std::mem::take(&mut self.control),
            events: shared.events.as_mut().map(std::mem::take).unwrap_or_default(),
            loss_records: shared.loss_records.as_mut().map(std::mem::take).unwrap_or_default(),
            mirror_losses: std::mem::take(&mut shared.health.new_mirror_losses),
            reports: work.order.wants_reports.then(|| self.table.take_reports()),
            ..reply
        }
    }
}
