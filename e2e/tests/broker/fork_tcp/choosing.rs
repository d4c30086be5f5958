//! `desired_tag` and `ext_filter`.

use anyhow::{Context, Result};
use nsq_e2e::{Backlog, Broker, with_body, with_header};
use serde_json::json;

use super::{consumer, strings, tagged};
use crate::{LONE, broker_with, receive_exactly};

const SUB: &str = "SUB orders billing 0";

#[test]
fn a_tag_goes_to_its_consumer_or_else_to_an_untagged_one_and_blocks_nothing() -> Result<()> {
    let broker = broker_with(LONE)?;
    let reply = broker.connect()?.negotiate(json!({"desired_tag": "red"}), None)?;
    assert_eq!(reply["desired_tag"], "red");
    let mut red = consumer(&broker, json!({"desired_tag": "red"}), SUB)?;
    let mut producer = broker.connect()?;
    producer.call("PUB_EXT orders", tagged("blue", "blue"))?;
    producer.publish("orders", "untagged")?;
    producer.call("PUB_EXT orders", tagged("red", "red"))?;
    receive_exactly(&mut red, &strings(["red"]))?;

    let mut untagged = consumer(&broker, json!({}), SUB)?;
    producer.call("PUB_EXT orders", tagged("red", "red again"))?;
    receive_exactly(&mut untagged, &strings(["blue", "untagged"]))?;
    receive_exactly(&mut red, &strings(["red again"])).map(drop)
}

#[test]
fn each_type_of_filter_passes_its_messages_and_an_invalid_one_passes_all() -> Result<()> {
    let broker = broker_with(LONE)?;
    let simple = |kind, data| json!({"type": kind, "filter_ext_key": "city", "filter_data": data});
    let list = |word| {
        let size = json!({"filter_ext_key": "box.size", "filter_data": "L"});
        json!({"type": 4, "filter_ext_key": word, "filter_data_list": [simple(0, "oslo"), size]})
    };
    let all = ["oslo", "osaka", "rome", "bare"];
    let cases: [(_, &[&str]); 9] = [
        (simple(1, "oslo"), &["oslo"]),
        (simple(2, "^os.k"), &["osaka"]),
        (simple(3, "os*"), &["oslo", "osaka"]),
        (list("any"), &["oslo", "rome"]),
        (list("all"), &["oslo"]),
        (
            json!({"type": 1, "inverse": true, "filter_ext_key": "city", "filter_data": "oslo"}),
            &all[1..],
        ),
        (json!({"type": 1, "filter_ext_key": null, "filter_data": null}), &all),
        (simple(2, "("), &all),
        (json!("nonsense"), &all),
    ];
    let subscribe =
        |n, filter| consumer(&broker, json!({"ext_filter": filter}), &format!("SUB orders c{n} 0"));
    let consumers = cases.iter().enumerate().map(|(n, (filter, _))| subscribe(n, filter));
    let consumers = consumers.collect::<Result<Vec<_>>>()?;
    let mut producer = broker.connect()?;
    for (city, size) in [("oslo", "L"), ("osaka", "S"), ("rome", "L")] {
        producer.call(
            "PUB_EXT orders",
            with_header(json!({"city": city, "box": {"size": size}}), city),
        )?;
    }
    producer.publish("orders", "bare")?;

    for ((filter, wanted), mut client) in cases.iter().zip(consumers) {
        let wanted: Vec<_> = wanted.iter().map(ToString::to_string).collect();
        receive_exactly(&mut client, &wanted).with_context(|| filter.to_string())?;
    }
    broker.http().await_backlog(crate::NewTopic { channel: "c0", ..LONE }, Backlog::default())
}

#[test]
fn tags_and_filters_are_ignored_if_neither_topic_nor_client_has_headers() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let mut producer = broker.connect()?;
    producer.command("INTERNAL_CREATE_TOPIC orders 0 false")?;
    producer.expect_ok()?;
    let filter = json!({"type": 1, "filter_ext_key": "a", "filter_data": "b"});
    let mut client = broker.connect()?;
    client.identify(json!({"desired_tag": "red", "ext_filter": filter}))?;
    client.subscribe_with(SUB, 1)?;
    producer.publish("orders", "kept")?;
    receive_exactly(&mut client, &strings(["kept"])).map(drop)
}

#[test]
fn an_oversized_tag_or_pattern_is_refused() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let regex = |data: String| json!({"ext_filter": {"type": 2, "filter_ext_key": "a", "filter_data": data}});
    for settings in [
        json!({"desired_tag": "t".repeat(101)}),
        regex("a".repeat(5000)),
        regex("(a{999}){999}".into()),
    ] {
        let mut client = broker.connect()?;
        client.send(with_body("IDENTIFY", settings.to_string()))?;
        client.expect_fatal("E_BAD_BODY")?;
    }
    Ok(())
}
