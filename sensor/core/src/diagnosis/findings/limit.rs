//! Which findings stay when there are more than `limits.findings`.

use crate::report::Finding;

/// One fault on every session must not push the other kinds out.
pub fn max_of_a_kind(limit: usize) -> usize {
    limit.div_ceil(4)
}

/// `found` is in the order of the report, and so is the result.
///
/// The first finding of each kind stays, so the gravest always does. Active problems come next, so
/// that old findings cannot hide them.
pub fn apply(found: Vec<Finding>, limit: usize) -> Vec<Finding> {
    let kinds = found.chunk_by(|a, b| (a.severity, a.code) == (b.severity, b.code));
    let candidates = kinds.flat_map(|kind| kind.iter().take(max_of_a_kind(limit)).enumerate());
    let mut kept: Vec<_> = candidates.enumerate().collect();
    kept.sort_by_key(|(_, (place_in_kind, it))| {
        (*place_in_kind > 0, *place_in_kind > 0 && !it.needs_a_look_now())
    });
    kept.truncate(limit);
    kept.sort_by_key(|(place, _)| *place);
    kept.into_iter().map(|(_, (_, finding))| finding.clone()).collect()
}
