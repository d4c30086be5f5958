//! `/stats` as the fork's tools ask for it.

use anyhow::Result;
use nsq_e2e::{NewTopic, expect_fields};
use serde_json::json;

use crate::{LONE, broker_with, field_of_each};

#[test]
fn each_partition_has_an_entry_whose_depth_includes_what_is_in_flight() -> Result<()> {
    let topic = NewTopic { partitions: 2, ..LONE };
    let broker = broker_with(topic)?;
    broker.http().post("/mpub?topic=orders&partition=1", b"a\nb\nc")?.success()?;
    let mut consumer = broker.consumer(topic, 1)?;
    consumer.message()?;

    let all = broker.http().read("/stats?format=json&leaderOnly=true")?;
    assert_eq!(field_of_each(&all["topics"], "topic_partition"), ["0", "1"]);
    let wanted = json!({"topic_full_name": "orders-1", "is_leader": true, "message_count": 3});
    expect_fields(&all["topics"][1], wanted)?;
    let wanted = json!({"depth": 3, "backlogs": 3, "in_flight_count": 1, "client_num": 0});
    expect_fields(&all["topics"][1]["channels"][0], wanted)?;
    expect_fields(&all["topics"][0]["channels"][0], json!({"client_num": 1, "clients": []}))?;

    assert_eq!(broker.http().read("/message/historystats")?["hourly_pub_size"], json!([]));

    let one = broker.http().read("/stats?format=json&topic=orders&partition=0")?;
    assert_eq!(field_of_each(&one["topics"], "topic_partition"), ["0"]);
    assert_eq!(one["topics"][0]["channels"][0]["clients"][0]["in_flight_count"], 1);
    expect_fields(&broker.http().channel_stats(topic)?, json!({"depth": 2, "client_count": 1}))
}
