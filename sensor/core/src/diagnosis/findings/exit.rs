//! What a source's exit left behind.

use std::time::Duration;

use super::remedy::{Remedy, at_least};
use super::{FindingContext, FindingText, MAX_RECEIVERS, RankedFinding, millis};
use crate::report::{ExitEvidence, FindingCode, LossReason, Receiver, Severity};
use crate::time::Span;
use crate::words::{counted, duration, frame, list, time_of_day};

/// The loss check interval that UM's manual suggests, and the shortest to advise, in milliseconds.
const LOSS_CHECK: u64 = 2_500;
const MIN_LOSS_CHECK: u64 = 100;

impl FindingContext<'_> {
    /// After a generation interval no receiver asks any more, so a longer stay would not help.
    pub fn exited_too_soon(&self) -> bool {
        let longest = self.ranges.linger.as_ref().and_then(|linger| linger.max);
        longest.is_none_or(|seconds| seconds < self.generation().as_secs_f64())
    }

    /// UM needs a generation interval of four checks or more, and an activity timeout above the sum
    /// of the two.
    fn with_loss_check<'a>(&self, remedy: Remedy<'a>) -> Remedy<'a> {
        const TIMEOUT: &str = "transport_lbtrm_activity_timeout";
        if self.profile().checks_for_loss() {
            return remedy;
        }
        let timers = &self.profile().timers;
        let generation = millis(self.generation().max(timers.nak_generation_interval));
        let timeout = self.profile().values(TIMEOUT).first().copied();
        let room =
            timeout.unwrap_or(millis(timers.activity_timeout)).saturating_sub(generation) / 2;
        let longest = LOSS_CHECK.min(self.shortest_generation() / 4).max(1);
        let check = if room < MIN_LOSS_CHECK { longest } else { longest.min(room) };
        let check = if check > MIN_LOSS_CHECK { check - check % MIN_LOSS_CHECK } else { check };
        let mut settings =
            vec![at_least("receiver", "delivery_control_loss_check_interval", check)];
        if room < MIN_LOSS_CHECK {
            let needed = (generation + 2 * check).max(millis(timers.activity_timeout));
            settings.push(at_least("receiver", TIMEOUT, needed));
        }
        let why = match timeout {
            Some(_) => "UM then reports the loss, and delivers the messages behind it.".to_owned(),
            None => format!(
                "UM then reports the loss. The activity timeout must be above {}.",
                duration(self.generation() + Duration::from_millis(check))
            ),
        };
        remedy.reports_only(&why, &settings)
    }
}

pub fn before_recovery(ctx: &FindingContext<'_>) -> Option<RankedFinding> {
    let exit = ctx.session.exit.filter(|exit| exit.losses_left > 0 && ctx.exited_too_soon())?;
    let left = |receiver: &Receiver| receiver.losses.certain(LossReason::SourceExit);
    let affected = || ctx.session.receivers.iter().filter(|receiver| left(receiver) > 0);
    let should = duration(ctx.generation());
    let mut evidence = match &ctx.ranges.linger {
        Some(linger) => format!(
            "It lingered {} after its last message, and should stay {should}.  ",
            linger.as_time()
        ),
        None => String::new(),
    };
    let proof = frame(exit.frame.unwrap_or(0));
    evidence += &format!("By {} {}{proof}.", time_of_day(exit.before), exit.evidence.describe());
    let (worst, mut sqns) = (affected().max_by_key(|receiver| left(receiver)), Vec::new());
    if let Some(worst) = worst {
        let losses = worst.unrecovered_losses.iter();
        let losses = losses.filter(|it| it.reason == LossReason::SourceExit && it.is_certain());
        sqns.extend(losses.map(|it| it.sqn).take(6));
        let sqns = list(&sqns, left(worst) as usize, sqns.len());
        evidence += &format!(" {} never got {sqns}.", worst.named());
    }
    let (losses, receivers) =
        (counted(exit.losses_left, "datagram"), counted(affected().count() as u64, "receiver"));
    let text = FindingText {
        summary: format!(
            "Source {} exited before recovery: {receivers} never got {losses}.{}",
            ctx.source,
            ctx.other_recovery()
        ),
        evidence,
        remedy: ctx.with_loss_check(ctx.remedy().cure_if(
            // A source that was cut off is silent too.
            exit.evidence != ExitEvidence::Silence,
            &format!("keep the publisher running for {should} after its last send: the NAK generation interval."),
            &[],
        )),
    };
    let code = FindingCode::SourceExitBeforeRecovery;
    let seen = Span::between(exit.after, exit.before);
    Some(
        ctx.finding(code, Severity::Critical, exit.losses_left, seen, text)
            .naming(sqns, worst.map(|it| &**it)),
    )
}

pub fn stranded_messages<'a>(
    ctx: &'a FindingContext<'_>,
) -> impl Iterator<Item = RankedFinding> + 'a {
    let affected = ctx.session.receivers.iter().filter(|receiver| !receiver.stranded.is_empty());
    affected.take(MAX_RECEIVERS).map(|receiver| {
        let stranded = &receiver.stranded;
        let bound = if stranded.iter().any(|it| it.lower_bound) { "at least " } else { "" };
        let amounts = stranded
            .iter()
            .map(|it| format!("{} of {}", counted(it.messages, "message"), it.topic));
        let gaps = stranded.iter().map(|it| {
            let loss = receiver.unrecovered_losses.iter().find(|loss| loss.sqn == it.sqn);
            let nak = loss.and_then(|loss| loss.frame);
            let nak = nak.map(|frame| format!(" (NAKed in frame {frame})")).unwrap_or_default();
            format!(
                "{} after the lost datagram {}{nak}",
                counted(it.messages - 1, "message"),
                it.sqn
            )
        });
        let text = FindingText {
            summary: format!(
                "Receiver {} never gets {bound}{} from {}, if it subscribes. UM reports no loss.{}",
                receiver.named(),
                list(amounts, stranded.len(), 3),
                ctx.source,
                ctx.other_recovery()
            ),
            evidence: format!(
                "With ordered delivery, UM holds back {}. The source is gone.",
                list(gaps, stranded.len(), 3)
            ),
            remedy: ctx.with_loss_check(ctx.remedy()),
        };
        let weight = stranded.iter().map(|it| it.messages).sum();
        let seen = ctx.session.exit.map(|exit| Span::between(exit.after, exit.before));
        ctx.finding(FindingCode::StrandedMessages, Severity::Critical, weight, seen, text)
            .about(receiver)
            .naming(stranded.iter().take(3).map(|it| it.sqn), Some(receiver))
    })
}
