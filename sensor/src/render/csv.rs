//! One row for each loss.
