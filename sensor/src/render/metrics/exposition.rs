//! Writes Prometheus's text format. Families are encoded one by one, because the encoder's structs
//! take many times the memory of the text.

use std::fmt::Display;

use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Encoder, TextEncoder};
use sensor_core::report::{Histogram, RECOVERY_BUCKETS};

const BYTES_PER_SERIES: usize = 128;

#[derive(Clone, Default)]
pub struct Labels(Vec<LabelPair>);

impl Labels {
    pub fn of(name: &str, value: impl Display) -> Labels {
        Labels::default().and(name, value)
    }

    pub fn and(&self, name: &str, value: impl Display) -> Labels {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_string());
        Labels(self.0.iter().cloned().chain([pair]).collect())
    }
}

/// The samples of one family.
pub trait Samples<V>: IntoIterator<Item = (Labels, V)> {}
impl<V, T: IntoIterator<Item = (Labels, V)>> Samples<V> for T {}

/// The one sample of a family without labels.
pub fn unlabelled<V>(value: V) -> [(Labels, V); 1] {
    [(Labels::default(), value)]
}

pub struct Exposition(Vec<u8>);

impl Exposition {
    /// Allocates once: a buffer that grows by doubling leaves its old copies in the allocator.
    pub fn with_room_for(series: usize) -> Self {
        Self(Vec::with_capacity(series * BYTES_PER_SERIES))
    }

    pub fn counter(&mut self, name: &str, help: &str, samples: impl Samples<u64>) {
        self.family(name, help, MetricType::COUNTER, samples, |metric, count| {
            let mut counter = proto::Counter::default();
            counter.set_value(count as f64);
            metric.set_counter(counter);
        })
    }

    pub fn gauge(&mut self, name: &str, help: &str, samples: impl Samples<f64>) {
        self.family(name, help, MetricType::GAUGE, samples, |metric, value| {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        })
    }

    pub fn histogram<'a>(&mut self, name: &str, help: &str, samples: impl Samples<&'a Histogram>) {
        self.family(name, help, MetricType::HISTOGRAM, samples, |metric, histogram| {
            metric.set_histogram(cumulative(histogram));
        })
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    fn family<V>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        samples: impl Samples<V>,
        set_value: impl Fn(&mut Metric, V),
    ) {
        let to_metric = |(labels, value): (Labels, V)| {
            let mut metric = Metric::from_label(labels.0);
            set_value(&mut metric, value);
            metric
        };
        let metrics: Vec<Metric> = samples.into_iter().map(to_metric).collect();
        // The encoder refuses a family without samples.
        if metrics.is_empty() {
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.set_metric(metrics);
        TextEncoder::new().encode(&[family], &mut self.0).expect("it has a name and samples");
    }
}

/// The encoder adds the `+Inf` bucket.
fn cumulative(histogram: &Histogram) -> proto::Histogram {
    let mut so_far = 0;
    let buckets = RECOVERY_BUCKETS.into_iter().zip(histogram.counts).map(|(bound, count)| {
        so_far += count;
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(so_far);
        bucket
    });
    let mut result = proto::Histogram::default();
    result.set_bucket(buckets.collect());
    result.set_sample_count(histogram.counts.iter().sum());
    result.set_sample_sum(histogram.sum.as_secs_f64());
    result
}
