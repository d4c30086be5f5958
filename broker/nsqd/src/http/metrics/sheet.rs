//! The metrics of one scrape.

use prometheus::{
    TextEncoder,
    core::Collector,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

#[derive(Default)]
pub(super) struct Sheet(Vec<MetricFamily>);

impl Sheet {
    pub fn single(&mut self, name: &str, help: &str, value: f64) {
        self.family((name, help), [], [([], value)]);
    }

    /// A counter if its name ends in `_total`, and otherwise a gauge.
    pub fn family<'a, const N: usize>(
        &mut self,
        (name, help): (&str, &str),
        labels: [&str; N],
        samples: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) {
        let is_counter = name.ends_with("_total");
        let metric = |(values, value): ([&str; N], f64)| {
            let mut metric = Metric::from_label(labels.into_iter().zip(values).map(pair).collect());
            if is_counter {
                let mut counter = Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                let mut gauge = Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
            metric
        };
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
        family.set_metric(samples.into_iter().map(metric).collect());
        self.0.extend(Some(family).filter(|it| !it.get_metric().is_empty()));
    }

    pub fn collect(&mut self, collector: &dyn Collector) {
        self.0.extend(collector.collect());
    }

    pub fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.0).expect("every family has a name and a sample")
    }
}

fn pair((name, value): (&str, &str)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}
