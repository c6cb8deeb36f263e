//! Turns stored JSON into the report's types. Another release may have written it, so a field
//! may be missing, unknown or of another type.

use sensor_core::report::{Capture, Finding, RECOVERY_BUCKETS, Session};
use sensor_core::time::WallTime;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use serde_path_to_error::Segment;

/// Each repair parses the document again. A new field of the report needs none if it has
/// `#[serde(default)]`.
const MAX_REPAIRS: usize = 2_000;

/// What the pages show of an [`super::AlertEvidence`].
#[derive(Default, Deserialize)]
pub struct StoredEvidence {
    pub time: Option<WallTime>,
    pub capture: Capture,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub sessions: Vec<Session>,
    pub sessions_omitted: u64,
}

pub fn decode_evidence(mut document: Value) -> Option<StoredEvidence> {
    let sessions = document.as_object_mut()?.remove("sessions").unwrap_or_default();
    let sessions = sessions.as_array().into_iter().flatten().filter_map(with_histogram).collect();
    Some(StoredEvidence { sessions, ..decode(document)? })
}

fn with_histogram(document: &Value) -> Option<Session> {
    let mut session: Session = decode(document.clone())?;
    let histogram = &document["recovery_histogram"];
    if histogram["bounds"] == json!(RECOVERY_BUCKETS) {
        let counts = |name| Deserialize::deserialize(&histogram[name]).unwrap_or_default();
        session.tally.recovery.counts = counts("counts");
        std::sync::Arc::make_mut(&mut session.evidence.recovery_after_ncf).counts =
            counts("after_ncf");
    }
    Some(session)
}

/// A field that is missing or cannot be read gets the first blank value that fits its type.
/// None fits an address or an unknown code. Then the list item with that field is left out, or,
/// outside any list, the result is None.
pub fn decode<T: DeserializeOwned>(mut document: Value) -> Option<T> {
    // "idle" is the blank for a session's state, because it claims neither traffic nor an exit.
    let blanks = json!([null, 0, false, "", [], {}, WallTime(0), "idle"]);
    let (mut last_field, mut tried) = (None, 0);
    for _ in 0..MAX_REPAIRS {
        let error = match serde_path_to_error::deserialize(&document) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let (mut path, cause): (Vec<_>, _) =
            (error.path().iter().cloned().collect(), error.inner().to_string());
        if let Some(name) = cause.strip_prefix("missing field ") {
            path.push(Segment::Map { key: name.replace('`', "") });
        }
        let field = Some(Vec::from_iter(path.iter().map(Segment::to_string)));
        // Null in place of an unknown reason would turn an unrecovered loss into a recovered one.
        tried = if field == last_field {
            tried + 1
        } else {
            cause.starts_with("unknown variant").into()
        };
        last_field = field;
        if let Some(blank) = blanks.get(tried) {
            *value_at(&mut document, &path)? = blank.clone();
        } else {
            let list = path.iter().rposition(|it| matches!(it, Segment::Seq { .. }))?;
            let Segment::Seq { index } = path[list] else { return None };
            value_at(&mut document, &path[..list])?.as_array_mut()?.remove(index);
            last_field = None;
        }
    }
    None
}

/// Adds the last field of `path` if it is missing.
fn value_at<'a>(document: &'a mut Value, path: &[Segment]) -> Option<&'a mut Value> {
    path.iter().try_fold(document, |value, segment| match segment {
        Segment::Seq { index } => value.get_mut(index),
        key => Some(value.as_object_mut()?.entry(key.to_string()).or_insert(Value::Null)),
    })
}

#[cfg(test)]
mod tests {
    use sensor_core::report::SourceState;

    use super::*;

    #[test]
    fn a_strange_field_spoils_no_other() {
        let loss = |sqn, reason| json!({ "sqn": sqn, "receiver": "10.0.0.2:1", "reason": reason });
        let evidence = decode_evidence(json!({
            "time": 7,
            "later": true,
            "sessions": [{
                "source": "LBTRM:10.0.0.1:1:1:224.0.0.1:1", "state": "dormant", "lost": 3,
                "topics": "none", "data": { "unseen": 2 },
                "worst_losses": [loss(1, "from_a_later_release"), loss(2, "nak_expired")],
            }],
        }))
        .unwrap();
        let session = &evidence.sessions[0];
        assert_eq!(
            (session.state, session.losses.lost, session.data.unseen),
            (SourceState::Idle, 3, 2)
        );
        assert!(evidence.time.is_none() && session.topics.is_empty());
        assert_eq!(Vec::from_iter(session.worst_losses.iter().map(|it| it.sqn)), [2]);
    }

    #[test]
    fn loss_totals_come_back_as_stored() {
        let stored = json!({
            "lost": 20, "recovered": 5, "unrecovered": 9, "pending": 6, "uncertain": 4, "unproven": 2, "no_message": 3,
            "unrecovered_by_reason": { "source_exit": 3, "window_advance": 2, "nak_expired": 4 },
        });
        assert_eq!(json!(decode::<sensor_core::report::LossCounts>(stored.clone())), stored);
    }
}
