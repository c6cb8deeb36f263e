//! The ladders that pages have linked to. A session replaces its ladders as new losses come, and a
//! link must still work when its reader gets to it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use sensor_core::report::{LossTrace, NamedLoss, Report, SessionId, SourceName};

use crate::sync::lock;

/// A ladder stays until links to at least this many others have been drawn.
const GENERATION_SIZE: usize = 4_096;

type Generation = BTreeMap<(SessionId, NamedLoss), Arc<LossTrace>>;

/// The current generation, and the one before.
#[derive(Default)]
pub struct ShownLadders(Mutex<[Generation; 2]>);

impl ShownLadders {
    pub fn keep(&self, report: &Report, linked: &[(SourceName, NamedLoss)]) {
        let [current, previous] = &mut *lock(&self.0);
        for &(source, named) in linked {
            let mut ladders =
                report.session(source.session_id()).into_iter().flat_map(|it| &it.worst_losses);
            current.extend(
                ladders
                    .find(|it| named.is(it))
                    .map(|it| ((source.session_id(), named), it.clone())),
            );
            if current.len() >= GENERATION_SIZE {
                *previous = std::mem::take(current);
            }
        }
    }

    pub fn find(&self, source: SourceName, named: NamedLoss) -> Option<Arc<LossTrace>> {
        lock(&self.0).iter().find_map(|it| it.get(&(source.session_id(), named))).cloned()
    }
}
