//! `/config`, `/debug` and slow clients.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use anyhow::Result;
use nsq_e2e::{Broker, PATIENCE};
use serde_json::json;

use crate::{LONE, broker_with, field_of_each};

#[test]
fn settings_are_read_in_upstreams_types() -> Result<()> {
    let flags =
        ["--max-msg-size=1234", "--msg-timeout=1m30s", "--e2e-processing-latency-percentile=0.99"];
    let broker = Broker::lone(&flags)?;
    let http = broker.http();
    assert_eq!(http.read("/config/max_msg_size")?, 1234);
    assert_eq!(http.read("/config/msg_timeout")?, 90_000_000_000u64);
    assert_eq!(http.read("/config/snappy")?, true);
    assert_eq!(http.read("/config/e2e_processing_latency_percentiles")?, json!([0.99]));
    assert_eq!(http.read("/config/nsqlookupd_tcp_addresses")?, json!([]));
    assert_eq!(http.get("/config/broadcast_address")?.body, broker.ip().to_string());
    http.get("/config/typo")?.refused(400, "INVALID_OPTION")
}

#[test]
fn the_log_level_changes_at_once_and_bad_values_change_nothing() -> Result<()> {
    let mut broker = broker_with(LONE)?;
    let http = broker.http();
    assert_eq!(http.put("/config/log_level", b"error\n")?.success()?.json()?, 4);
    http.put("/config/log_level", b"loud")?.refused(400, "INVALID_VALUE")?;
    http.put("/config/log_level", b"")?.refused(413, "INVALID_VALUE")?;
    http.put("/config/max_msg_size", b"1")?.refused(400, "INVALID_OPTION")?;
    for list in [r#"["no-port"]"#, r#"[":4160"]"#, "127.0.0.1:4160"] {
        let response = http.put("/config/nsqlookupd_tcp_addresses", list.as_bytes())?;
        response.refused(400, "INVALID_VALUE")?;
    }
    http.order("/topic/pause?topic=orders")?;
    assert_eq!(http.put("/config/log_level", b"info")?.success()?.json()?, 2);
    http.order("/topic/unpause?topic=orders")?;

    let log = broker.process().log()?;
    assert!(!log.contains("/topic/pause") && log.contains("/topic/unpause?topic=orders"), "{log}");
    Ok(())
}

#[test]
fn debug_lists_the_registrations_and_profiling_is_refused() -> Result<()> {
    let broker = broker_with(LONE)?;
    let all = broker.lookup().read("/debug")?;
    for key in ["client::", "topic:orders:", "channel:orders:billing"] {
        assert_eq!(field_of_each(&all[key], "broadcast_address"), [broker.ip().to_string()]);
    }
    broker.http().get("/debug/pprof/heap")?.refused(501, "NOT_SUPPORTED")
}

#[test]
fn a_request_head_that_never_ends_is_cut_off_and_a_working_connection_is_not() -> Result<()> {
    let broker = Broker::lone(&[])?;
    let connect = |request: &str| -> Result<TcpStream> {
        let mut socket = TcpStream::connect(broker.http().address())?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(request.as_bytes())?;
        Ok(socket)
    };
    let mut working = connect("GET /ping HTTP/1.1\r\nHost: nsqd\r\n\r\n")?;
    working.peek(&mut [0])?;
    for mut slow in [connect("")?, connect("POST /pub?topic=t HTTP/1.1\r\nHost: ns")?] {
        assert_eq!(slow.read(&mut [0; 64])?, 0);
    }

    working.write_all(b"GET /ping HTTP/1.1\r\nHost: nsqd\r\nConnection: close\r\n\r\n")?;
    let mut answers = String::new();
    working.read_to_string(&mut answers)?;
    assert_eq!(answers.matches("HTTP/1.1 200").count(), 2, "{answers}");
    Ok(())
}
