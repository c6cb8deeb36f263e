//! A plant's flat UM config, and UM's rules between its options.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail};

/// An option, as its scope and name, with UM's default.
pub type UmOption = (&'static str, &'static str);

macro_rules! options {
    ($($constant:ident = $name:literal $default:literal,)*) => {
        $(pub const $constant: UmOption = ($name, $default);)*
        const KNOWN: &[UmOption] = &[$($constant),*];
    };
}

options! {
    INITIAL_BACKOFF = "receiver transport_lbtrm_nak_initial_backoff_interval" "50",
    BACKOFF = "receiver transport_lbtrm_nak_backoff_interval" "200",
    SUPPRESS = "receiver transport_lbtrm_nak_suppress_interval" "1000",
    GENERATION = "receiver transport_lbtrm_nak_generation_interval" "10000",
    ACTIVITY_TIMEOUT = "receiver transport_lbtrm_activity_timeout" "60000",
    SEND_NAKS = "receiver transport_lbtrm_send_naks" "1",
    BURST_LIMIT = "receiver delivery_control_maximum_burst_loss" "1024",
    LOSS_CHECK = "receiver delivery_control_loss_check_interval" "0",
    IGNORE = "source transport_lbtrm_ignore_interval" "500",
    SM_MINIMUM = "source transport_lbtrm_sm_minimum_interval" "200",
    SM_MAXIMUM = "source transport_lbtrm_sm_maximum_interval" "10000",
    WINDOW = "source transport_lbtrm_transmission_window_size" "25165824",
    TSNI_INTERVAL = "source transport_topic_sequence_number_info_interval" "5000",
    GROUP = "source transport_lbtrm_multicast_address" "0.0.0.0",
    GROUP_LOW = "context transport_lbtrm_multicast_address_low" "224.10.10.10",
    GROUP_HIGH = "context transport_lbtrm_multicast_address_high" "224.10.10.14",
    RETRANSMIT_LIMIT = "context transport_lbtrm_retransmit_rate_limit" "5000000",
    DATA_LIMIT = "context transport_lbtrm_data_rate_limit" "10000000",
    RATE_INTERVAL = "context transport_lbtrm_rate_interval" "10",
    DATAGRAM_SIZE = "context transport_lbtrm_datagram_max_size" "8192",
    FRAGMENTATION_REDUCTION = "context dynamic_fragmentation_reduction" "0",
    SOCKET_BUFFER = "context transport_lbtrm_receiver_socket_buffer" "8388608",
}

/// The options that are set, each by its scope and name.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UmConfig(BTreeMap<String, String>);

impl UmConfig {
    pub fn set(&mut self, (name, _): UmOption, value: impl Display) {
        self.0.insert(name.into(), value.to_string());
    }

    /// Sets an option from a config line, `scope name value`. The line must not be a comment.
    pub fn set_line(&mut self, line: &str) -> Result<()> {
        let words: Vec<_> = line.split_whitespace().take_while(|it| !it.starts_with('#')).collect();
        let [scope, name, value] = words[..] else { bail!("{line:?} is no config line") };
        self.0.insert(format!("{scope} {name}"), value.into());
        Ok(())
    }

    pub fn with(&self, changes: &Self) -> Self {
        Self(self.0.clone().into_iter().chain(changes.0.clone()).collect())
    }

    fn text(&self, (name, default): UmOption) -> &str {
        self.0.get(name).map_or(default, String::as_str)
    }

    pub fn number(&self, option: UmOption) -> Result<u64> {
        self.text(option).parse().with_context(|| format!("{} is no number", option.0))
    }

    pub fn address(&self, option: UmOption) -> Result<Ipv4Addr> {
        self.text(option).parse().with_context(|| format!("{} is no address", option.0))
    }

    /// An option whose effect on the simulator is not known.
    pub fn unknown_option(&self) -> Option<&String> {
        self.0.keys().find(|name| KNOWN.iter().all(|(known, _)| known != name))
    }

    /// Each of UM's rules, and whether it holds.
    fn rules(&self) -> Result<[(&'static str, bool); 5]> {
        let (generation, check) = (self.number(GENERATION)?, self.number(LOSS_CHECK)?);
        let timeout = self.number(ACTIVITY_TIMEOUT)?;
        Ok([
            ("generation >= 2 x backoff", generation >= 2 * self.number(BACKOFF)?),
            ("generation >= 4 x loss check", generation >= 4 * check),
            (
                "activity timeout > loss check + generation",
                check == 0 || timeout > check + generation,
            ),
            ("activity timeout >= 3 x SM maximum", timeout >= 3 * self.number(SM_MAXIMUM)?),
            (
                "multicast address low <= high",
                self.address(GROUP_LOW)? <= self.address(GROUP_HIGH)?,
            ),
        ])
    }

    /// A rule of UM's that this config keeps and that `changes` would break.
    pub fn rule_broken_by(&self, changes: &Self) -> Result<Option<&'static str>> {
        let after = self.with(changes);
        // UM's defaults break this rule, so it is checked whenever `changes` sets either option.
        let sets_either = [IGNORE, BACKOFF].iter().any(|(name, _)| changes.0.contains_key(*name));
        if sets_either && 2 * after.number(IGNORE)? > after.number(BACKOFF)? {
            return Ok(Some("ignore interval <= backoff / 2"));
        }
        let mut rules = self.rules()?.into_iter().zip(after.rules()?);
        Ok(rules.find(|((_, held), (_, holds))| *held && !holds).map(|((rule, _), _)| rule))
    }
}

impl Display for UmConfig {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| writeln!(out, "{name} {value}"))
    }
}
