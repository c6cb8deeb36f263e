//! The answer of `why`, in words.

use std::time::Duration;

use sensor_core::past::{LossDetails, Stall, StallCause, View};
use sensor_core::time::WallTime;
use sensor_core::words::{counted, duration, list};

use super::Past;
use super::why::{Answer, Why, distance};
use crate::json_name::json_name;
use crate::when::{self, When};

const MAX_DESCRIBED: usize = 4;
/// A loss has no stall until it settles. With UM's timers that takes up to about this long.
const SETTLING: Duration = Duration::from_secs(15);

pub struct Context<'a> {
    pub past: &'a Past<'a>,
    pub when: &'a When,
    /// The latest time of which records have been deleted.
    pub deleted: WallTime,
    /// Sources that were gone while another had the topic.
    pub gone: Vec<Stall>,
    /// For a topic that was never seen: names like it.
    pub similar: Option<Vec<String>>,
}

impl Context<'_> {
    pub fn conclusion(&self, why: &Why) -> Vec<String> {
        let mut paragraphs =
            vec![format!("\"{}\" was read as {}.", self.when.text, self.date_time(why.at))];
        paragraphs.push(self.answer(why));
        // A receiver that lost a run of datagrams waited once, and its longest stall covers that.
        let mut waits = Vec::<&Stall>::new();
        for stall in &why.stalls {
            let is_same = |it: &&Stall| {
                (it.source, it.receiver, it.cause) == (stall.source, stall.receiver, stall.cause)
            };
            waits.extend((!waits.iter().any(is_same)).then_some(stall));
        }
        paragraphs.extend(waits.iter().take(MAX_DESCRIBED).map(|stall| self.stall(why, stall)));
        let described = waits.len().min(MAX_DESCRIBED);
        let more = (why.stalls.len() - described) as u64 + why.stalls_omitted;
        paragraphs.extend((more > 0).then(|| {
            format!(
                "Also under way then: {}, which the JSON lists.",
                counted(more, "further stall")
            )
        }));
        paragraphs.extend(why.deafness.iter().take(MAX_DESCRIBED).map(|fault| {
            let [first, last] = [fault.first_seen, fault.last_seen].map(|it| self.date_time(it));
            format!(
                "{}. That was seen from {first} to {last}. The finding {} has the remedy.",
                fault.summary,
                json_name(fault.code)
            )
        }));
        paragraphs.extend(self.caveats(why));
        paragraphs.extend(why.nearby.first().map(|stall| {
            let side = if stall.start > why.at { "later" } else { "earlier" };
            format!(
                "The nearest stall is {} {side}. {}",
                duration(distance(stall, why.at)),
                self.stall(why, stall)
            )
        }));
        paragraphs
    }

    fn answer(&self, why: &Why) -> String {
        let (topic, known) = (&why.topic, self.past.clocks.known);
        match why.answer {
            Answer::Stalled => format!("{topic} was stalled then."),
            Answer::NothingWrong if !why.deafness.is_empty() => format!(
                "{topic} had no stall at the mirror, but a subscriber may have got nothing at all."
            ),
            Answer::UnknownTopic if !why.deafness.is_empty() => {
                format!("The sensor has seen no message of {topic}.")
            }
            Answer::NothingWrong => {
                let from = match why.sources.len() {
                    0 => String::new(),
                    all => format!(
                        " It came from {}.",
                        list(why.sources.iter().map(|it| it.endpoint), all, 3)
                    ),
                };
                format!(
                    "Nothing was wrong at the mirror: no subscriber of {topic} was seen to wait for more than {}.{from} Look at the subscriber's own host and application.",
                    duration(self.past.threshold)
                )
            }
            Answer::CouldNotSee if known.last == WallTime(0) => {
                "The sensor could not see then: it has captured nothing.".to_owned()
            }
            Answer::CouldNotSee if !(known.first..=known.last).contains(&why.at) => format!(
                "The sensor could not see then: it watched from {} to {}.",
                self.date_time(known.first),
                self.date_time(known.last)
            ),
            Answer::CouldNotSee => format!("The sensor could not see then: {}.", limits(why)),
            Answer::NoLongerKept => format!(
                "That is no longer kept: the history has deleted records up to {}. history.retention and history.max_bytes set how much it keeps.",
                self.date_time(self.deleted)
            ),
            Answer::UnknownTopic => format!("The sensor has seen no topic {topic}."),
            Answer::NotStarted => format!("No message of {topic} had passed the mirror by then."),
        }
    }

    fn caveats(&self, why: &Why) -> Vec<String> {
        let mut caveats = Vec::new();
        if why.answer == Answer::Stalled && !why.blind.is_empty() {
            caveats.push(format!("Read this with care: {} then.", limits(why)));
        }
        if why.map_incomplete {
            caveats.push("Read this with care: the map was incomplete, so the sensor may have missed a fault in topic resolution or IGMP.".to_owned());
        }
        caveats.extend(self.gone.iter().max_by_key(|it| it.start).map(|stall| {
            let (source, since) = (stall.source, self.date_time(stall.start));
            format!("Its other session {source} has been gone since {since}.")
        }));
        match self.similar.as_deref() {
            None => {}
            Some([]) if !why.deafness.is_empty() => {}
            Some([]) => caveats.push("A topic's name comes from its advertisements. If those were not captured, give its index.".to_owned()),
            Some(names) => caveats.push(format!("Topics with such a name: {}.", names.join(", "))),
        }
        if self.past.running.is_some_and(|it| why.at <= it.end && it.end.since(why.at) < SETTLING) {
            caveats.push(
                "Losses from that moment may not have settled yet. Ask again in a few seconds."
                    .to_owned(),
            );
        }
        caveats
    }

    fn stall(&self, why: &Why, stall: &Stall) -> String {
        let topic = &why.topic;
        let may_be_pruned = why.deafness.iter().any(|it| it.source == Some(stall.source));
        let (source, start, length) =
            (stall.source.endpoint, self.date_time(stall.start), duration(stall.seconds));
        let span = match (stall.ongoing, stall.stalls) {
            (true, _) => format!("from {start} to the last frame, {length} later"),
            (false, 1) => format!("for {length} from {start}"),
            (false, merged) => format!(
                "{merged} times within {length} from {start} (merged, as there were so many stalls)"
            ),
        };
        match (stall.cause, stall.receiver.zip(stall.loss)) {
            (_, Some((receiver, loss))) => {
                let holds = match stall.topic_index {
                    Some(_) => format!("which held a message of {topic}"),
                    None => format!("which may have held a message of {topic}"),
                };
                let frame = loss
                    .first_nak_frame
                    .map(|it| format!(" (its first NAK is frame {it})"))
                    .unwrap_or_default();
                format!(
                    "If {receiver} subscribes, it waited {span}. It lost datagram {} of {source}, {holds}. {} To see the packets{frame}: lbt-sensor trace FILE --source {} --sqn {0}",
                    loss.sqn,
                    outcome(loss),
                    stall.source,
                )
            }
            (StallCause::SourceGone, _) if may_be_pruned => format!(
                "No message of the source {source} reached the mirror {span}. The source may have run on, while the network dropped its group. Its session was {}.",
                stall.source
            ),
            (StallCause::SourceGone, _) => format!(
                "Every subscriber waited {span}, because the source {source} sent no further message, and exited or fell silent. Look at the publisher's process and host. Its session was {}.",
                stall.source
            ),
            (StallCause::Loss, _) => format!(
                "Every subscriber waited {span}, because all that the source {source} sent then was lost before the mirror. Receivers NAKed it afterwards. Look at the source's host, and at the network from there to the mirror. Its session was {}.",
                stall.source
            ),
            _ if stall.topic_index.is_none() => format!(
                "Every subscriber waited {span}, because the source {source} sent no message at all. It batches its messages, so the sensor cannot judge its topics one by one."
            ),
            _ => format!(
                "Every subscriber waited {span}, because the source {source} sent no message of {topic}, for more than ten times its usual gap. Look at the publisher."
            ),
        }
    }

    fn date_time(&self, time: WallTime) -> String {
        when::describe(time, &self.past.clocks.zone)
    }
}

fn outcome(loss: LossDetails) -> String {
    let place = if loss.passed_mirror {
        "The datagram passed the mirror, and was lost after it."
    } else {
        "The sensor did not see the datagram either."
    };
    let naks = counted(loss.naks.into(), "NAK");
    let refused = if loss.met_ncf { ", and the source refused at least one" } else { "" };
    let end = match loss.reason {
        Some(reason) if loss.uncertain => {
            format!("No repair was seen: {}. The sensor may have missed one.", reason.describe())
        }
        Some(reason) => format!("It was never repaired: {}.", reason.describe()),
        None if loss.recovered => "A retransmission repaired it.".to_owned(),
        None => "No repair was seen before the capture ended.".to_owned(),
    };
    format!("{place} The receiver sent {naks}{refused}. {end}")
}

fn limits(why: &Why) -> String {
    let views = View::ALL.into_iter().filter(|&view| why.blind.iter().any(|it| it.view == view));
    Vec::from_iter(views.map(View::describe)).join(", and ")
}
