//! Compares two capture points.
