//! The report as pages.
