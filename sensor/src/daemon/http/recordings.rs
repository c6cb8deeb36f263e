//! The flight recorder's files.
