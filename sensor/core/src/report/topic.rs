//! The topics of a session.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Shown by its name, or by its index if no advertisement was seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TopicName {
    /// Text from the wire.
    #[schema(value_type = Option<String>)]
    pub name: Option<Arc<str>>,
    pub index: u32,
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(name),
            None => write!(f, "{}", self.index),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Topic {
    #[serde(flatten)]
    pub id: TopicName,
    pub messages: u64,
    pub bytes: u64,
    /// This topic's share of the session's messages, from 0 to 1.
    pub share: f64,
    /// Some datagrams held more messages than the sensor got to see.
    pub lower_bound: bool,
}

/// Messages that wait behind an unrecovered loss. UM neither delivers nor reports them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stranded {
    pub topic: String,
    pub messages: u64,
    /// The unrecovered datagram that holds the first of them.
    pub sqn: u32,
    pub lower_bound: bool,
}
