//! Alertmanager ends an alert when its own clock passes the alert's `endsAt`. This host's clock may
//! step back, so the sensor keeps track of Alertmanager's clock too.

use std::time::{Duration, Instant, SystemTime};

use jiff::fmt::rfc2822::DateTimeParser;
use sensor_core::time::{Time, WallTime};

/// An HTTP date has whole seconds.
pub const DATE_RESOLUTION: Duration = Duration::from_secs(1);

/// A time on another host's clock, and the moment at which it was read.
#[derive(Clone, Copy)]
pub struct RemoteClock(pub WallTime, pub Instant);

impl RemoteClock {
    /// From the `Date` header of an answer. The result is the latest time that the header allows.
    pub fn from_date(header: &[u8], read_at: Instant) -> Option<RemoteClock> {
        let date = DateTimeParser::new().parse_timestamp(header).ok()?;
        let date = Time(date.as_nanosecond().try_into().ok()?);
        Some(RemoteClock(WallTime((date + DATE_RESOLUTION).0), read_at))
    }

    pub fn at(self, moment: Instant) -> WallTime {
        WallTime((Time(self.0.0) + moment.saturating_duration_since(self.1)).0)
    }
}

/// This host's clock. An alert's own times come from the capture.
pub fn wall_clock() -> WallTime {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    WallTime(since_epoch.as_nanos().try_into().unwrap_or(u64::MAX))
}
