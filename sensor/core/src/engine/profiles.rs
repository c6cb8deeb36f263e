//! Finds the UM options that apply to a session, or to one of its receivers.

use std::net::SocketAddrV4;
use std::sync::Arc;

use super::Shared;
use super::topics::Topics;
use crate::profile::{Parties, Profile};
use crate::report::SourceName;

/// With more topics than this, topic names are not used to choose among UM applications.
const MAX_TOPICS: usize = 256;

pub fn look_up(
    name: &SourceName,
    topics: &Topics,
    receiver: Option<SocketAddrV4>,
    shared: &Shared,
) -> Arc<Profile> {
    let topics: Vec<_> = topics.names().take_while(|_| topics.len() <= MAX_TOPICS).collect();
    let (source, group) = (name.endpoint, name.group);
    Arc::clone(&shared.config.profiles).find(&Parties { source, group, topics: &topics, receiver })
}
