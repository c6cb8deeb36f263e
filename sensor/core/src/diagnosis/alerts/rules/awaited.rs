//! Sources that were within their `restart_grace` when the sensor itself restarted. The engine no
//! longer knows them, so their stored alerts say whom to wait for.

use super::stops::{Stop, should_be_up};
use super::{AlertKey, AlertName, Cause, RuleContext};
use crate::diagnosis::alerts::Alert;
use crate::report::{Session, Severity, SourceName};
use crate::time::WallTime;

struct AwaitedSource {
    alert: Alert,
    occurrence: u64,
    source: SourceName,
    back_by: WallTime,
}

#[derive(Default)]
pub struct Awaited(Vec<AwaitedSource>);

/// When the source's absence will page. None if it will not.
pub(super) fn back_by(ctx: RuleContext<'_, '_>, stop: &Stop<'_>) -> Option<WallTime> {
    let deadline = ctx.wall(stop.deadline.filter(|_| stop.is_awaited())?);
    should_be_up(ctx, stop.session, deadline).then_some(deadline)
}

impl Awaited {
    pub fn restore(&mut self, key: &AlertKey, alert: &Alert) {
        let back_by = alert.annotations.get("back_by").and_then(|text| text.parse().ok());
        let is_planned = alert.labels.severity == Severity::Info;
        if let Some((source, back_by)) = alert.session().zip(back_by).filter(|_| is_planned) {
            self.0.push(AwaitedSource {
                alert: alert.clone(),
                occurrence: key.occurrence,
                source,
                back_by,
            });
        }
    }

    /// Call this once the sensor has watched for long enough to know every live source.
    pub(super) fn causes(&mut self, ctx: RuleContext<'_, '_>) -> Vec<Cause<'static>> {
        let due = self.0.extract_if(.., |it| it.back_by <= ctx.wall(ctx.now));
        let late = due.filter(|it| !ctx.sessions().any(|session| it.is_back_as(session)));
        let causes = late.map(|AwaitedSource { alert, occurrence, source, back_by }| {
            let mut cause = Cause::new(AlertName::SourceExited, Severity::Critical, ctx.now).saying(
                format!("Source {} is not back after its restart grace", source.endpoint),
                format!("It stopped before the sensor restarted, and should have been back by {back_by}."),
            );
            (cause.labels, cause.occurrence) = (alert.labels, occurrence);
            cause.labels.severity = Severity::Critical;
            cause
        });
        causes.collect()
    }
}

impl AwaitedSource {
    fn is_back_as(&self, session: &Session) -> bool {
        let (old, new) = (self.source, session.source);
        let same = [old.endpoint.ip() == new.endpoint.ip(), old.group == new.group];
        let topics =
            self.alert.annotations.get("topics").filter(|_| session.topic_names().next().is_some());
        let is_same_publisher = match topics {
            Some(topics) => {
                let is_listed = |name| topics.split([' ', ',']).any(|it| it == name);
                same.contains(&true) && session.topic_names().any(is_listed)
            }
            None => same == [true; 2],
        };
        session.heard.is_some() && (old.endpoint == new.endpoint || is_same_publisher)
    }
}
