//! `/metrics`, for Prometheus.
//!
//! A broker reports the partitions that it leads and the clients that are connected to it, so the
//! series of all brokers add up. Only `nsq_cluster_*` is the same on all.

mod placement;
mod process;
mod sheet;
mod tally;
mod traffic;

use tokio::task::block_in_place;

use self::sheet::Sheet;
pub(super) use self::tally::Tally;
use super::{Call, Reply};
use crate::{broker::Broker, meters::METERS, peer::survey::Usage, replicas::survey};

pub(super) async fn scrape(call: &Call<'_>) -> Reply {
    let broker = call.broker;
    // Held from before the survey, so that two scrapes are counted in the order of their figures.
    let mut tally = broker.http.tally.lock().await;
    block_in_place(|| {
        let (survey, view) = (survey(broker, None), broker.store.view());
        let mut sheet = Sheet::default();
        write_broker(&mut sheet, broker, survey.usage);
        process::write(&mut sheet, broker.started_at);
        METERS.collectors().into_iter().for_each(|collector| sheet.collect(collector));
        placement::write(&mut sheet, &broker.me, &view, &survey.led);
        *tally = tally.next(&view, survey);
        traffic::write(&mut sheet, &tally);
        Reply::Document("text/plain; version=0.0.4; charset=utf-8", sheet.text().into())
    })
}

fn write_broker(sheet: &mut Sheet, broker: &Broker, usage: Usage) {
    sheet.family(
        ("nsq_build_info", "Always 1."),
        ["broker", "version"],
        [([broker.me.as_str(), env!("CARGO_PKG_VERSION")], 1.)],
    );
    sheet.family(
        ("nsq_clients", "Clients connected over TCP."),
        ["role"],
        [(["consumer"], usage.consumers as f64), (["producer"], usage.producers as f64)],
    );
    for (name, help, value) in [
        ("nsq_disk_size_bytes", "The size of the data's file system.", usage.disk_total_bytes),
        ("nsq_disk_free_bytes", "What is free of it.", usage.disk_free_bytes),
        ("nsq_disk_log_bytes", "What this broker's replicas take of it.", usage.log_bytes),
        (
            "nsq_disk_refusing",
            "1 while the disk is so full that the largest backlogs take no publishes.",
            usage.refuses_publishes.into(),
        ),
        (
            "nsq_metadata_connected",
            "0 while etcd is out of reach.",
            usage.metadata_connected.into(),
        ),
        (
            "nsq_awaiting_recovery",
            "1 while all is stopped because etcd has lost data.",
            usage.awaits_recovery.into(),
        ),
        ("nsq_peers", "Other brokers that this one hears.", broker.links.all().len() as u64),
    ] {
        sheet.single(name, help, value as f64);
    }
}
