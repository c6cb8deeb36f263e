//! Subscribers that get nothing: their topic does not resolve, or their group does not reach them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AlertName, Cause, RuleContext, Standing};
use crate::diagnosis::deafness::{self, Wording};
use crate::inventory::Subject;
use crate::report::{MapFault, MapFaultKind, Session, Severity};
use crate::words::counted;

const ENDING: &str = "This alert also resolves when the hosts fall silent, which is no cure.";

#[derive(Default)]
pub struct DeafnessRules {
    /// At the last snapshot: the topics that did not resolve, and the entries that had an alert.
    unresolved: Vec<Arc<str>>,
    entries: Vec<Option<String>>,
}

impl DeafnessRules {
    /// A publisher that was only late ends the alert at once.
    pub(super) fn causes<'a>(&mut self, ctx: RuleContext<'a, '_>) -> Vec<Cause<'a>> {
        let mut causes = open(ctx);
        let unresolved = ctx.report.map.faults.iter().filter_map(|it| match &it.kind {
            MapFaultKind::Unresolved { topic, .. } if it.seen.last >= ctx.wall(ctx.since) => {
                Some(topic.clone())
            }
            _ => None,
        });
        let entries = causes.iter().filter(|it| it.labels.name == AlertName::TopicUnresolved);
        let now = Self {
            unresolved: unresolved.collect(),
            entries: entries.map(|it| it.labels.entry.clone()).collect(),
        };
        let before = std::mem::replace(self, now);
        let is_answered = |topic: &Arc<str>| {
            let mut kinds = ctx.report.map.faults.iter().map(|it| &it.kind);
            ctx.report.topic(topic).is_some_and(|it| it.advertised)
                && !kinds.any(|it| matches!(it, MapFaultKind::Unresolved { topic: other, .. } if other == topic))
        };
        if before.unresolved != self.unresolved && before.unresolved.iter().any(is_answered) {
            causes.extend(before.entries.into_iter().map(|entry| {
                let mut cause = Cause::new(AlertName::TopicUnresolved, Severity::Info, ctx.now);
                (cause.labels.entry, cause.standing) =
                    (entry, Standing::Withdrawn("The topic has been advertised since."));
                cause
            }));
        }
        causes
    }
}

/// The faults of one name share an alert. A topic that should be up gets one for its entry.
fn open<'a>(ctx: RuleContext<'a, '_>) -> Vec<Cause<'a>> {
    let mut alike = BTreeMap::<_, Vec<&MapFault>>::new();
    let expected = std::cell::LazyCell::new(|| ctx.inventory.expected(ctx.wall(ctx.now)));
    for fault in ctx.report.map.faults.iter().filter(|it| it.seen.last >= ctx.wall(ctx.since)) {
        let key = match &fault.kind {
            MapFaultKind::Unresolved { topic, .. } => {
                let subject = Subject { topics: vec![topic], ..Subject::default() };
                let entry =
                    expected.iter().map(|it| it.entry).find(|it| it.selector.matches(&subject));
                let entry =
                    entry.filter(|_| ctx.inventory.should_be_up(&subject, ctx.wall(ctx.now)));
                (AlertName::TopicUnresolved, entry.map(|it| &it.name))
            }
            MapFaultKind::Storm { .. } | MapFaultKind::HeadLoss { .. } => continue,
            _ => (AlertName::MulticastMembership, None),
        };
        alike.entry(key).or_default().push(fault);
    }
    let cause = |((name, entry), faults): ((_, Option<&String>), Vec<&'a MapFault>)| {
        let critical =
            faults.iter().find(|it| entry.is_some() || cuts_off_a_required_source(ctx, it));
        let severity = match critical {
            Some(_) => Severity::Critical,
            None if ctx.inventory.plant_is_closed(ctx.wall(ctx.now)) => Severity::Info,
            None => Severity::Warning,
        };
        let lead = critical.or(faults.iter().min_by_key(|it| it.seen.first))?;
        let Wording { mut summary, evidence, .. } =
            deafness::describe(lead, ctx.report, ctx.inventory);
        summary
            .extend((faults.len() > 1).then(|| {
                format!(" (and {})", counted(faults.len() as u64 - 1, "more such fault"))
            }));
        let at = ctx.now - ctx.wall(ctx.now).since(faults.iter().map(|it| it.seen.last).max()?);
        let mut cause = Cause::new(name, severity, at)
            .saying(summary, format!("{evidence} {ENDING}"))
            .since(lead.seen.first);
        cause.sessions = deafness::pruned(lead, ctx.report).collect();
        cause.labels.entry = entry.cloned();
        let labels = expected
            .iter()
            .find(|it| Some(&it.entry.name) == entry)
            .map(|it| &it.entry.labels_when_missing);
        cause.labels.inventory = labels.cloned().unwrap_or_default();
        Some(cause)
    };
    alike.into_iter().filter_map(cause).collect()
}

/// Without a querier a switch may well go on forwarding, so that counts only if data has stopped.
fn cuts_off_a_required_source(ctx: RuleContext<'_, '_>, fault: &MapFault) -> bool {
    let should_be_up = |subject: &Subject| ctx.inventory.should_be_up(subject, ctx.wall(ctx.now));
    let is_required = |session: &Session| should_be_up(&session.subject());
    match &fault.kind {
        MapFaultKind::NoData { source, topic, .. } => {
            should_be_up(&Subject::session(source.endpoint, source.group, vec![topic]))
        }
        MapFaultKind::NoQuerier { .. } => deafness::pruned(fault, ctx.report).any(is_required),
        _ => deafness::sessions_at_stake(fault, ctx.report).any(is_required),
    }
}
