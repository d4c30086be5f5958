//! How a stream opens. An address may have passed to another broker, even of another cluster, so
//! the dialler says whom it means.

use std::ops::RangeInclusive;

use nsq_cluster::BrokerId;
use nsq_partition::Lane;
use tonic::{Status, metadata::MetadataMap};

use crate::broker::Broker;

/// The versions that this build speaks. New fields and kinds of frame need no new version. A build
/// that adds one must still speak the one before, or no rolling upgrade can reach it.
const PROTOCOLS: RangeInclusive<u32> = 1..=1;

fn expected<'a>(broker: &'a Broker, to: &'a BrokerId) -> [(&'static str, &'a str); 2] {
    [("nsq-cluster", &broker.cluster_uid), ("nsq-to", to.as_str())]
}

pub fn write(broker: &Broker, to: &BrokerId, lane: Lane, headers: &mut MetadataMap) {
    let lane = if lane == Lane::Live { "live" } else { "catch-up" };
    let ours = [("nsq-from", broker.me.as_str()), ("nsq-lane", lane)];
    for (key, value) in expected(broker, to).into_iter().chain(ours) {
        headers.insert(key, value.parse().expect("the store accepts only plain names"));
    }
    headers.insert("nsq-protocol", (*PROTOCOLS.start()).into());
    headers.insert("nsq-newest-protocol", (*PROTOCOLS.end()).into());
}

pub fn read(broker: &Broker, headers: &MetadataMap) -> Result<(BrokerId, Lane), Status> {
    let header = |key| headers.get(key).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let refusal = |problem: String| {
        tracing::debug!(from = header("nsq-from"), problem, "refused a broker");
        Status::failed_precondition(problem)
    };
    let oldest = header("nsq-protocol").parse().unwrap_or(0);
    let newest = header("nsq-newest-protocol").parse().unwrap_or(oldest);
    if oldest > *PROTOCOLS.end() || newest < *PROTOCOLS.start() {
        return Err(refusal(format!(
            "the protocol versions are {PROTOCOLS:?} here, and {oldest}..={newest} there; upgrade \
             through the releases in between"
        )));
    }
    for (key, ours) in expected(broker, &broker.me) {
        if header(key) != ours {
            return Err(refusal(format!("{key} is {ours:?} here, not {:?}", header(key))));
        }
    }
    let lane = if header("nsq-lane") == "live" { Lane::Live } else { Lane::CatchUp };
    Ok((BrokerId::new(header("nsq-from")), lane))
}
