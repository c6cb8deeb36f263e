//! The UM options that the sensor knows, and their values.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use self::ValueKind::{Buffers, Enumerated, Number, Seconds, Store};
use crate::plain_text::printable;
use crate::um::Role::{self, Receiver, Source};

/// The values of the options that one file, template or XML element sets, by option name.
pub type OptionValues = BTreeMap<&'static str, u64>;

#[derive(Clone, Copy)]
enum ValueKind {
    Number {
        unit: &'static str,
        min: u64,
    },
    /// Written in seconds, and kept in milliseconds like every other time.
    Seconds,
    /// UM rounds the count up to a power of two.
    Buffers,
    Enumerated {
        max: u64,
    },
    /// Kept as 1 if it names a Store, and as 0 if not.
    Store,
}

pub struct UmOption {
    pub name: &'static str,
    pub scope: &'static str,
    pub role: Role,
    kind: ValueKind,
    pub default: u64,
    /// If true, a bad value is an error. If false, it is a warning and the option is left out.
    pub is_strict: bool,
}

const fn millis(min: u64) -> ValueKind {
    Number { unit: "milliseconds", min }
}

const BYTES: ValueKind = Number { unit: "bytes", min: 0 };
const RATE: ValueKind = Number { unit: "bits a second", min: 0 };
const FLAG: ValueKind = Enumerated { max: 1 };

const fn source(name: &'static str, kind: ValueKind, default: u64) -> UmOption {
    UmOption { name, scope: "source", role: Source, kind, default, is_strict: false }
}

const fn receiver(name: &'static str, kind: ValueKind, default: u64) -> UmOption {
    UmOption { scope: "receiver", role: Receiver, ..source(name, kind, default) }
}

pub static OPTIONS: &[UmOption] = &[
    receiver("transport_lbtrm_nak_initial_backoff_interval", millis(0), 50).strict(),
    receiver("transport_lbtrm_nak_backoff_interval", millis(1), 200).strict(),
    receiver("transport_lbtrm_nak_suppress_interval", millis(0), 1000).strict(),
    receiver("transport_lbtrm_nak_generation_interval", millis(1), 10_000).strict(),
    receiver("transport_lbtrm_activity_timeout", millis(1), 60_000).strict(),
    receiver("transport_lbtrm_send_naks", FLAG, 1),
    receiver("delivery_control_loss_check_interval", millis(0), 0),
    receiver("delivery_control_maximum_burst_loss", Number { unit: "messages", min: 0 }, 1024),
    receiver("use_otr", Enumerated { max: 2 }, 2),
    receiver("ume_use_store", FLAG, 1),
    receiver("hf_receiver", FLAG, 0).of("wildcard_receiver"),
    receiver("transport_lbtrm_receiver_socket_buffer", BYTES, 8 << 20).of("context"),
    source("transport_lbtrm_ignore_interval", millis(0), 500).strict(),
    source("transport_lbtrm_sm_minimum_interval", millis(1), 200).strict(),
    source("transport_lbtrm_sm_maximum_interval", millis(1), 10_000).strict(),
    source("transport_lbtrm_transmission_window_size", BYTES, 24 << 20).strict(),
    source("transport_lbtrm_transmission_window_limit", BYTES, 0),
    source("transport_topic_sequence_number_info_interval", millis(0), 5000),
    source("transport_topic_sequence_number_info_active_threshold", Seconds, 60_000),
    source("late_join", FLAG, 0),
    source("ume_store", Store, 0),
    source("ume_store_name", Store, 0),
    source("transport_lbtrm_smart_src_transmission_window_buffer_count", Buffers, 16_384),
    source("smart_src_max_message_length", BYTES, 368),
    source("smart_src_user_buffer_count", Buffers, 32),
    source("smart_src_retention_buffer_count", Buffers, 1024),
    source("smart_src_message_property_int_count", Number { unit: "properties", min: 0 }, 0),
    source("smart_src_enable_spectrum_channel", FLAG, 0),
    source("transport_lbtrm_data_rate_limit", RATE, 10_000_000).of("context"),
    source("transport_lbtrm_retransmit_rate_limit", RATE, 5_000_000).of("context"),
    source("transport_lbtrm_rate_interval", millis(1), 10).of("context"),
    source("transport_lbtrm_datagram_max_size", BYTES, 8192).of("context"),
    source("dynamic_fragmentation_reduction", FLAG, 0).of("context"),
];

impl UmOption {
    const fn strict(self) -> UmOption {
        UmOption { is_strict: true, ..self }
    }

    const fn of(self, scope: &'static str) -> UmOption {
        UmOption { scope, ..self }
    }

    pub fn named(name: &str) -> Option<&'static UmOption> {
        OPTIONS.iter().find(|option| option.name.eq_ignore_ascii_case(name.trim()))
    }

    /// A valid value as it is written in a file, for error messages.
    pub fn example(&self) -> String {
        match self.kind {
            Seconds => (self.default / 1000).to_string(),
            Store => "10.1.2.3:14567".to_owned(),
            _ => self.default.to_string(),
        }
    }

    pub fn read(&self, value: &str) -> Result<u64> {
        let (name, value) = (self.name, value.trim());
        let number = |unit| match value.parse::<u64>() {
            Ok(number) => Ok(number),
            Err(_) => bail!(
                "{name} is `{}`; write a whole number of {unit} in digits alone, such as {}",
                printable(value),
                self.example()
            ),
        };
        match self.kind {
            Number { unit, min } => match number(unit)? {
                number if number >= min => Ok(number),
                _ => bail!("{name} is {value}; make it at least {min}"),
            },
            Seconds => Ok(number("seconds")?.saturating_mul(1000)),
            Buffers => Ok(number("buffers")?.checked_next_power_of_two().unwrap_or(u64::MAX)),
            Enumerated { max } => match value.parse() {
                Ok(number) if number <= max => Ok(number),
                _ => bail!("{name} is `{}`; write a digit from 0 to {max}", printable(value)),
            },
            Store => Ok(u64::from(!matches!(value, "" | "0.0.0.0:0"))),
        }
    }
}
