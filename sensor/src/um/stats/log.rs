//! The log that lbmmon prints: a heading, a source string, then one `label : value` on each line.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};

use encoding_rs_io::DecodeReaderBytes;
use sensor_core::report::SourceName;
use sensor_core::report::um::{Application, Publisher, Subscriber};
use xxhash_rust::xxh3::xxh3_64;

use crate::plain_text::printable;
use crate::um::{Role, parse_source};

const HEADING: &str = " statistics received from ";
const MAX_LINE_BYTES: usize = 4096;
const MAX_COUNTERS: usize = 64;

/// One application's counters for one LBT-RM session, at one time.
pub struct StatsRecord {
    pub role: Role,
    pub application: Application,
    pub source: Option<SourceName>,
    recorded: String,
    /// By the hash of the label, so that long labels take no memory.
    pub counters: BTreeMap<u64, u64>,
}

/// Calls `take` for each record of an LBT-RM session. False if the input has no statistics at all.
pub fn read(input: impl Read, mut take: impl FnMut(SourceName, StatsRecord)) -> io::Result<bool> {
    let mut finish = |record: Option<StatsRecord>| {
        if let Some(record) = record.filter(|record| !record.counters.is_empty())
            && let Some(source) = record.source
        {
            take(source, record);
        }
    };
    let (mut current, mut any) = (None, false);
    let mut bytes = Vec::new();
    // A log can be too large for `read_text`, so it is decoded as a stream. A last line with no
    // line end is left out, because lbmmon may be in the middle of writing a number.
    for byte in BufReader::new(DecodeReaderBytes::new(input)).bytes() {
        let byte = byte?;
        if byte != b'\n' && (byte != b'\r' || ends_inside_name(&bytes)) {
            // Log rotation can leave a long run of zero bytes before a line.
            let is_kept = bytes.len() < MAX_LINE_BYTES && (byte != 0 || !bytes.is_empty());
            bytes.extend(is_kept.then_some(byte));
            continue;
        }
        let line = String::from_utf8_lossy(&bytes);
        if let Some((kind, sender)) = line.split_once(HEADING) {
            any = true;
            finish(std::mem::replace(&mut current, StatsRecord::begin(kind, sender)));
        } else if let Some(record) = &mut current {
            record.add(line.trim());
        }
        bytes.clear();
    }
    finish(current);
    Ok(any)
}

/// An application chooses its own name, so a carriage return in the name is not a line end.
fn ends_inside_name(line: &[u8]) -> bool {
    String::from_utf8_lossy(line).split_once(HEADING).is_some_and(|(_, it)| !it.contains(" at "))
}

impl StatsRecord {
    /// `sender` is like `app at 10.0.0.1, process ID=5b9, object ID=2e1c8b0, sent Mon May 23 …`.
    fn begin(kind: &str, sender: &str) -> Option<StatsRecord> {
        let roles = [("Source", Role::Source), ("Receiver", Role::Receiver)];
        let (_, role) = roles.into_iter().find(|(name, _)| kind.ends_with(name))?;
        let (name, rest) = sender.rsplit_once(" at ")?;
        let fields = || rest.split(',').map(str::trim);
        let field = |label| fields().find_map(|field| field.strip_prefix(label)).unwrap_or("");
        let application = Application {
            name: printable(name),
            monitoring_address: fields().next()?.parse().ok()?,
            process_id: u32::from_str_radix(field("process ID="), 16).ok(),
            context: printable(field("object ID=")),
        };
        let recorded = printable(field("sent "));
        Some(StatsRecord { role, application, source: None, recorded, counters: BTreeMap::new() })
    }

    fn add(&mut self, line: &str) {
        let Some((label, value)) = line.split_once(':') else { return };
        if label == "Source" {
            self.source = self.source.or(parse_source(value));
        } else if let Ok(value) = value.trim().trim_end_matches("ms").parse()
            && self.counters.len() < MAX_COUNTERS
        {
            self.counters.entry(xxh3_64(label.trim().as_bytes())).or_insert(value);
        }
    }

    /// UM prints `u64::MAX` for a counter that has no sample yet.
    fn get(&self, label: &str) -> Option<u64> {
        self.counters.get(&xxh3_64(label.as_bytes())).copied().filter(|&value| value != u64::MAX)
    }

    pub fn publisher(&self) -> Publisher {
        Publisher {
            application: self.application.clone(),
            recorded: self.recorded.clone(),
            originals: self.get("LBT-RM datagrams sent"),
            retransmissions: self.get("LBT-RM retransmission datagrams sent"),
            nak_packets: self.get("LBT-RM NAK packets received"),
            naks: self.get("LBT-RM NAKs received"),
            naks_ignored: self.get("LBT-RM NAKs ignored"),
            naks_shed: self.get("LBT-RM NAKs shed"),
            naks_rx_delay: self.get("LBT-RM NAKs ignored (retransmit delay)"),
        }
    }

    pub fn subscriber(&self) -> Subscriber {
        let lost = self.get("Lost LBT-RM datagrams detected");
        let passed = self.get("LBT-RM datagrams unrecoverable (window advance)");
        let expired = self.get("LBT-RM datagrams unrecoverable (NAK generation expiration)");
        let seconds = |label| self.get(label).filter(|_| lost != Some(0)).map(|ms| ms as f64 / 1e3);
        Subscriber {
            application: self.application.clone(),
            recorded: self.recorded.clone(),
            receiver: None,
            matched_by: None,
            datagrams: self.get("LBT-RM datagrams received"),
            nak_packets: self.get("LBT-RM NAK packets sent"),
            naks: self.get("LBT-RM NAKs sent"),
            lost,
            unrecovered: passed.zip(expired).map(|(a, b)| a.saturating_add(b)),
            recovery_min_seconds: seconds("Loss recovery minimum time"),
            recovery_max_seconds: seconds("Loss recovery maximum time"),
            messages: self.get("LBT-RM LBM messages received"),
            uninteresting_messages: self
                .get("LBT-RM LBM messages received with uninteresting topic"),
        }
    }
}
