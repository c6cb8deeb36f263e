//! A and B feeds: how the other legs of a pair did while one leg had trouble.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use crate::inventory::{Inventory, Leg};
use crate::report::{IdlePeriod, LossReason, Receiver, Report, Session};
use crate::time::{Span, WallTime};
use crate::words::list;

/// The legs carry one message at times that differ by up to this.
const LEG_SKEW: Duration = Duration::from_secs(1);

pub struct OtherLegs {
    pub sentence: String,
    /// No other leg was well.
    pub are_in_trouble: bool,
    /// Another leg was well, and the inventory says that this is enough.
    pub lowers_page: bool,
}

/// What another leg must have done to count as well.
#[derive(Clone, Copy)]
struct Need<'a> {
    /// It was up all this time.
    span: Span<WallTime>,
    /// These hosts lost nothing permanently on it.
    hosts: &'a [Ipv4Addr],
    /// It had a message after this pause began.
    pause: Option<&'a IdlePeriod>,
}

impl Need<'_> {
    fn up(from: WallTime, to: WallTime) -> Self {
        Self { span: Span::between(from, to), hosts: &[], pause: None }
    }
}

type ByLeg<'a> = BTreeMap<(&'a str, &'a str), Vec<&'a Session>>;

pub struct Pairs<'a> {
    report: &'a Report,
    inventory: &'a Inventory,
    /// By the names of the pair and the leg. Built on first use.
    by_leg: OnceCell<ByLeg<'a>>,
}

impl<'a> Pairs<'a> {
    pub fn new(report: &'a Report, inventory: &'a Inventory) -> Self {
        Self { report, inventory, by_leg: OnceCell::new() }
    }

    pub fn sessions(&self, pair: &'a str, leg: &'a str) -> &[&'a Session] {
        let by_leg = self.by_leg.get_or_init(|| {
            let mut by_leg = ByLeg::new();
            for session in &self.report.sessions {
                if let Some(leg) = &session.evidence.expectations.leg {
                    by_leg.entry((&leg.pair, &leg.name)).or_default().push(session);
                }
            }
            by_leg
        });
        by_leg.get(&(pair, leg)).map_or(&[], Vec::as_slice)
    }

    /// From the source's last packet until its next was due, for each host that it left with losses.
    pub fn at_stop(&self, session: &Session) -> Option<OtherLegs> {
        session.evidence.expectations.leg.as_ref()?;
        let lossy =
            session.receivers.iter().filter(|it| it.losses.certain(LossReason::SourceExit) > 0);
        let hosts = Vec::from_iter(lossy.map(|it| *it.address.ip()));
        let (_, end) = session.heard?;
        self.of_session(
            session,
            &Need { hosts: &hosts, ..Need::up(session.last_packet?, self.report.clock.wall(end)) },
        )
    }

    /// At the time of the losses that `host` first NAKed from `since` on, and did not recover.
    pub fn at_losses(
        &self,
        session: &Session,
        host: Ipv4Addr,
        since: WallTime,
    ) -> Option<OtherLegs> {
        session.evidence.expectations.leg.as_ref()?;
        let receivers = || session.receivers.iter().filter(|it| *it.address.ip() == host);
        let losses = receivers().flat_map(|it| &it.unrecovered_losses).map(|it| it.first_nak);
        let times = Vec::from_iter(losses.filter(|&at| at >= since));
        // A burst, or a repair with no proof, is not in the list.
        let last_nak = receivers().map(|it| it.last_nak).max()?;
        let [first, last] =
            [times.iter().min(), times.iter().max()].map(|it| it.copied().unwrap_or(last_nak));
        self.of_session(session, &Need { hosts: &[host], ..Need::up(first, last) })
    }

    /// For a leg that has no session.
    pub fn now(&self, leg: &Leg) -> Option<OtherLegs> {
        let now = self.report.clock.wall(self.report.now);
        self.judge(leg, None, &Need::up(now, now))
    }

    /// At the moment when the pause passed its limit.
    pub fn at_pause(&self, session: &Session, pause: &IdlePeriod) -> Option<OtherLegs> {
        let stale_at = self.report.clock.wall(pause.stale_at);
        self.of_session(session, &Need { pause: Some(pause), ..Need::up(stale_at, stale_at) })
    }

    fn of_session(&self, session: &Session, need: &Need<'_>) -> Option<OtherLegs> {
        self.judge(session.evidence.expectations.leg.as_ref()?, Some(session), need)
    }

    /// The worst of several answers. It lowers a page only if each of them does.
    pub fn worst(answers: impl Iterator<Item = Option<OtherLegs>>) -> Option<OtherLegs> {
        let answers = Vec::from_iter(answers);
        let lowers_page = answers.iter().all(|it| it.as_ref().is_some_and(|it| it.lowers_page));
        let worst = answers.into_iter().flatten().min_by_key(|it| !it.are_in_trouble)?;
        Some(OtherLegs { lowers_page, ..worst })
    }

    fn judge(&self, own: &Leg, session: Option<&Session>, need: &Need<'_>) -> Option<OtherLegs> {
        let pair = self.inventory.pair_names().find(|&pair| pair == own.pair)?;
        let others = self.inventory.legs(pair).filter(|(leg, _)| *leg != own.name);
        let troubles = others.map(|(leg, _)| {
            // A leg may have several sources. Those with this session's topics carry its messages.
            let all = self.sessions(pair, leg).iter().copied();
            let twins = Vec::from_iter(
                all.clone().filter(|it| session.is_some_and(|own| own.shares_a_topic(it))),
            );
            let sessions = if twins.is_empty() { all.collect() } else { twins };
            (leg, self.trouble(&sessions, need))
        });
        let (leg, trouble) = troubles.min_by_key(|(_, trouble)| trouble.is_some())?;
        let hosts = need.hosts;
        let sentence = match (&trouble, hosts) {
            (Some(trouble), _) => format!("Leg {leg} of {pair} {trouble} at that time."),
            (None, []) => format!("Leg {leg} of {pair} was up at that time."),
            (None, _) => format!(
                "Leg {leg} of {pair} was up at that time, and {} lost nothing permanently on it. A receiver that takes both legs probably has the data.",
                list(hosts, hosts.len(), 3)
            ),
        };
        let are_in_trouble = trouble.is_some();
        Some(OtherLegs {
            sentence,
            are_in_trouble,
            lowers_page: own.other_leg_covers && !are_in_trouble,
        })
    }

    fn trouble(&self, sessions: &[&Session], need: &Need<'_>) -> Option<String> {
        let Need { span, hosts, pause } = *need;
        let is_near = |from, to| span.gap_to(Span::between(from, to)) <= LEG_SKEW;
        let was_up = |it: &&&Session| {
            let has_lasted =
                !it.has_stopped() || it.last_packet.is_some_and(|last| last >= span.last);
            it.heard.is_some() && it.first_packet.since(span.first) <= LEG_SKEW && has_lasted
        };
        let wall = |time| self.report.clock.wall(time);
        let was_stale = |it: &&Session| {
            it.stale_periods()
                .any(|it| is_near(wall(it.since), wall(it.until.unwrap_or(self.report.now))))
        };
        // A leg with no `max_idle` has no stale periods, but its last message shows a pause.
        let has_paused = |it: &&Session| {
            pause.is_some_and(|own| {
                it.evidence.last_message <= own.since + LEG_SKEW.min(own.max_idle / 2)
            })
        };
        let up = Vec::from_iter(sessions.iter().filter(was_up));
        if up.is_empty() {
            return Some("was down".to_owned());
        }
        if up.into_iter().all(|it| was_stale(it) || has_paused(it)) {
            return Some("was stale too".to_owned());
        }
        let has_lost = |it: &&Arc<Receiver>| {
            let times = || it.unrecovered_losses.iter().map(|loss| loss.first_nak);
            // The list holds only the latest losses.
            let is_cut = it.losses.unrecovered() > it.unrecovered_losses.len() as u64;
            times().any(|at| is_near(at, at))
                || is_cut && times().all(|at| at > span.first)
                || it.burst.as_ref().is_some_and(|burst| is_near(burst.first_nak, burst.first_nak))
        };
        let receivers = sessions.iter().flat_map(|it| &it.receivers);
        let lossy = receivers.filter(|it| hosts.contains(it.address.ip())).find(has_lost)?;
        Some(format!("lost data at {} too", lossy.address.ip()))
    }
}
