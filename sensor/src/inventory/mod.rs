//! Who is behind an address, and when a source should be up.
