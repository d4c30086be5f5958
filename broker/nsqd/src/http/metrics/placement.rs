//! The series of replicas and of the cluster as a whole.

use std::collections::BTreeMap;

use nsq_cluster::{BrokerId, View};

use super::Sheet;
use crate::{http::overview::Condition, peer::survey::Led};

pub(super) fn write(sheet: &mut Sheet, me: &BrokerId, view: &View, led: &[Led]) {
    let (mut conditions, mut replicas, mut out_of_sync) = (BTreeMap::<_, f64>::new(), 0., 0.);
    for found in view.topics.values() {
        for partition in &found.partitions {
            *conditions.entry(Condition::of(view, &found.topic, partition)).or_default() += 1.;
            if partition.holders().any(|holder| holder == me) {
                replicas += 1.;
                out_of_sync += f64::from(partition.in_sync().all(|member| member != me));
            }
        }
    }
    let states = [
        ("ok", Condition::Ok),
        ("moving", Condition::Moving),
        ("under_replicated", Condition::UnderReplicated),
        ("unavailable", Condition::Unavailable),
    ];
    sheet.family(
        ("nsq_cluster_partitions", "All the cluster's partitions, each in its worst state."),
        ["state"],
        states.map(|(label, state)| ([label], conditions.get(&state).copied().unwrap_or(0.))),
    );
    let brokers = |live| {
        view.brokers.values().filter(|it| it.live == live && (live || !it.marks.draining)).count()
    };
    sheet.family(
        ("nsq_cluster_brokers", "All the cluster's brokers, but those that have left it."),
        ["state"],
        [(["live"], brokers(true) as f64), (["down"], brokers(false) as f64)],
    );
    sheet.single("nsq_led_partitions", "Partitions that this broker leads.", led.len() as f64);
    sheet.single("nsq_replicas", "Replicas that this broker holds or is to hold.", replicas);
    sheet.single("nsq_replicas_out_of_sync", "Those of them that are not in sync.", out_of_sync);

    let mut lags = BTreeMap::<_, f64>::new();
    for (follower, bytes) in led.iter().flat_map(|led| &led.lags) {
        *lags.entry([follower.as_str()]).or_default() += *bytes as f64;
    }
    let help = "What a follower has yet to store of the partitions that this broker leads.";
    sheet.family(("nsq_replica_lag_bytes", help), ["follower"], lags);
}
