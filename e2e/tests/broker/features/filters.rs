use anyhow::Result;
use nsq_e2e::{Backlog, NewTopic};
use serde_json::json;

use super::{lose_leader, post, publish_with_header, strings};
use crate::{REPLICATED, cluster_with, receive_exactly};

#[test]
fn a_channel_gets_what_its_filter_names_before_and_after_failover() -> Result<()> {
    let mut cluster = cluster_with(REPLICATED)?;
    let [paid, european] = ["paid", "european"].map(|channel| NewTopic { channel, ..REPLICATED });
    [paid, european].into_iter().try_for_each(|channel| cluster[0].create_topic(channel))?;
    post(
        &cluster[0],
        "/channel/config?topic=orders&channel=paid&filter_tags=paid%20%7C%7C%20refunded",
        "",
    )?;
    let both = "filter_tags=paid&filter_header.region=eu%7C%7Cuk";
    post(&cluster[0], &format!("/channel/config?topic=orders&channel=european&{both}"), "")?;
    let publish = |broker, round: &str| {
        for (tag, region) in [("paid", "eu"), ("paid", "us"), ("refunded", "uk"), ("opened", "eu")]
        {
            let header = json!({"##client_dispatch_tag": tag, "region": region});
            publish_with_header(broker, &header, &format!("{round} {tag} {region}"))?;
        }
        post(broker, "/pub?topic=orders", &format!("{round} bare"))
    };
    publish(&cluster[0], "1")?;

    let survivor = lose_leader(&mut cluster, REPLICATED)?;
    let broker = &cluster[survivor];
    for (tag, region) in [("paid", "uk"), ("opened", "uk")] {
        let header = json!({"##client_dispatch_tag": tag, "region": region});
        publish_with_header(broker, &header, &format!("2 {tag} {region}"))?;
    }

    let wanted = strings(&["1 paid eu", "1 paid us", "1 refunded uk", "2 paid uk"]);
    receive_exactly(&mut broker.consumer(paid, 1)?, &wanted)?;
    receive_exactly(&mut broker.consumer(european, 1)?, &strings(&["1 paid eu", "2 paid uk"]))?;
    assert_eq!(broker.consumer(REPLICATED, 10)?.take(7)?.len(), 7);
    cluster[cluster.leader(REPLICATED, 0)?].http().await_backlog(european, Backlog::default())
}
