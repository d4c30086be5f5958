//! One timer for all replicas: it measures the disk, lets go of old segments and rests idle logs.

use std::{sync::Arc, time::Duration};

use nsq_partition::Pressure;
use tokio::{
    task::block_in_place,
    time::{Instant, timeout},
};

use crate::{broker::Broker, data::DiskReport};

const CALM: Duration = Duration::from_secs(5);
/// Each sweep frees at most one stretch of each log.
const UNDER_PRESSURE: Duration = Duration::from_millis(200);

pub async fn sweep(broker: Arc<Broker>) {
    let mut rest_at = Instant::now() + CALM;
    loop {
        let rest = Instant::now() >= rest_at;
        if rest {
            rest_at = Instant::now() + CALM;
        }
        let pause = match block_in_place(|| sweep_once(&broker, rest)) {
            Pressure::None => CALM,
            Pressure::Some => 5 * UNDER_PRESSURE,
            Pressure::Critical => UNDER_PRESSURE,
        };
        timeout(pause, broker.space.changed.notified()).await.ok();
    }
}

fn sweep_once(broker: &Broker, rest: bool) -> Pressure {
    let hosts = broker.replicas.all();
    let sizes = hosts.iter().map(|host| host.sizes());
    let (log_bytes, largest_backlog) =
        sizes.fold((0, 0), |(sum, most), (bytes, unread)| (sum + bytes, unread.max(most)));
    let own = broker.space.measure(log_bytes, largest_backlog);
    let before = broker.links.report_disk(own);
    match (before.backlog_limit, own.backlog_limit) {
        (None, Some(_)) => {
            tracing::warn!("the disk is nearly full; the largest backlogs take no publishes")
        }
        (Some(_), None) => tracing::info!("the disk has room again"),
        _ => {}
    }
    hosts.iter().for_each(|host| host.tidy(own, rest));
    broker.links.all().iter().map(|link| link.disk()).fold(own, DiskReport::worst).pressure
}
