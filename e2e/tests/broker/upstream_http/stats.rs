//! `/stats` beyond the counts of messages.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nsq_e2e::{Broker, Client, eventually, expect_fields, numbered};
use serde_json::json;

use crate::{LONE, QUIET, broker_with};

fn producer(broker: &Broker, hostname: &str) -> Result<Client> {
    let mut client = broker.connect()?;
    client.identify(json!({"client_id": "till", "hostname": hostname, "user_agent": "shop/2"}))?;
    client.publish_each("orders", &numbered("m", 3))?;
    client.publish("refunds", "r")?;
    Ok(client)
}

#[test]
fn producers_and_memory_are_listed_unless_they_are_left_out() -> Result<()> {
    let broker = broker_with(LONE)?;
    let (http, producer) = (broker.http(), producer(&broker, "till.example")?);
    let _consumer = broker.consumer(LONE, 0)?;

    let all = http.read("/stats?format=json")?;
    let counts = json!([{"topic": "orders", "count": 3}, {"topic": "refunds", "count": 1}]);
    let wanted = json!({"client_id": "till", "tls": false, "pub_counts": counts});
    expect_fields(&all["producers"][0], wanted)?;
    assert!(all["memory"]["heap_in_use_bytes"].as_u64() > Some(100_000), "{all}");
    let one = http.read("/stats?format=json&topic=refunds")?;
    assert_eq!(one["producers"][0]["pub_counts"], json!([counts[1]]));

    let lean = http.read("/stats?format=json&include_clients=false&include_mem=false")?;
    expect_fields(&lean, json!({"memory": null, "producers": []}))?;
    expect_fields(&lean["topics"][0]["channels"][0], json!({"client_count": 1, "clients": []}))?;
    drop(producer);
    eventually("the producer is gone", || {
        expect_fields(&http.read("/stats?format=json")?, json!({"producers": []}))
    })
}

#[test]
fn the_text_has_upstreams_columns_and_a_clients_words_stay_on_their_line() -> Result<()> {
    let broker = broker_with(LONE)?;
    let _producer = producer(&broker, "two\nlines")?;
    broker.http().order("/channel/pause?topic=orders&channel=billing")?;

    let text = broker.http().get("/stats")?.success()?.body;
    let wanted = [
        "\nHealth: OK\n\nMemory:\n   heap_objects             \t0\n",
        "\nTopics:\n   [orders         ] depth: 0     be-depth: 0     msgs: 3        e2e%: \n",
        "\n   *P [billing                  ] depth: 3     be-depth: 3     inflt: 0    def: 0    \
         re-q: 0     timeout: 0     msgs: 3        e2e%: \n",
        "\nProducers:\n   [V2 two\\nlines:",
        " shop/2] msgs: 4        topics: orders=3,refunds=1 connected: ",
    ];
    for part in wanted {
        ensure!(text.contains(part), "no {part:?} in\n{text}");
    }
    Ok(())
}

#[test]
fn percentiles_cover_the_time_from_publish_to_finish() -> Result<()> {
    let broker = Broker::lone(&["--e2e-processing-latency-percentile=0.5,1.0"])?;
    let (started, bodies) = (Instant::now(), numbered("m", 4));
    let mut consumer = broker.consumer(LONE, 10)?;
    broker.connect()?.publish_each("orders", &bodies)?;
    let held = consumer.take(4)?;
    consumer.expect_silence(QUIET)?;
    held.iter().try_for_each(|message| consumer.finish(message))?;

    let http = broker.http();
    let latency = eventually("all are counted", || {
        let latency = http.channel_stats(LONE)?["e2e_processing_latency"].take();
        expect_fields(&latency, json!({"count": 4})).map(|()| latency)
    })?;
    for (index, quantile) in [0.5, 1.0].into_iter().enumerate() {
        let percentile = &latency["percentiles"][index];
        let value = Duration::from_nanos(percentile["value"].as_u64().unwrap_or(0));
        assert_eq!(percentile["quantile"], quantile);
        assert!((QUIET..started.elapsed().mul_f64(1.02)).contains(&value), "{latency}");
    }
    assert_eq!(http.topic_stats("orders")?["e2e_processing_latency"], latency);
    Ok(())
}
