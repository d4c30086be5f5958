//! The broker's HTTP port.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use anyhow::Result;
use nsq_e2e::{Backlog, Broker, NewTopic, PATIENCE, batch, numbered};
use serde_json::json;

use crate::{LONE, broker_with, field_of_each, texts};

#[test]
fn ping_and_info_describe_the_broker() -> Result<()> {
    let broker = Broker::lone(&[])?;
    assert_eq!(broker.http().get("/ping")?.success()?.body, "OK");
    assert_eq!(broker.lookup().get("/ping")?.success()?.body, "OK");

    let info = broker.http().v1().get("/info")?.success()?.json()?;
    assert_eq!(info["broadcast_address"], broker.ip().to_string());
    assert_eq!(info["tcp_port"], broker.tcp_address().port());
    assert_eq!(info["http_port"], broker.http().address().port());
    assert!(info["hostname"].is_string() && info["start_time"].is_u64(), "{info}");
    // Clients compare versions, and need one that starts with a number.
    let version = info["version"].as_str().unwrap_or_default();
    assert!(version.starts_with(|first: char| first.is_ascii_digit()), "{info}");
    assert_eq!(broker.lookup().v1().get("/info")?.json()?["version"], version);
    Ok(())
}

#[test]
fn json_is_bare_for_v1_callers_and_also_wrapped_for_others() -> Result<()> {
    let broker = broker_with(LONE)?;
    let routes = [
        (broker.http(), "/info", "tcp_port"),
        (broker.http(), "/stats?format=json", "topics"),
        (broker.lookup(), "/info", "version"),
        (broker.lookup(), "/lookup?topic=orders", "producers"),
        (broker.lookup(), "/topics", "topics"),
        (broker.lookup(), "/channels?topic=orders", "channels"),
        (broker.lookup(), "/nodes", "producers"),
    ];
    for (http, path, key) in routes {
        let responses = [http.clone().v1().get(path)?.success()?, http.get(path)?.success()?];
        for response in &responses {
            assert_eq!(response.headers["content-type"], "application/json; charset=utf-8");
            assert_eq!(response.headers["x-nsq-content-type"], "nsq; version=1.0");
        }
        let (bare, both) = (responses[0].json()?, responses[1].json()?);
        assert!(!bare[key].is_null() && bare.get("data").is_none(), "{path}: {bare}");
        assert_eq!((&both[key], &both["data"][key]), (&bare[key], &bare[key]), "{path}");
        assert_eq!((&both["status_code"], &both["status_txt"]), (&json!(200), &json!("OK")));
    }
    Ok(())
}

#[test]
fn errors_keep_their_status_in_both_forms() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let path = "/lookup?topic=missing";
    let bare = broker.lookup().v1().get(path)?.with_status(404)?.json()?;
    assert_eq!(bare, json!({"message": "TOPIC_NOT_FOUND"}));

    let both = broker.lookup().get(path)?.with_status(404)?.json()?;
    let code = "TOPIC_NOT_FOUND";
    assert_eq!(
        both,
        json!({"message": code, "status_code": 404, "status_txt": code, "data": null})
    );

    for http in [broker.http(), broker.lookup()] {
        http.get("/no-such-route")?.refused(404, "NOT_FOUND")?;
        http.get("/topic/create?topic=t")?.refused(405, "METHOD_NOT_ALLOWED")?;
    }
    Ok(())
}

#[test]
fn pub_and_mpub_create_the_topic_and_publish() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let requests = [
        ("/pub?topic=orders", b"one\nmessage".to_vec()),
        ("/mpub?topic=orders", b"a\n\nb\n".to_vec()),
        ("/mpub?topic=orders&binary=false", b"c\nd".to_vec()),
        ("/mpub?topic=orders&binary=true", batch(&["e\nf", "g"])),
    ];
    for (path, body) in requests {
        assert_eq!(broker.http().post(path, &body)?.success()?.body, "OK");
    }

    let received = texts(&broker.consumer(LONE, 10)?.take(7)?);
    assert_eq!(received, ["one\nmessage", "a", "b", "c", "d", "e\nf", "g"]);
    Ok(())
}

#[test]
fn a_deferred_message_enters_the_depth_when_due_with_no_consumer_attached() -> Result<()> {
    let broker = broker_with(LONE)?;
    let published = Instant::now();
    broker.http().post("/pub?topic=orders&defer=3600000", b"next hour")?.success()?;
    broker.http().post("/pub?topic=orders&defer=1000", b"soon")?.success()?;

    broker.http().await_backlog(LONE, Backlog { depth: 1, in_flight: 0, deferred: 1 })?;
    assert!(published.elapsed() >= Duration::from_secs(1), "it was counted before it was due");
    Ok(())
}

#[test]
fn bad_requests_are_refused_and_publish_nothing() -> Result<()> {
    let broker = Broker::lone(&["--max-msg-size=100", "--max-body-size=300"])?;
    broker.create_topic(LONE)?;
    let binary = "/mpub?topic=orders&binary=true";
    let cases: [(&str, Vec<u8>, u16, &str); _] = [
        ("/pub", "x".into(), 400, "MISSING_ARG_TOPIC"),
        ("/pub?topic=a%2Fb", "x".into(), 400, "INVALID_TOPIC"),
        ("/pub?topic=orders&key=5%", "x".into(), 400, "INVALID_REQUEST"),
        ("/pub?topic=orders", "".into(), 400, "MSG_EMPTY"),
        ("/pub?topic=orders", vec![b'x'; 101], 413, "MSG_TOO_BIG"),
        ("/pub?topic=orders&defer=soon", "x".into(), 400, "INVALID_DEFER"),
        ("/pub?topic=orders&defer=", "x".into(), 400, "INVALID_DEFER"),
        ("/topic/pause?topic=a%2Fb", "".into(), 404, "TOPIC_NOT_FOUND"),
        ("/pub?topic=orders&defer=-1", "x".into(), 400, "INVALID_DEFER"),
        ("/pub?topic=orders&defer=259200001", "x".into(), 400, "INVALID_DEFER"),
        ("/mpub?topic=orders", "x\n".repeat(151).into(), 413, "BODY_TOO_BIG"),
        ("/mpub?topic=orders", format!("good\n{}", "x".repeat(101)).into(), 413, "MSG_TOO_BIG"),
        (binary, vec![0; 4], 413, "BAD_BODY"),
        (binary, vec![0x7f; 4], 413, "BAD_BODY"),
        (binary, batch(&["good", ""]), 413, "BAD_MESSAGE"),
        (binary, batch(&["good", "short"])[..18].into(), 413, "BAD_MESSAGE"),
        ("/topic/create", "".into(), 400, "MISSING_ARG_TOPIC"),
        ("/topic/delete?topic=missing", "".into(), 404, "TOPIC_NOT_FOUND"),
        ("/channel/create?topic=orders", "".into(), 400, "MISSING_ARG_CHANNEL"),
        ("/channel/create?topic=orders&channel=a%20b", "".into(), 400, "INVALID_ARG_CHANNEL"),
        ("/channel/create?topic=missing&channel=c", "".into(), 404, "TOPIC_NOT_FOUND"),
        ("/channel/delete?topic=orders&channel=missing", "".into(), 404, "CHANNEL_NOT_FOUND"),
    ];
    let refuse = |(path, body, status, code): (&str, Vec<u8>, u16, &str)| {
        broker.http().post(path, &body).and_then(|response| response.refused(status, code)).err()
    };
    let wrong: Vec<_> = cases.into_iter().filter_map(refuse).map(|e| format!("{e:#}")).collect();

    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(broker.http().backlog(LONE)?, Backlog::default());
    Ok(())
}

#[test]
fn an_oversized_body_is_refused_before_it_is_sent() -> Result<()> {
    let broker = Broker::lone(&[])?;
    for route in ["pub", "mpub"] {
        let mut socket = TcpStream::connect(broker.http().address())?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let head = "Host: nsqd\r\nContent-Length: 10000000000\r\n\r\n";
        socket.write_all(format!("POST /{route}?topic=t HTTP/1.1\r\n{head}").as_bytes())?;
        let mut status = String::new();
        BufReader::new(socket).read_line(&mut status)?;
        assert!(status.starts_with("HTTP/1.1 413"), "/{route}: {status}");
    }
    Ok(())
}

#[test]
fn stats_count_each_state_of_a_message() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let http = broker.http();
    broker.connect()?.publish_each("orders", &numbered("m", 10))?;
    let topic = http.topic_stats("orders")?;
    assert_eq!((&topic["depth"], &topic["channels"]), (&json!(10), &json!([])));

    let mut consumer = broker.connect()?;
    consumer.identify(json!({"client_id": "worker \"7\"", "user_agent": "test/1"}))?;
    consumer.subscribe("orders", "billing", 4)?;
    let held = consumer.take(4)?;
    consumer.ready(0)?;
    consumer.finish(&held[0])?;
    consumer.requeue(&held[1], Duration::from_secs(3600))?;
    http.await_backlog(LONE, Backlog { depth: 6, in_flight: 2, deferred: 1 })?;

    let (topic, channel) = (http.topic_stats("orders")?, http.channel_stats(LONE)?);
    let client = &channel["clients"][0];
    let fields = [
        (&topic, json!({"depth": 0, "message_count": 10, "paused": false, "led_partitions": [0]})),
        (&channel, json!({"message_count": 10, "requeue_count": 1, "client_count": 1})),
        (client, json!({"client_id": "worker \"7\"", "user_agent": "test/1", "state": 3})),
        (client, json!({"ready_count": 0, "in_flight_count": 2, "message_count": 4})),
        (client, json!({"finish_count": 1, "requeue_count": 1})),
    ];
    for (object, wanted) in fields {
        for (key, value) in wanted.as_object().into_iter().flatten() {
            assert_eq!(&object[key], value, "{key} in {object}");
        }
    }
    // nsqadmin dereferences these.
    assert!(topic["e2e_processing_latency"].is_object(), "{topic}");
    assert!(channel["e2e_processing_latency"].is_object(), "{channel}");
    Ok(())
}

#[test]
fn stats_can_be_filtered_and_read_as_text() -> Result<()> {
    let broker = broker_with(LONE)?;
    broker.create_topic(NewTopic { channel: "audit", ..LONE })?;
    broker.create_topic(NewTopic { name: "refunds", ..LONE })?;

    let stats = broker.http().get("/stats?format=json&topic=orders&channel=audit")?.json()?;
    assert_eq!(field_of_each(&stats["topics"], "topic_name"), ["orders"]);
    assert_eq!(field_of_each(&stats["topics"][0]["channels"], "channel_name"), ["audit"]);

    let text = broker.http().get("/stats")?.success()?;
    assert!(text.json().is_err(), "JSON was not asked for");
    for name in ["orders", "refunds", "billing", "audit"] {
        assert!(text.body.contains(name), "no {name} in {}", text.body);
    }
    Ok(())
}
