//! How a stream opens. An address may have passed to another broker, even of another cluster, so
//! the dialler says whom it means.

use nsq_cluster::BrokerId;
use nsq_partition::Lane;
use tonic::{Status, metadata::MetadataMap};

use crate::broker::Broker;

/// Rises when a change cannot be made by adding fields.
const PROTOCOL: &str = "1";

fn expected<'a>(broker: &'a Broker, to: &'a BrokerId) -> [(&'static str, &'a str); 3] {
    [("nsq-protocol", PROTOCOL), ("nsq-cluster", &broker.cluster_uid), ("nsq-to", to.as_str())]
}

pub fn write(broker: &Broker, to: &BrokerId, lane: Lane, headers: &mut MetadataMap) {
    let lane = if lane == Lane::Live { "live" } else { "catch-up" };
    let ours = [("nsq-from", broker.me.as_str()), ("nsq-lane", lane)];
    for (key, value) in expected(broker, to).into_iter().chain(ours) {
        headers.insert(key, value.parse().expect("the store accepts only plain names"));
    }
}

pub fn read(broker: &Broker, headers: &MetadataMap) -> Result<(BrokerId, Lane), Status> {
    let header = |key| headers.get(key).and_then(|value| value.to_str().ok()).unwrap_or_default();
    for (key, ours) in expected(broker, &broker.me) {
        if header(key) != ours {
            let problem = format!("{key} is {ours:?} here, not {:?}", header(key));
            return Err(Status::failed_precondition(problem));
        }
    }
    let lane = if header("nsq-lane") == "live" { Lane::Live } else { Lane::CatchUp };
    Ok((BrokerId::new(header("nsq-from")), lane))
}
