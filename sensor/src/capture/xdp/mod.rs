//! Live capture through the XDP program.
