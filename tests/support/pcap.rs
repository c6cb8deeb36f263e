//! Reading and writing captures.
