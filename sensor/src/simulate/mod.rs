//! Sources, receivers and a lossy network that follow UM timers.
