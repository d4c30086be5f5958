//! Percentiles of the time from publish to FIN.

use nsq_cluster::{ChannelName, TopicName};
use serde::Serialize;

use crate::broker::Broker;

#[derive(Default, Serialize)]
pub(super) struct Latency {
    count: u64,
    /// `None` unless some were asked for.
    pub percentiles: Option<Vec<Percentile>>,
}

#[derive(Serialize)]
pub(super) struct Percentile {
    pub quantile: f64,
    /// In nanoseconds.
    pub value: u64,
}

impl Latency {
    /// Has the replicas start measuring, if any percentile was asked for.
    pub fn enable(broker: &Broker) {
        let options = &broker.options;
        if !options.e2e_processing_latency_percentile.is_empty() {
            broker.replicas.latencies.enable(options.e2e_processing_latency_window_time);
        }
    }

    pub fn of<'a>(
        broker: &Broker,
        topic: &TopicName,
        channels: impl IntoIterator<Item = &'a ChannelName>,
    ) -> Self {
        let each = channels.into_iter().filter_map(|it| broker.replicas.latencies.of(topic, it));
        let Some(all) = each.reduce(|sum, one| sum + one) else { return Self::default() };
        let percentiles = (broker.options.e2e_processing_latency_percentile.iter())
            .map(|&quantile| Percentile { quantile, value: all.value_at_quantile(quantile) });
        Self { count: all.len(), percentiles: Some(percentiles.collect()) }
    }
}
