//! Counts of DATA, NAKs and NCFs.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct DataCounts {
    pub originals: u64,
    pub retransmissions: u64,
    /// Originals that the sensor itself never saw.
    pub unseen: u64,
    /// Originals that IP split into fragments.
    pub fragmented: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct NakCounts {
    pub packets: u64,
    pub sequence_numbers: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NcfCounts {
    pub packets: u64,
    pub sequence_numbers: u64,
    /// Sequence numbers, by [`NcfReason`].
    #[serde(serialize_with = "by_ncf_reason", deserialize_with = "from_ncf_reasons")]
    #[schema(value_type = std::collections::BTreeMap<String, u64>)]
    pub by_reason: [u64; NcfReason::ALL.len()],
}

fn by_ncf_reason<S: Serializer>(counts: &[u64; 4], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(NcfReason::ALL.map(NcfReason::name).into_iter().zip(counts))
}

fn from_ncf_reasons<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[u64; 4], D::Error> {
    let counts = std::collections::BTreeMap::<String, u64>::deserialize(deserializer)?;
    Ok(NcfReason::ALL.map(|reason| counts.get(reason.name()).copied().unwrap_or_default()))
}

/// In the order of the codes on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NcfReason {
    NoRetry,
    Ignored,
    RxDelay,
    Shed,
}

names!(NcfReason: NoRetry = "no_retry", Ignored = "ignored", RxDelay = "rx_delay", Shed = "shed");

impl NcfReason {
    /// An unknown code promises no retransmission, like `NoRetry`.
    pub fn from_code(code: u8) -> Self {
        *Self::ALL.get(usize::from(code)).unwrap_or(&Self::NoRetry)
    }
}

/// Figures of the sliding window that alerts look at.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Recent {
    /// Sequence numbers in NAKs.
    pub naks: u64,
    /// Sequence numbers in NCFs.
    pub ncfs: u64,
    pub recoveries: u64,
    /// Recoveries slower than `alerts.slow_recovery`.
    pub slow_recoveries: u64,
}

impl Recent {
    /// Replaces each figure by `operation` of it and the same figure of `other`.
    #[inline(always)]
    pub fn combine(&mut self, other: Recent, operation: fn(u64, u64) -> u64) {
        self.naks = operation(self.naks, other.naks);
        self.ncfs = operation(self.ncfs, other.ncfs);
        self.recoveries = operation(self.recoveries, other.recoveries);
        self.slow_recoveries = operation(self.slow_recoveries, other.slow_recoveries);
    }

    pub fn ncf_ratio(&self) -> Option<f64> {
        (self.naks > 0).then(|| self.ncfs as f64 / self.naks as f64)
    }
}
