//! The story of one sequence number.
