//! The UM options that apply to one session, or to one receiver of it.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use utoipa::ToSchema;

use crate::um_timers::{MAX_TIMER, Timers};

/// What the wire shows of a session and its receiver.
#[derive(Clone, Copy, Debug)]
pub struct Parties<'a> {
    pub source: SocketAddrV4,
    pub group: SocketAddrV4,
    /// The names that are known, which may be none.
    pub topics: &'a [&'a str],
    /// None stands for any receiver of the session.
    pub receiver: Option<SocketAddrV4>,
}

pub trait ProfileLookup: Send + Sync {
    fn find(self: Arc<Self>, parties: &Parties<'_>) -> Arc<Profile>;
}

/// Without a UM config, one profile fits all.
impl ProfileLookup for Profile {
    fn find(self: Arc<Self>, _: &Parties<'_>) -> Arc<Profile> {
        self
    }
}

/// The options of the applications that fit some [`Parties`].
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Profile {
    /// Where the applications differ, the longest value of each timer.
    pub timers: Timers,
    /// By UM's full name. Empty without a UM config.
    pub options: BTreeMap<&'static str, Values>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Values {
    pub rising: Vec<u64>,
    pub is_set: bool,
}

/// A way in which an application may still get what the transport lost.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum OtherRecovery {
    OffTransportRecovery,
    Persistence,
    HotFailover,
}

impl Profile {
    pub fn of_timers(timers: Timers) -> Profile {
        Profile { timers, options: BTreeMap::new() }
    }

    /// Every value that an application gets, in rising order. An application that sets none gets
    /// UM's default. Times are in milliseconds, sizes in bytes, and rates in bits a second.
    pub fn values(&self, name: &str) -> &[u64] {
        self.options.get(name).map_or(&[], |values| &values.rising)
    }

    pub fn sets(&self, name: &str) -> bool {
        self.options.get(name).is_some_and(|values| values.is_set)
    }

    /// Whether the operator has told the sensor the NAK generation interval.
    pub fn knows_generation(&self) -> bool {
        !self.options.is_empty()
            || self.timers.nak_generation_interval != Timers::default().nak_generation_interval
    }

    pub fn may_not_nak(&self) -> bool {
        self.has("transport_lbtrm_send_naks", 0)
    }

    /// Whether every receiver looks for loss by a timer, and so does not wait for the next packet.
    pub(crate) fn checks_for_loss(&self) -> bool {
        self.values("delivery_control_loss_check_interval")
            .first()
            .is_some_and(|&millis| millis > 0)
    }

    /// The longest gap in one topic that every receiver waits to have repaired.
    pub fn burst_limit(&self) -> u64 {
        const DEFAULT: u64 = 1_024;
        *self.values("delivery_control_maximum_burst_loss").first().unwrap_or(&DEFAULT)
    }

    pub fn is_smart_source(&self) -> bool {
        self.options.iter().any(|(name, values)| values.is_set && name.contains("smart_src"))
    }

    pub fn other_recovery(&self) -> Vec<OtherRecovery> {
        // `use_otr` is 0 for never, 1 for always, and 2 for a persistent receiver only.
        let asks_source = self.has("use_otr", 1);
        let asks_store = (asks_source || self.has("use_otr", 2)) && self.has("ume_use_store", 1);
        let has_store = self.has("ume_store", 1) || self.has("ume_store_name", 1);
        [
            (OtherRecovery::OffTransportRecovery, asks_source && self.has("late_join", 1)),
            (OtherRecovery::Persistence, asks_store && has_store),
            (OtherRecovery::HotFailover, self.has("hf_receiver", 1)),
        ]
        .into_iter()
        .filter_map(|(way, applies)| applies.then_some(way))
        .collect()
    }

    /// A sentence without its full stop, to follow one that calls a loss final.
    pub(crate) fn other_recovery_note(&self) -> Option<String> {
        let ways = self.other_recovery().into_iter().map(|way| match way {
            OtherRecovery::OffTransportRecovery => "by off-transport recovery",
            OtherRecovery::Persistence => "from the persistence Store",
            OtherRecovery::HotFailover => "from another feed by hot failover",
        });
        let ways = Some(ways.collect::<Vec<_>>().join(" or ")).filter(|ways| !ways.is_empty())?;
        Some(format!(
            "The application may still get the messages {ways}, which the sensor does not follow"
        ))
    }

    fn has(&self, name: &str, value: u64) -> bool {
        self.values(name).contains(&value)
    }
}

impl Timers {
    /// Takes each timer that `file` sets from the `fitting` applications. If they differ, the
    /// longest value wins, so that the sensor never calls a loss unrecovered or a source gone too
    /// early.
    pub fn with_longest(&self, fitting: &Profile, file: &Profile) -> Timers {
        let mut timers = self.clone();
        for (key, timer) in timers.by_key() {
            let name = format!("transport_lbtrm_{key}");
            if let Some(&longest) = fitting.values(&name).last().filter(|_| file.sets(&name)) {
                *timer = Duration::from_millis(longest).min(MAX_TIMER);
            }
        }
        timers
    }
}
