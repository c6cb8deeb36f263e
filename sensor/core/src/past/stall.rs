//! A time in which a topic's subscribers were kept waiting.

use std::net::SocketAddrV4;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::report::{LossReason, SourceName, TopicName, seconds};
use crate::time::WallTime;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum StallCause {
    Loss,
    SourceIdle,
    SourceGone,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stall {
    /// Text from the wire. Null if no advertisement was seen.
    pub topic: Option<String>,
    /// Null if the stall is of the whole source, or if the lost datagram's topics are not known.
    pub topic_index: Option<u32>,
    pub source: SourceName,
    pub start: WallTime,
    #[serde(with = "seconds")]
    #[schema(value_type = f64)]
    pub seconds: Duration,
    /// It had not ended when the sensor last looked.
    pub ongoing: bool,
    pub cause: StallCause,
    /// Null where it is every subscriber.
    #[schema(value_type = Option<String>)]
    pub receiver: Option<SocketAddrV4>,
    /// How many stalls this one stands for. Above 1, subscribers may not have waited all the time.
    pub stalls: u64,
    /// For one receiver's stall by loss; of the first loss if stalls were merged.
    pub loss: Option<LossDetails>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct LossDetails {
    pub sqn: u32,
    pub recovered: bool,
    /// Why it was not recovered. Null if it was, or if the capture ended first.
    pub reason: Option<LossReason>,
    pub uncertain: bool,
    pub naks: u32,
    /// Whether the source refused one of the receiver's NAKs.
    pub met_ncf: bool,
    /// Whether the original passed the mirror.
    pub passed_mirror: bool,
    /// In a file.
    pub first_nak_frame: Option<u64>,
}

impl Stall {
    /// A stall of the whole source that has no length yet.
    pub fn new(source: SourceName, cause: StallCause, start: WallTime) -> Self {
        let (topic, topic_index, seconds, ongoing, receiver, loss) = Default::default();
        Self {
            topic,
            topic_index,
            source,
            start,
            seconds,
            ongoing,
            cause,
            receiver,
            stalls: 1,
            loss,
        }
    }

    pub fn of_topic(self, TopicName { name, index }: TopicName) -> Self {
        Self { topic: name.as_deref().map(str::to_owned), topic_index: Some(index), ..self }
    }

    pub fn is_gone_for_good(&self) -> bool {
        self.ongoing && self.cause == StallCause::SourceGone
    }

    pub fn end(&self) -> WallTime {
        WallTime(self.start.0.saturating_add(self.seconds.as_nanos() as u64))
    }
}

/// The first message of a topic that the sensor saw on a session.
#[derive(Clone, Debug)]
pub struct TopicStart {
    pub source: SourceName,
    pub topic: TopicName,
    pub at: WallTime,
}
