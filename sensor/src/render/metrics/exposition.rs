//! Writes Prometheus's text format. Samples are encoded a few at a time, because the encoder's
//! structs take many times the memory of the text.

use std::fmt::Display;
use std::io::{self, Write};

use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Encoder, TextEncoder};
use sensor_core::report::{Histogram, RECOVERY_BUCKETS};

const SAMPLES_AT_ONCE: usize = 64;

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

pub struct Exposition<'a> {
    out: &'a mut dyn Write,
    /// Nothing is written after an error.
    result: io::Result<()>,
}

impl<'out> Exposition<'out> {
    pub fn new(out: &'out mut dyn Write) -> Self {
        Self { out, result: Ok(()) }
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

    pub fn finish(self) -> io::Result<()> {
        self.result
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
        let mut metrics = samples.into_iter().map(to_metric).peekable();
        let (mut family, mut text) = (MetricFamily::default(), Vec::new());
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        // The encoder starts each call with a HELP and a TYPE line. A family may have only one pair.
        let mut repeated_lines = 0;
        while self.result.is_ok() && metrics.peek().is_some() {
            family.set_metric(metrics.by_ref().take(SAMPLES_AT_ONCE).collect());
            text.clear();
            let encoded = TextEncoder::new().encode(std::slice::from_ref(&family), &mut text);
            encoded.expect("it has a name and samples");
            let new_lines = text.splitn(repeated_lines + 1, |&byte| byte == b'\n').last();
            self.result = self.out.write_all(new_lines.unwrap_or_default());
            repeated_lines = 2;
        }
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
