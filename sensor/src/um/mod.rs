//! Ultra Messaging's own files: its configuration, and the log of its monitor.
