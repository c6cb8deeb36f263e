//! The right answers for the reference capture.
