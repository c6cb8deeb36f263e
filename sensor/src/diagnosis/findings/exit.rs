//! What a source's exit left behind.

use std::time::Duration;

use super::{Case, MOST_RECEIVERS, Text, Weighed};
use crate::report::{FindingCode, LossReason, Receiver, Severity};
use crate::words::{count, counted, duration, frame, list, time_of_day};

const LOSS_CHECK: &str = "receiver delivery_control_loss_check_interval 2500";

impl Case<'_> {
    /// The NAK generation interval, in whole seconds: after it no receiver asks any more.
    fn proper_linger(&self) -> Duration {
        let configured = self.config.timers.nak_generation_interval;
        let interval = self
            .ranges
            .nak_generation_interval
            .as_ref()
            .map_or(configured, |range| range.nearest(configured));
        Duration::from_secs(interval.as_secs_f64().ceil() as u64)
    }
}

pub fn before_recovery(case: &Case<'_>) -> Option<Weighed> {
    let exit = case.session.exit.filter(|exit| exit.losses_left > 0)?;
    let left = |receiver: &Receiver| receiver.losses.certain(LossReason::SourceExit);
    let sufferers = || case.session.receivers.iter().filter(|receiver| left(receiver) > 0);
    let should = duration(case.proper_linger());
    let mut evidence = match &case.ranges.linger {
        Some(linger) => format!(
            "It lingered {} after its last original, and should stay {should}. ",
            linger.as_time()
        ),
        None => String::new(),
    };
    let proof = frame(exit.frame.unwrap_or(0));
    evidence += &format!("By {} {}{proof}.", time_of_day(exit.before), exit.evidence.describe());
    if let Some(worst) = sufferers().max_by_key(|receiver| left(receiver)) {
        let losses = worst
            .unrecovered_losses
            .iter()
            .filter(|it| it.reason == LossReason::SourceExit && !it.uncertain);
        evidence += &format!(
            " {} never got {}.",
            worst.address,
            list(losses.map(|it| it.sqn), left(worst) as usize, 6)
        );
    }
    let (losses, receivers) =
        (counted(exit.losses_left, "datagram"), counted(sufferers().count() as u64, "receiver"));
    let text = Text {
        summary: format!(
            "Source {} exited before recovery: {losses} lost for good at {receivers}.",
            case.source
        ),
        evidence,
        remedy: format!(
            "# Keep the publisher running for {should} after its last send: the NAK generation interval.\n{LOSS_CHECK}"
        ),
    };
    Some(case.finding(
        FindingCode::SourceExitBeforeRecovery,
        Severity::Critical,
        exit.losses_left,
        text,
    ))
}

pub fn stranded_messages<'a>(case: &'a Case<'_>) -> impl Iterator<Item = Weighed> + 'a {
    let sufferers = case.session.receivers.iter().filter(|receiver| !receiver.stranded.is_empty());
    sufferers.take(MOST_RECEIVERS).map(|receiver| {
        let stranded = &receiver.stranded;
        let bound = if stranded.iter().any(|it| it.lower_bound) { "at least " } else { "" };
        let amounts = stranded
            .iter()
            .map(|it| format!("{} of {}", counted(it.messages, "message"), it.topic));
        let blockers = stranded.iter().map(|it| {
            let nak = receiver
                .unrecovered_losses
                .iter()
                .find(|loss| loss.sqn == it.sqn)
                .and_then(|loss| loss.frame);
            let nak = nak.map(|frame| format!(" (NAKed in frame {frame})")).unwrap_or_default();
            format!("{} behind datagram {}{nak}", count(it.messages - 1), it.sqn)
        });
        let text = Text {
            summary: format!(
                "If it subscribes to them, {} never gets {bound}{}, and UM reports no loss.",
                receiver.address,
                list(amounts, stranded.len(), 3)
            ),
            evidence: format!(
                "Ordered delivery holds {}, and {} is gone.",
                list(blockers, stranded.len(), 3),
                case.source
            ),
            remedy: format!("# Makes UM report the loss and deliver the rest.\n{LOSS_CHECK}"),
        };
        let harm = stranded.iter().map(|it| it.messages).sum();
        case.finding(FindingCode::StrandedMessages, Severity::Critical, harm, text)
            .about(receiver.address)
    })
}
